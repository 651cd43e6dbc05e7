// Runs a kernel's control to its end, exactly, and folds its steps into nested loops.
//
// A run that has come twice in a row is a loop, which is taken as often as the state suits it. Every loop
// is remembered and taken whole when it suits again, so the work follows the nest's depth, not its size.
#pragma once
#include <map>

#include "control.h"

class Tracer {
 public:
  explicit Tracer(const Program &program) : control(program), state(program.start) {}

  // `held` moves only when no other activity can. There is no trace if the steps fold too little.
  std::optional<Trace> run(int held) {
    for (int moves = 0; steps < FOR_EVER / 2; moves++) {
      if (moves == MOST_MOVES) return std::nullopt;
      std::optional<Segment> step = control.step(state, held);
      if (!step) break;
      int first = single(*step), longest = first;
      for (int known : starting_with[first])
        if (trace[known].steps > trace[longest].steps && trace[known].suits(state)) longest = known;
      take(trace[longest]);
      push(longest);
      while (fold()) continue;
    }
    trace.push_back(taken.empty() ? Segment{} : sequence(taken));
    return std::move(trace);
  }

 private:
  static constexpr int MOST_MOVES = 1 << 21;
  static constexpr size_t MOST_TRIES = 256;  // a longer body is found when its rarest part comes

  Control control;
  Integers state;
  int64_t steps = 0;
  Trace trace;
  std::vector<int> taken, first_step;
  std::vector<std::vector<int>> starting_with, places;  // They are kept by segment. `places` are in `taken`.
  std::map<Integers, int> singles, compounds;

  void take(const Segment &segment) {
    state = segment.after(state);
    steps += segment.steps;
  }

  int remember(std::map<Integers, int> &known, const Integers &key, const Segment &segment) {
    auto [found, fresh] = known.emplace(key, trace.size());
    if (fresh) {
      trace.push_back(segment);
      first_step.push_back(segment.parts.empty() ? found->second : first_step[segment.parts[0]]);
      starting_with.emplace_back();
      places.emplace_back();
      starting_with[first_step.back()].push_back(found->second);
    }
    return found->second;
  }

  int single(const Segment &step) {
    Integers key = step.counts;
    for (const Effect &e : step.effects) key.insert(key.end(), {e.least, e.most, e.base, e.offset});
    return remember(singles, key, step);
  }

  int compound(const Segment &segment) {
    Integers key(segment.parts.begin(), segment.parts.end());
    key.push_back(segment.repeats);
    return remember(compounds, key, segment);
  }

  Segment sequence(const std::vector<int> &parts) const {
    Segment whole = trace[parts[0]];
    for (size_t n = 1; n < parts.size(); n++) whole = whole.then(trace[parts[n]]);
    whole.parts = parts;
    whole.repeats = 1;
    return whole;
  }

  void push(int segment) {
    places[segment].push_back(taken.size());
    taken.push_back(segment);
  }

  bool fold() {
    auto end = taken.rbegin();
    const std::vector<int> &seen = places[taken.back()];
    for (size_t back = 1; back < std::min(seen.size(), MOST_TRIES); back++) {
      size_t length = seen.back() - seen.rbegin()[back];
      if (2 * length > taken.size()) break;
      if (!std::equal(end, end + length, end + length)) continue;
      std::vector<int> parts(taken.end() - length, taken.end());
      for (size_t n = 0; n < 2 * length; n++, taken.pop_back()) places[taken.back()].pop_back();
      push(loop(length == 1 ? parts[0] : compound(sequence(parts))));
      return true;
    }
    return false;
  }

  bool can_take(const Segment &segment) const { return steps + segment.steps <= FOR_EVER && segment.suits(state); }

  // Goes on with a body that has been taken twice.
  int loop(int body) {
    std::vector<Segment> doubled{trace[body]};
    while (can_take(doubled.back())) doubled.push_back(doubled.back().then(doubled.back()));
    Segment whole = trace[body].then(trace[body]);
    for (auto more = doubled.rbegin(); more != doubled.rend(); ++more) {
      if (!can_take(*more)) continue;
      take(*more);
      whole = whole.then(*more);
    }
    whole.parts = {body};
    whole.repeats = whole.steps / trace[body].steps;
    return compound(whole);
  }
};

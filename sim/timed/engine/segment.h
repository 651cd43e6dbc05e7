// A segment is a run of a kernel's steps, summed up so that it can be taken again from any state that it suits.
#pragma once
#include <algorithm>
#include <cstdint>
#include <vector>

using Integers = std::vector<int64_t>;

constexpr int64_t UNBOUNDED = int64_t(1) << 60;
constexpr int64_t FOR_EVER = int64_t(1) << 46;  // It counts steps.
constexpr int NONE = -1;

// Says what a segment asks of one state variable, and what it leaves there.
struct Effect {
  int64_t least = -UNBOUNDED, most = UNBOUNDED;  // They bound it at the start.
  int base = NONE;                               // it ends as that variable's start, or as 0,
  int64_t offset = 0;                            // plus this
};

struct Segment {
  std::vector<Effect> effects;
  Integers counts;  // Each column has one.
  int64_t steps = 1;
  std::vector<int> parts;  // A single step has none.
  int64_t repeats = 1;

  bool suits(const Integers &state) const {
    for (size_t v = 0; v < effects.size(); v++)
      if (state[v] < effects[v].least || state[v] > effects[v].most) return false;
    return true;
  }

  Integers after(const Integers &state) const {
    Integers next(state.size());
    for (size_t v = 0; v < next.size(); v++)
      next[v] = effects[v].offset + (effects[v].base == NONE ? 0 : state[effects[v].base]);
    return next;
  }

  // Returns this segment followed by `next`, without their parts.
  Segment then(const Segment &next) const {
    Segment both{effects, counts, steps + next.steps, {}, 1};
    for (size_t v = 0; v < effects.size(); v++) {
      const Effect &between = effects[v], &later = next.effects[v];
      if (between.base != NONE) {
        Effect &start = both.effects[between.base];
        start.least = std::max(start.least, later.least - between.offset);
        start.most = std::min(start.most, later.most - between.offset);
      } else if (between.offset < later.least || between.offset > later.most) {
        both.effects[v].most = -2 * UNBOUNDED;  // no state suits it
      }
      both.effects[v].base = later.base == NONE ? NONE : effects[later.base].base;
      both.effects[v].offset = later.offset + (later.base == NONE ? 0 : effects[later.base].offset);
    }
    for (size_t column = 0; column < counts.size(); column++) both.counts[column] += next.counts[column];
    return both;
  }
};

// Holds segments that are made of earlier ones. The last is the whole.
using Trace = std::vector<Segment>;

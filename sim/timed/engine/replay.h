// Moves every process as far as its bounds allow, one tick of `grain` cycles at a time.
//
// A process takes at most one step a cycle. Each tick starts from that hope and lowers it until every
// bound holds, so a beat can cross any number of short FIFOs in one tick, and a coarse grain adds no stall.
#pragma once
#include <deque>

#include "curve.h"

// `target` has taken no more steps than allows(gives(the steps of `source`, `latency` cycles ago) + slack).
struct Bound {
  int source, target, gives, allows;
  int64_t slack, latency;
  // If the two share a queue, their work joins it by these bounds. Then there are no curves: `target`
  // waits for whatever `source` was given in an earlier tick.
  int source_joins = NONE, target_joins = NONE;
};

// Several processes take turns at a resource.
struct Resource {
  double rate;  // It gives this much in a cycle.
  std::vector<std::pair<int, double>> users;  // Each comes with what its step costs.
  double credit = 0;
};

// In a tick, a process is held back by a bound (given by its number), by its own pace or by a resource.
constexpr int OWN_PACE = -1;
constexpr int resource_cause(int resource) { return -2 - resource; }

class Replay {
 public:
  const int64_t grain;
  int64_t tick = 0;
  Integers steps, before;  // They are counted at the end of this tick, and at its start.
  std::vector<int> cause;

  Replay(const Curves &curves, const Integers &start, const std::vector<Bound> &bounds,
         std::vector<Resource> resources, int64_t grain)
      : grain(grain), steps(start), cause(start.size(), OWN_PACE), curves(curves),
        resources(std::move(resources)), incoming(start.size()), followers(start.size()),
        guessed(start.size()), queued(start.size()) {
    for (const Bound &bound : bounds) {
      Edge edge{bound.source, bound.target, int(bound.latency / grain), int(bound.latency % grain * WHOLE / grain)};
      incoming[bound.target].push_back(edges.size());
      if (edge.ticks == 0) followers[bound.source].push_back(edges.size());
      while (remembered < edge.ticks + 2) remembered *= 2;
      details.push_back({bound});
      if (bound.source_joins != NONE) {
        details.back().queue = queues.size();
        queues.push_back({int(edges.size()), {}});
      }
      edges.push_back(edge);
    }
    history.assign(remembered, steps);
  }

  int source(int bound) const { return edges[bound].source; }

  // Takes a tick, and returns false once nothing can ever move again.
  bool advance() {
    before = steps;
    tick++;
    for (int64_t &count : steps) count += grain;
    for (size_t process = 0; process < steps.size(); process++) guess(process);
    for (size_t process = 0; process < steps.size(); process++)
      if (steps[process] > before[process])
        for (int edge : incoming[process]) enforce(edge);
    settle();
    bool rationed = false;
    for (size_t resource = 0; resource < resources.size(); resource++) rationed |= ration(resource);
    for (Resource &resource : resources) resource.credit -= demand(resource);
    for (Queue &queue : queues) note_arrivals(queue);
    history[tick & (remembered - 1)] = steps;
    if (rationed || steps != before) last_move = tick;
    return tick - last_move <= remembered;
  }

 private:
  static constexpr int WHOLE = 256;  // a latency is rounded down to this part of a tick
  static constexpr int TURN = 32;    // cycles for which a user of a resource comes first

  // Every tick reads this much of a bound, so it is kept small.
  struct Edge {
    int source, target, ticks, part;
    int64_t seen = UNBOUNDED, limit = 0;
  };
  struct Detail : Bound {
    Curves::Cursor given{}, allowed{};
    int queue = NONE;
  };
  // A bound's target goes no further than `target` until its source has reached `source`.
  struct Arrival {
    int64_t source, target;
  };
  struct Queue {
    int edge;
    std::deque<Arrival> waiting;
  };

  const Curves &curves;
  std::vector<Resource> resources;
  std::vector<Edge> edges;
  std::vector<Detail> details;
  std::vector<Queue> queues;
  std::vector<std::vector<int>> incoming, followers;
  std::vector<Integers> history;
  int64_t remembered = 2, last_move = 0;
  Integers guessed;
  std::vector<char> queued;
  std::vector<int> lowered;
  std::vector<double> wants;

  int64_t seen(const Edge &edge) const {
    if (edge.source == edge.target && edge.ticks == 0) {  // Credits allow `slack` steps in each `latency`.
      const Bound &bound = details[&edge - edges.data()];
      return before[edge.source] + bound.slack * grain / bound.latency - bound.slack;
    }
    auto past = [&](int ticks) { return history[(tick - ticks) & (remembered - 1)][edge.source]; };
    int64_t late = edge.ticks ? past(edge.ticks) : steps[edge.source];
    return edge.part ? late - (late - past(edge.ticks + 1)) * edge.part / WHOLE : late;
  }

  int64_t limit(Edge &edge, int64_t source) {
    if (source != edge.seen) {
      edge.seen = source;
      Detail &bound = details[&edge - edges.data()];
      if (bound.queue != NONE) return edge.limit = turn_ends(queues[bound.queue], source);
      int64_t beats = curves.at(bound.gives, source, bound.given);
      edge.limit = curves.at(bound.allows, beats + bound.slack, bound.allowed);
    }
    return edge.limit;
  }

  static int64_t turn_ends(const Queue &queue, int64_t source) {
    for (const Arrival &arrival : queue.waiting)
      if (arrival.source > source) return arrival.target;
    return UNBOUNDED;
  }

  // Notes work as it is sent: a latency that is part of a tick could put a read ahead of the write that it needs.
  void note_arrivals(Queue &queue) {
    const Bound &bound = details[queue.edge];
    auto given = [&](int edge) { return limit(edges[edge], steps[edges[edge].source]); };
    std::deque<Arrival> &waiting = queue.waiting;
    while (!waiting.empty() && waiting.front().source <= steps[bound.source]) waiting.pop_front();
    int64_t work = given(bound.source_joins);
    if (work <= (waiting.empty() ? steps[bound.source] : waiting.back().source)) return;
    waiting.push_back({work, given(bound.target_joins)});
    edges[queue.edge].seen = UNBOUNDED;  // its limit may have fallen
  }

  // What held a process back in the last tick usually does again, so most settle at the first try.
  void guess(int process) {
    if (std::exchange(guessed[process], tick) == tick) return;
    if (cause[process] >= 0) {
      Edge &edge = edges[cause[process]];
      if (edge.ticks == 0) guess(edge.source);
      if (int64_t most = limit(edge, seen(edge)); most <= steps[process]) {
        steps[process] = most;
        return;
      }
    }
    cause[process] = OWN_PACE;
  }

  void enforce(int index) {
    Edge &edge = edges[index];
    int64_t source = seen(edge), wanted = steps[edge.target];
    if (source >= edge.seen && edge.limit >= wanted) return;  // curves never fall
    if (int64_t most = limit(edge, source); most < wanted) lower(edge.target, most, index);
  }

  void lower(int process, int64_t to, int why) {
    steps[process] = to;
    cause[process] = why;
    if (!std::exchange(queued[process], true)) lowered.push_back(process);
  }

  void settle() {
    for (size_t next = 0; next < lowered.size(); next++) {
      int process = lowered[next];
      queued[process] = false;
      for (int edge : followers[process])
        if (int target = edges[edge].target; steps[target] > before[target]) enforce(edge);
    }
    lowered.clear();
  }

  double demand(const Resource &resource) const {
    double total = 0;
    for (auto [process, cost] : resource.users) total += (steps[process] - before[process]) * cost;
    return total;
  }

  // Gives equal shares, except to those who want less. What one tick leaves over serves the next.
  bool ration(int index) {
    Resource &resource = resources[index];
    resource.credit = std::min(resource.credit, resource.rate * (grain - 1)) + resource.rate * grain;
    if (demand(resource) <= std::max(resource.credit, 0.0)) return false;
    wants.clear();
    for (auto [process, cost] : resource.users) wants.push_back((steps[process] - before[process]) * cost);
    std::sort(wants.begin(), wants.end());
    double left = std::max(resource.credit, 0.0);
    size_t sharing = wants.size();
    for (auto want = wants.begin(); sharing > 1 && *want * sharing <= left; sharing--) left -= *want++;
    auto share = [&, level = left / sharing](int process, double cost) {
      return std::min<int64_t>(steps[process] - before[process], level / cost);
    };
    left = resource.credit;
    for (auto [process, cost] : resource.users) left -= share(process, cost) * cost;
    for (size_t turn = 0; turn < wants.size(); turn++) {
      auto [process, cost] = resource.users[(turn + tick * grain / std::max<int64_t>(grain, TURN)) % wants.size()];
      int64_t most = before[process] + share(process, cost);
      if (most < steps[process] && left > 0) most++, left -= cost;  // It takes whole steps, on credit.
      if (most < steps[process]) lower(process, most, resource_cause(index));
    }
    settle();
    return true;
  }
};

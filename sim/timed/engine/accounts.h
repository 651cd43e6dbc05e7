// Finds where a replay's time goes: what each process waits for, and the critical path.
#pragma once
#include <memory>

#include "replay.h"

class Accounts {
 public:
  // A process goes at its own pace, or at a resource's, from `start` until the next stretch.
  struct Stretch {
    int process, cause;
    int64_t start;
    std::shared_ptr<Stretch> earlier;

    ~Stretch() {  // It does not recurse, since a path can be very long.
      while (earlier.use_count() == 1) earlier = std::shared_ptr<Stretch>(std::move(earlier->earlier));
    }
  };

  // Counts cycles by process, and by the bound that held its kernel back.
  std::vector<std::vector<std::pair<int, int64_t>>> waits;

  Accounts(const Replay &replay, const Integers &kernels)
      : waits(kernels.size()), replay(replay), kernels(kernels), paths(kernels.size()), followed(kernels.size()) {}

  void record() {
    for (size_t process = 0; process < kernels.size(); process++) {
      follow(process);
      charge(process);
    }
  }

  const Stretch *path(int process) const { return paths[process].get(); }

 private:
  static constexpr int MOST_ACTIVITIES = 8;  // This limit ends a search round a loop of one kernel's waits.

  const Replay &replay;
  const Integers &kernels;  // Each process has one.
  std::vector<std::shared_ptr<Stretch>> paths;
  Integers followed;

  void follow(int process) {
    if (std::exchange(followed[process], replay.tick) == replay.tick) return;
    std::shared_ptr<Stretch> &path = paths[process];
    int cause = replay.cause[process];
    if (int source = cause >= 0 ? replay.source(cause) : process; source != process) {
      follow(source);
      if (!paths[source]) paths[source].reset(new Stretch{source, OWN_PACE, replay.tick - 1, nullptr});  // The waits form a loop.
      if (path != paths[source]) path = paths[source];
    } else if (!path || path->process != process || path->cause != cause) {
      path.reset(new Stretch{process, cause, replay.tick - 1, path});
    }
  }

  // A wait for another activity of the same kernel is that one's wait, or no wait at all.
  void charge(int process) {
    int64_t idle = replay.grain - (replay.steps[process] - replay.before[process]);
    int cause = replay.cause[process];
    for (int hops = 0; cause >= 0 && hops < MOST_ACTIVITIES; hops++) {
      int source = replay.source(cause);
      if (kernels[source] != kernels[process]) {
        for (auto &[bound, cycles] : waits[process])
          if (bound == cause) return void(cycles += idle);
        return waits[process].push_back({cause, idle});
      }
      cause = replay.cause[source];
    }
  }
};

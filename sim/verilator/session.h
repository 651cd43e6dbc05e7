// The memory that Python shares with a running model. session.py declares the same fields.
#pragma once
#include <stdint.h>

namespace gradchain {

struct WireSettings {
  uint64_t latency, cut_from, cut_until;
  double words_per_cycle, loss, damage, duplication;
};

struct StreamState {
  uint64_t last_moved;  // the cycle
  uint32_t holding, full;
};

struct Session {
  uint64_t seed;
  uint64_t quiet_cycles;    // in which no stream moves, that make a deadlock
  uint64_t timeout_cycles;  // in which nothing reaches the host or leaves it
  const WireSettings *wires;
  StreamState *streams;
  uint64_t cycle;  // since the reset
};

}  // namespace gradchain

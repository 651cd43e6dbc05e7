// Kernels call these in the emulator's runtime. Every kernel compiles this file, so it includes no library.
#pragma once
#include <stddef.h>
#include <stdint.h>

namespace gradchain {

// A FIFO is a ring of beats. Only the thread that runs its board touches it.
struct Fifo {
  uint64_t written, read;  // They count beats since the start.
  uint64_t depth, mask;
  char *slots;
  size_t beat_bytes;
  const char *name;

  [[gnu::always_inline]] bool empty() const { return written == read; }
  [[gnu::always_inline]] bool full() const { return written - read == depth; }
};

// A board's top level calls these.
Fifo *make_fifo(const char *name, size_t beat_bytes, uint64_t planned_depth);
using Caller = void (*)(void (*kernel)(), Fifo *const *ports);
void start_kernel(const char *name, bool is_link, Caller caller, void (*kernel)(), Fifo *const *ports, size_t port_count);

// Returns zeroed memory that lives as long as the board.
[[gnu::malloc, gnu::returns_nonnull]] void *allocate(size_t bytes);

// Each of these lets the board's other kernels run.
void await_beat(Fifo *fifo);
void await_room(Fifo *fifo);
void await_movement();
void end_turn();
constexpr uint32_t STEPS_PER_TURN = 4096;

// Exact mode calls these. `fail` stops the chain, and returns only when it is called outside a kernel.
uint32_t &step_count();
uint64_t seed_for(const char *ram_name);
[[gnu::cold, gnu::format(printf, 1, 2)]] void fail(const char *format, ...);

}  // namespace gradchain

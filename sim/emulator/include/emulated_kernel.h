// The emulator's half of kernel.h.
#pragma once
#include <runtime.h>

template <class T, int LANES>
struct Stream : gradchain::Fifo {};

template <class T, int LANES>
[[gnu::always_inline]] inline bool POLL(Stream<T, LANES> &port, T (&lanes)[LANES]) {
  if (port.empty()) return false;
  __builtin_memcpy(lanes, port.slots + (port.read++ & port.mask) * sizeof lanes, sizeof lanes);
  return true;
}

template <class T, int LANES>
[[gnu::always_inline]] inline void READ(Stream<T, LANES> &port, T (&lanes)[LANES]) {
  if (__builtin_expect(port.empty(), 0)) gradchain::await_beat(&port);
  __builtin_memcpy(lanes, port.slots + (port.read++ & port.mask) * sizeof lanes, sizeof lanes);
}

template <class T, int LANES>
[[gnu::always_inline]] inline void WRITE(Stream<T, LANES> &port, const T (&lanes)[LANES]) {
  if (__builtin_expect(port.full(), 0)) gradchain::await_room(&port);
  __builtin_memcpy(port.slots + (port.written++ & port.mask) * sizeof lanes, lanes, sizeof lanes);
}

#define ROOM(port) (!(port).full())
#define IDLE() gradchain::await_movement()

namespace gradchain {

template <class T, int LANES>
Stream<T, LANES> &make_stream(const char *name, uint64_t depth) {
  return *static_cast<Stream<T, LANES> *>(make_fifo(name, sizeof(T[LANES]), depth));
}

template <class... Ports>
void start_task(const char *name, void (*kernel)(Ports &...), Ports &...ports) {
  const auto call = [kernel, &ports...] { kernel(ports...); };
  void *closure = __builtin_memcpy(allocate(sizeof call), &call, sizeof call);
  Fifo *const fifos[] = {&ports...};
  start_kernel(name, [](void *saved) { (*static_cast<decltype(call) *>(saved))(); }, closure, fifos, sizeof...(ports));
}

// Turns are limited, so that a kernel which never waits cannot keep the others from running.
[[gnu::always_inline]] inline void end_step(uint32_t &steps) {
  if (__builtin_expect(++steps % STEPS_PER_TURN == 0, 0)) end_turn();
}

}  // namespace gradchain

#define FIFO(name, T, LANES, depth) Stream<T, LANES> &name = gradchain::make_stream<T, LANES>(#name, depth)
#define TASK(kernel, ...) gradchain::start_task(#kernel, kernel, __VA_ARGS__)

#define AND_DRAM(...)
#define DRAM(T, name, shape) RAM(T, name, shape, 1)

#ifdef GRADCHAIN_EXACT
#include <checked_ram.h>

#define INT(bits) gradchain::Promised<-gradchain::ones((bits) - 1) - 1, gradchain::ones((bits) - 1)>
#define UINT(bits) gradchain::Promised<0, gradchain::ones(bits)>
#define COUNTER(n) gradchain::Promised<0, (n) - 1>
#define RAM(T, name, shape, distance) gradchain::Ram<T shape> name(#name, distance)
#define EVERY_CYCLE for (uint32_t &gradchain_steps = gradchain::step_count();; gradchain::end_step(gradchain_steps))
#else
#define INT(bits) gradchain::Native<(bits) - 1>
#define UINT(bits) gradchain::Native<(bits)>
#define COUNTER(n) UINT(gradchain::bits_for((n) - 1))
#define RAM(T, name, shape, distance) T(&name) shape = *(T(*) shape)gradchain::allocate(sizeof(T shape))
#define EVERY_CYCLE for (uint32_t gradchain_steps = 0;; gradchain::end_step(gradchain_steps))
#endif

// This is the emulator's half of kernel.h.
#pragma once
#include <indices.h>
#include <runtime.h>
#ifdef GRADCHAIN_VECTORS
#include <vector_forms.h>
#endif

namespace gradchain {

template <size_t BYTES>
[[gnu::always_inline]] inline void copy(void *to, const void *from) {
#ifdef __AVX2__
  // g++ would go 16 bytes at a time, and a later load of 32 would wait for those to reach the cache.
  typedef char Whole __attribute__((vector_size(32), aligned(1), may_alias));
  constexpr size_t DONE = BYTES / 32 * 32;
  for (size_t i = 0; i < BYTES / 32; i++) ((Whole *)to)[i] = ((const Whole *)from)[i];
#else
  constexpr size_t DONE = 0;
#endif
  __builtin_memcpy((char *)to + DONE, (const char *)from + DONE, BYTES - DONE);
}

}  // namespace gradchain

template <class T, int LANES>
struct Stream : gradchain::Fifo {};

template <class T, int LANES>
[[gnu::always_inline]] inline bool POLL(Stream<T, LANES> &port, T (&lanes)[LANES]) {
  if (port.empty()) return false;
  gradchain::copy<sizeof lanes>(lanes, port.slots + (port.read++ & port.mask) * sizeof lanes);
  return true;
}

template <class T, int LANES>
[[gnu::always_inline]] inline void READ(Stream<T, LANES> &port, T (&lanes)[LANES]) {
  if (__builtin_expect(port.empty(), 0)) gradchain::await_beat(&port);
  gradchain::copy<sizeof lanes>(lanes, port.slots + (port.read++ & port.mask) * sizeof lanes);
}

template <class T, int LANES>
[[gnu::always_inline]] inline void WRITE(Stream<T, LANES> &port, const T (&lanes)[LANES]) {
  if (__builtin_expect(port.full(), 0)) gradchain::await_room(&port);
  gradchain::copy<sizeof lanes>(port.slots + (port.written++ & port.mask) * sizeof lanes, lanes);
}

#define ROOM(port) (!(port).full())
#define IDLE() gradchain::await_movement()

namespace gradchain {

// A top level compiles quickly because these depend only on the number of a kernel's streams.
struct Port {
  Fifo *fifo;
  [[gnu::always_inline]] Port(Fifo &fifo) : fifo(&fifo) {}
};

template <int... I>
constexpr auto caller(Indices<I...>) {
  return [](void (*kernel)(), Fifo *const *ports) { ((void (*)(decltype(*ports[I])...))kernel)(*ports[I]...); };
}

template <class Checked, size_t COUNT>
void start_task(const char *name, bool is_link, void (*kernel)(), const Port (&ports)[COUNT]) {
  start_kernel(name, is_link, caller(UP_TO<COUNT>), kernel, &ports->fifo, COUNT);
}

template <int TO_LANES, int FROM_LANES, class T>
[[gnu::always_inline]] inline void copy_overlap(T *to, const T *from, int offset) {
  constexpr int MOST = TO_LANES < FROM_LANES ? TO_LANES : FROM_LANES;
  const int first = offset < 0 ? -offset : 0, end = FROM_LANES - offset < TO_LANES ? FROM_LANES - offset : TO_LANES;
  if (end - first == MOST) copy<sizeof(T[MOST])>(to + first, from + offset + first);
  else if (end > first) __builtin_memmove(to + first, from + offset + first, (end - first) * sizeof(T));
}

// Turns are limited, so that a kernel which never waits cannot keep the others from running.
[[gnu::always_inline]] inline void end_step(uint32_t &steps) {
  if (__builtin_expect(++steps % STEPS_PER_TURN == 0, 0)) end_turn();
}

}  // namespace gradchain

#define FIFO(name, T, LANES, depth) \
  Stream<T, LANES> &name = *(Stream<T, LANES> *)gradchain::make_fifo(#name, sizeof(T[LANES]), depth)
#define TASK(kernel, ...) GC_TASK(#kernel, false, kernel, __VA_ARGS__)
#define LINK_TASK(kernel, ...) GC_TASK(#kernel, true, kernel, __VA_ARGS__)
#define GC_TASK(name, is_link, kernel, ...) \
  gradchain::start_task<decltype(kernel(__VA_ARGS__))>(name, is_link, (void (*)())kernel, {__VA_ARGS__})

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
#define GRADCHAIN_FAST  // hints.h acts on it
#endif

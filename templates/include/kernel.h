// What a kernel may use besides plain C: streams, integers of a promised width, RAMs and the step.
//
// A kernel declares its state, and then repeats one step for ever. A step is one clock cycle.
//
//   READ, WRITE           move one beat, and wait if they must
//   POLL                  reads a beat if one is there, and says whether it did
//   ROOM                  is true only if a WRITE in this step would not wait
//   IDLE()                says that this step did nothing. Hardware ignores it
//   INT(n), UINT(n)       an integer that is promised to fit in n bits
//   COUNTER(n)            the same, for 0 to n - 1
//   NEXT(counter, limit)  counts, and is true as it wraps to 0. NEXT(x, W) && NEXT(y, H) is a loop nest
//   RAM(T, name, shape, distance)
//                         has one read port. No word is read until `distance` steps after its write
//
// A promised integer is a class, so as with ap_int the two results of a ?: must have one type:
// write `first ? 0 : (int)sum`. The emulator's exact mode holds kernels to the same rule.
//
// The kernels' comments use these words:
//
//   beat   what a stream moves in one cycle: an array of lanes
//   word   some channels of one pixel, as a beat or an address of a RAM holds them
//   run    the samples that one command covers. A batch is one run, or two if it swaps banks part-way
//   bank   a whole copy of some weights. One is in use while the spare one fills
//   tile   TM x TN x TK multipliers
//   group  the TM channels that a tile makes at once
//   strip  a part of a row. The strips of a row advance together
//   tap    one position within a window
//   pass   a few rows that are scanned once for each block of weights or sums
#pragma once
#include <stdint.h>

namespace gradchain {

template <bool NARROW>
struct NativeType {
  typedef int32_t type;
};
template <>
struct NativeType<false> {
  typedef int64_t type;
};

// What an integer computes as, given its bits without the sign.
template <int MAGNITUDE_BITS>
using Native = typename NativeType<(MAGNITUDE_BITS < 32)>::type;

constexpr int bits_for(int64_t largest) { return largest < 2 ? 1 : 1 + bits_for(largest / 2); }

}  // namespace gradchain

#define NEXT(counter, limit) \
  ((counter) + 1 >= (limit) ? ((counter) = 0, true) : ((counter) = (counter) + 1, false))

#ifdef GRADCHAIN_EMULATOR
#include <emulated_kernel.h>
#else
#include <ap_int.h>
#include <hls_stream.h>
#include <hls_task.h>

#undef FLOAT_BIAS  // ap_int.h leaks it, and floats.h has its own

namespace gradchain {

template <class T, int LANES>
struct Beat {
  T lane[LANES];
};

// Stored in a Field, computed as a Value: ap_int's own arithmetic would not be C's.
template <class Field, class Value>
struct Promised {
  Field field;

  Promised() : field(0) {}
  template <class T, class = decltype(T() % 2)>
  Promised(const T &value) : field((Value)value) {}
  operator Value() const { return (Value)field.to_int64(); }

#define GRADCHAIN_COMPOUND(op) \
  template <class T>           \
  Promised &operator op##=(const T &other) { return *this = (Value)(*this) op other; }
  GRADCHAIN_COMPOUND(+) GRADCHAIN_COMPOUND(-) GRADCHAIN_COMPOUND(*) GRADCHAIN_COMPOUND(/)
  GRADCHAIN_COMPOUND(%) GRADCHAIN_COMPOUND(&) GRADCHAIN_COMPOUND(|) GRADCHAIN_COMPOUND(^)
  GRADCHAIN_COMPOUND(<<) GRADCHAIN_COMPOUND(>>)
#undef GRADCHAIN_COMPOUND
  Promised &operator++() { return *this += 1; }
  Promised &operator--() { return *this -= 1; }
  Value operator++(int) { return ++*this - 1; }
  Value operator--(int) { return --*this + 1; }
};

}  // namespace gradchain

template <class T, int LANES>
using Stream = hls::stream<gradchain::Beat<T, LANES>>;

template <class T, int LANES>
void READ(Stream<T, LANES> &port, T (&lanes)[LANES]) {
#pragma HLS inline
  const gradchain::Beat<T, LANES> beat = port.read();
  for (int l = 0; l < LANES; l++) lanes[l] = beat.lane[l];
}

template <class T, int LANES>
bool POLL(Stream<T, LANES> &port, T (&lanes)[LANES]) {
#pragma HLS inline
  gradchain::Beat<T, LANES> beat;
  if (!port.read_nb(beat)) return false;
  for (int l = 0; l < LANES; l++) lanes[l] = beat.lane[l];
  return true;
}

template <class T, int LANES>
void WRITE(Stream<T, LANES> &port, const T (&lanes)[LANES]) {
#pragma HLS inline
  gradchain::Beat<T, LANES> beat;
  for (int l = 0; l < LANES; l++) beat.lane[l] = lanes[l];
  port.write(beat);
}

#define ROOM(port) (!(port).full())

#ifdef __SYNTHESIS__
#define IDLE() ((void)0)
#define RAM(T, name, shape, distance) T name shape
#else
// In C simulation a polling kernel must not starve the others, and a RAM may not fit on a stack.
#ifndef IDLE
#define IDLE() std::this_thread::sleep_for(std::chrono::microseconds(100))
#endif
#define RAM(T, name, shape, distance) static T name shape
#endif

#define INT(bits) gradchain::Promised<ap_int<(bits)>, gradchain::Native<(bits) - 1>>
#define UINT(bits) gradchain::Promised<ap_uint<(bits)>, gradchain::Native<(bits)>>
#define COUNTER(n) UINT(gradchain::bits_for((n) - 1))

#define EVERY_CYCLE for (;;)

// A mover's DRAM is its last argument. The emulator has no such argument: there, DRAM declares the memory.
#define AND_DRAM(...) , __VA_ARGS__
#define DRAM(T, name, shape)

#define FIFO(name, T, LANES, depth) hls_thread_local hls::stream<gradchain::Beat<T, LANES>, depth> name(#name)
#define TASK(kernel, ...) hls_thread_local hls::task kernel##_task(kernel, __VA_ARGS__)
#define LINK_TASK TASK
#endif

#include "hints.h"

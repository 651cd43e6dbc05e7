// Does to a word what rounding.h does, in 32-bit lanes.
#pragma once
#include <vectors.h>

namespace gradchain {

using Unsigned = Vector<uint32_t>;
using Shorts = Vector<uint16_t>;

// Returns arithmetic.h's `mix` of WIDTH keys in a row.
template <int... LANE>
GRADCHAIN_INLINE Shorts noise_from(uint32_t key, Indices<LANE...>) {
  const Shorts low = Shorts{} + uint16_t(key);
  Shorts b = low + Shorts{LANE...};
  Shorts a = uint16_t(key >> 16) - (Shorts)(b < low);
#pragma GCC unroll 8
  for (uint16_t turn = 0; turn < 8; turn++) {
    a = ((a >> 7 | a << 9) + b) ^ turn;
    b = (b << 2 | b >> 14) ^ a;
  }
  return a;
}

template <class V>
GRADCHAIN_INLINE V most(V a, V b) { return a > b ? a : b; }

template <int BY = WIDTH / 2, int... LANE>
GRADCHAIN_INLINE uint32_t largest_lane(Unsigned lanes, Indices<LANE...> all) {
  if constexpr (BY == 0) return lanes[0];
  else return largest_lane<BY / 2>(most(lanes, shuffled<(LANE ^ BY)...>(lanes, lanes)), all);
}

// Rounds COUNT lanes, and returns their magnitudes.
template <int COUNT, bool BIASED, bool STOCHASTIC, bool RECTIFIED, class T>
GRADCHAIN_INLINE Unsigned round_lanes(const int32_t *sums, const int16_t *biases, int bias_shift, int shift,
                                      uint32_t place, T *values) {
  constexpr int NOISE = 16, LARGEST = (1 << (8 * sizeof(T) - 1)) - 1;
  Lanes32 exact = load<COUNT>(sums);
  if constexpr (BIASED) exact += lifted(load<COUNT>(biases)) >> (bias_shift < 31 ? bias_shift : 31);
  // Bits below the noise go first. The noise then joins the fraction alone, so that nothing overflows.
  const int fraction = shift < NOISE ? shift : NOISE;
  exact >>= shift - fraction < 31 ? shift - fraction : 31;
  Lanes32 noise = Lanes32{} + (1 << (NOISE - 1));
  if constexpr (STOCHASTIC) noise = (Lanes32)((Unsigned)lifted(noise_from(place, UP_TO<WIDTH>)) >> NOISE);
  Lanes32 rounded = (exact >> fraction) + (((exact & ((1 << fraction) - 1)) + (noise >> (NOISE - fraction))) >> fraction);
  if constexpr (RECTIFIED) rounded = most(rounded, Lanes32{});
  const Lanes32 raised = RECTIFIED ? rounded : most(rounded, Lanes32{} - LARGEST);
  store_narrowed<COUNT>(values, raised < LARGEST ? raised : Lanes32{} + LARGEST);
  return (Unsigned)(RECTIFIED ? rounded : most(rounded, -rounded));
}

// Rounds a word, and returns whether it could. Lanes past its end hold zero, which rounds to zero under any noise.
template <int LANES, int SUM_BITS, int BIAS_LIFT, bool STOCHASTIC, bool RECTIFIED, class Sum, class T>
GRADCHAIN_INLINE bool round_word(const Sum *sums, const int16_t *biases, int bias_shift, int shift, uint32_t place,
                                 T *values, int32_t &highest) {
  constexpr bool BIASED = BIAS_LIFT != 0;
  if constexpr (LANES > 1 && SUM_BITS <= 32 - BIASED && (!BIASED || BIAS_LIFT == 16)) {
    if (BIASED && bias_shift == 0) return false;
    constexpr int REST = LANES % WIDTH, WHOLE = LANES - REST;
    Unsigned peaks = {};
    for (int l = 0; l < WHOLE; l += WIDTH)
      peaks = most(peaks, round_lanes<WIDTH, BIASED, STOCHASTIC, RECTIFIED>(sums + l, biases + l, bias_shift, shift,
                                                                            place + l, values + l));
    if constexpr (REST > 0)
      peaks = most(peaks, round_lanes<REST, BIASED, STOCHASTIC, RECTIFIED>(sums + WHOLE, biases + WHOLE, bias_shift,
                                                                           shift, place + WHOLE, values + WHOLE));
    const uint32_t peak = largest_lane(peaks, UP_TO<WIDTH>);
    highest = peak > INT32_MAX ? INT32_MAX : peak;
    return true;
  }
  return false;
}

}  // namespace gradchain

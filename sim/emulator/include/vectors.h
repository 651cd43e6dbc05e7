// Defines the compiler's portable vectors, and the one product that the tiles are made of.
//
// A lane of `Pairs` holds two 16-bit operands, so that one instruction makes two products and adds them.
// Loads take whole vectors, and may pass an array's end: `allocate` leaves room, and those lanes go unused.
#pragma once
#include <indices.h>
#include <stdint.h>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "fast mode needs a little-endian processor");

#define GRADCHAIN_INLINE [[gnu::always_inline]] static inline

namespace gradchain {

#ifdef __AVX2__
constexpr int WIDTH = 8;
#else
constexpr int WIDTH = 4;
#endif

template <class T, int LANES>
struct VectorOf {
  typedef T type __attribute__((vector_size(LANES * sizeof(T))));
};
template <class T, int LANES = WIDTH>
using Vector = typename VectorOf<T, LANES>::type;
using Lanes32 = Vector<int32_t>;
using Pairs = Lanes32;

// Picks lanes by number, counting those of `a` and then those of `b`.
template <int... LANE, class V>
GRADCHAIN_INLINE V shuffled(V a, V b) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, LANE...);
#else
  return __builtin_shuffle(a, b, V{LANE...});
#endif
}

template <class T>
GRADCHAIN_INLINE Vector<T, 2 * WIDTH> load_whole(const T *values) {
  Vector<T, 2 * WIDTH> whole;
  __builtin_memcpy(&whole, values, sizeof whole);
  return whole;
}

template <class T>
GRADCHAIN_INLINE Vector<T, 2 * WIDTH> load_half(const T *values) {
  if constexpr (WIDTH * sizeof(T) > sizeof(uint64_t)) {
    return load_whole(values);
  } else {
    uint64_t half = 0;
    __builtin_memcpy(&half, values, WIDTH * sizeof(T));
    return (Vector<T, 2 * WIDTH>)Vector<uint64_t, WIDTH * sizeof(T) / 4>{half};
  }
}

// Joins up to eight bytes in a register, since a detour through memory would stall the load.
template <int BYTES>
GRADCHAIN_INLINE uint64_t gather(const char *bytes) {
  constexpr int FIRST = BYTES >= 8 ? 8 : BYTES >= 4 ? 4 : BYTES >= 2 ? 2 : BYTES > 0;
  uint64_t bits = 0;
  __builtin_memcpy(&bits, bytes, FIRST);
  if constexpr (FIRST < 8 && BYTES > FIRST) bits |= gather<BYTES - FIRST>(bytes + FIRST) << 8 * FIRST;
  return bits;
}

template <int BYTES, class V, int... WORD>
GRADCHAIN_INLINE V gathered(const char *bytes, Indices<WORD...>) {
  return (V)Vector<uint64_t, sizeof...(WORD)>{gather<BYTES - 8 * WORD>(bytes + 8 * WORD)...};
}

// Loads exactly COUNT values, and then zeros.
template <int COUNT, class T>
GRADCHAIN_INLINE Vector<T> load(const T *values) {
  Vector<T> whole;
  if constexpr (COUNT == WIDTH) __builtin_memcpy(&whole, values, sizeof whole);
  else whole = gathered<COUNT * sizeof(T), Vector<T>>((const char *)values, UP_TO<sizeof whole / 8>);
  return whole;
}

// Puts each 16-bit value in the upper half of its lane.
template <class V>
GRADCHAIN_INLINE Lanes32 lifted(V values) {
#if defined(__AVX2__) && !defined(__clang__)
  return __builtin_ia32_pmovzxwd256((Vector<int16_t>)values) << 16;
#else
  return __builtin_convertvector(values, Lanes32) << 16;
#endif
}

GRADCHAIN_INLINE Pairs widened(Vector<int16_t, 2 * WIDTH> operands) { return (Pairs)operands; }
GRADCHAIN_INLINE Pairs widened(Vector<int8_t, 2 * WIDTH> operands) {
#if defined(__AVX2__) && !defined(__clang__)
  return (Pairs)__builtin_ia32_pmovsxbw256((Vector<char, 16>)operands);  // g++ would go half by half
#else
  return (Pairs)__builtin_convertvector(operands, Vector<int16_t, 2 * WIDTH>);
#endif
}

template <class V, int... LANE>
GRADCHAIN_INLINE Pairs interleaved(V first, V second, Indices<LANE...>) {
  return widened(shuffled<(LANE / 2 + LANE % 2 * 2 * WIDTH)...>(first, second));
}

// Lane l holds first[l] and second[l], or first[l] and zero.
template <class T>
GRADCHAIN_INLINE Pairs paired(const T *first, const T *second) {
  return interleaved(load_half(first), load_half(second), UP_TO<2 * WIDTH>);
}
template <class T>
GRADCHAIN_INLINE Pairs paired(const T *first) {
  return interleaved(load_half(first), Vector<T, 2 * WIDTH>{}, UP_TO<2 * WIDTH>);
}

// Adds each lane's two products. They fit 32 bits, because no operand is the most negative value.
template <class Sum>
GRADCHAIN_INLINE Vector<Sum> dot(Pairs a, Pairs b) {
  using Operands = Vector<int16_t, 2 * WIDTH>;
#if defined(__AVX2__)
  const Pairs sums = __builtin_ia32_pmaddwd256((Operands)a, (Operands)b);
#elif defined(__SSE2__)
  const Pairs sums = __builtin_ia32_pmaddwd128((Operands)a, (Operands)b);
#else
  const Pairs sums = (a << 16 >> 16) * (b << 16 >> 16) + (a >> 16) * (b >> 16);
#endif
  return __builtin_convertvector(sums, Vector<Sum>);
}

// Stores COUNT lanes from FIRST on, in powers of two that never leave the registers on the way.
template <int COUNT, int FIRST = 0, class Sum, class V>
GRADCHAIN_INLINE void store(Sum *to, const V &sums) {
  constexpr int PIECE = COUNT >= WIDTH ? WIDTH : COUNT >= 4 ? 4 : COUNT >= 2 ? 2 : 1;
  __builtin_memcpy(to, (const char *)&sums + FIRST * sizeof(Sum), PIECE * sizeof(Sum));
  if constexpr (COUNT > PIECE && PIECE < WIDTH) store<COUNT - PIECE, FIRST + PIECE>(to + PIECE, sums);
}

// The lanes must fit a T.
template <int COUNT, class T>
GRADCHAIN_INLINE void store_narrowed(T *to, Lanes32 lanes) {
#ifdef __AVX2__
  Vector<int32_t, 4> halves[2];
  __builtin_memcpy(halves, &lanes, sizeof lanes);
  const Vector<int16_t> shorts = __builtin_ia32_packssdw128(halves[0], halves[1]);
  if constexpr (sizeof(T) == 2) store<COUNT>(to, shorts);
  else store<COUNT>(to, __builtin_ia32_packsswb128(shorts, shorts));
#else
  store<COUNT>(to, __builtin_convertvector(lanes, Vector<T>));
#endif
}

// Puts operands under masks that go by row or by column. Mostly the compiler sees that all masks are alike, and
// then this is one test and no copy.
template <class T, int ROWS, int COLUMNS, bool BY_ROW>
struct Masked {
  const T (*values)[COLUMNS];
  T copy[ROWS + 2 * WIDTH][COLUMNS];

  [[gnu::always_inline]] Masked(const T (*given)[COLUMNS], const T *kept) : values(given) {
    T all = -1;
#pragma GCC unroll 256
    for (int i = 0; i < (BY_ROW ? ROWS : COLUMNS); i++) all &= kept[i];
    if (__builtin_expect(all == -1, 1)) return;
    for (int row = 0; row < ROWS; row++)
      for (int column = 0; column < COLUMNS; column++)
        copy[row][column] = given[row][column] & kept[BY_ROW ? row : column];
    values = copy;
  }
};

}  // namespace gradchain

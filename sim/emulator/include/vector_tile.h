// The tile in the compiler's portable vector types: the same sums as tile.h, for the emulator's fast mode.
// TM, TN and TK are defined before this is included.
//
// One vector holds a block of sums: part of a row, or several short rows. For each k, two shuffles spread
// a[k] and b[k] over the block, so one multiply makes all its products, whatever the tile's shape.
#include <stdint.h>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "fast mode needs a little-endian processor");

namespace gradchain {
namespace {

#ifdef __AVX2__
constexpr int WIDEST_BYTES = 32;
#else
constexpr int WIDEST_BYTES = 16;
#endif

template <class T, int BYTES>
struct VectorOf {
  typedef T type __attribute__((vector_size(BYTES)));
};

// Sequence<N>::type is Indices<0, ..., N - 1>.
template <int... I>
struct Indices {};
template <int N, int... I>
struct Sequence : Sequence<N - 1, N - 1, I...> {};
template <int... I>
struct Sequence<0, I...> {
  using type = Indices<I...>;
};

// Up to eight bytes, joined in a register: a detour through memory would stall the load.
template <int BYTES>
[[gnu::always_inline]] inline uint64_t gather(const char *bytes) {
  constexpr int FIRST = BYTES >= 8 ? 8 : BYTES >= 4 ? 4 : BYTES >= 2 ? 2 : BYTES > 0;
  uint64_t bits = 0;
  __builtin_memcpy(&bits, bytes, FIRST);
  if constexpr (FIRST < 8 && BYTES > FIRST) bits |= gather<BYTES - FIRST>(bytes + FIRST) << 8 * FIRST;
  return bits;
}

// A Product is twice as wide as a T, and a Sum twice as wide again.
template <class T, class Product, class Sum, int ROWS, int COLUMNS>
struct Block {
  static constexpr int COUNT = ROWS * COLUMNS;
  static constexpr int BYTES = COUNT * sizeof(Product) > 16 ? WIDEST_BYTES : 16;
  static constexpr int HALF = BYTES / sizeof(Sum);
  using Words = typename VectorOf<uint64_t, BYTES>::type;
  using Operands = typename VectorOf<T, BYTES>::type;
  using Products = typename VectorOf<Product, BYTES>::type;
  using Sums = typename VectorOf<Sum, BYTES>::type;

  // Even products make the first half of the block and odd ones the second, so shifts alone widen them.
  // Each takes its operand from its own 16 bytes, which is all that a quick shuffle can reach.
  static constexpr int source(int lane, bool by_row) {
    const int product = lane / 2, sum = product % 2 * HALF + product / 2, near = 16 / sizeof(T);
    return lane / near * near + (by_row ? sum / COLUMNS % ROWS : sum % COLUMNS);
  }

  template <bool BY_ROW, int... LANE>
  [[gnu::always_inline]] static Products spread(const T *values, int rows_left, Indices<LANE...>) {
    constexpr int USED = (BY_ROW ? ROWS : COLUMNS) * sizeof(T), WHOLE = USED > 8 ? 16 : 8;
    const char *bytes = (const char *)values;
    // One load of whole words is quickest, but it must not pass the array's end.
    const bool whole = USED + rows_left * (BY_ROW ? TN : TM) * sizeof(T) >= WHOLE;
    const uint64_t low = whole ? gather<8>(bytes) : gather<USED>(bytes);
    const uint64_t high = USED <= 8 ? low : whole ? gather<8>(bytes + 8) : gather<USED - 8>(bytes + 8);
    Operands row;
    if constexpr (BYTES == 32) row = (Operands)Words{low, high, low, high};
    else row = (Operands)Words{low, high};
#ifdef __clang__
    const Operands doubled = __builtin_shufflevector(row, row, source(LANE, BY_ROW)...);
#else
    const Operands doubled = __builtin_shuffle(row, Operands{source(LANE, BY_ROW)...});
#endif
    return (Products)doubled >> 8 * sizeof(T);
  }

  // Blocks in columns from m, for rows from `first` to `end`.
  [[gnu::always_inline]] static void sum(const T (*a)[TM], const T (*b)[TN], Sum (*sums)[TM], int m, int first,
                                         int end) {
    constexpr typename Sequence<BYTES / sizeof(T)>::type LANES;
    constexpr int BITS = 8 * sizeof(Product);
    Products columns[TK];
#pragma GCC unroll 32
    for (int k = 0; k < TK; k++) columns[k] = spread<false>(a[k] + m, TK - 1 - k, LANES);
    for (int n = first; n < end; n += ROWS) {
      Sums even = {}, odd = {};
#pragma GCC unroll 16
      for (int k = 0; k < TK; k += 2) {
        // Two products fit one Product, because no operand is the most negative value.
        Products pair = columns[k] * spread<true>(b[k] + n, TK - 1 - k, LANES);
        if (k + 1 < TK) pair += columns[k + 1] * spread<true>(b[k + 1] + n, TK - 2 - k, LANES);
        even += (Sums)pair << BITS >> BITS;
        odd += (Sums)pair >> BITS;
      }
      char *out = (char *)sums + (n * TM + m) * sizeof(Sum);
      __builtin_memcpy(out, &even, (COUNT < HALF ? COUNT : HALF) * sizeof(Sum));
      if constexpr (COUNT > HALF) __builtin_memcpy(out + BYTES, &odd, (COUNT - HALF) * sizeof(Sum));
    }
  }
};

template <class Product, class T, class Sum>
[[gnu::always_inline]] inline void vector_tile(const T (*a)[TM], const T (*b)[TN], Sum (*sums)[TM]) {
  constexpr int MOST = WIDEST_BYTES / sizeof(Product);
  constexpr int COLUMNS = TM < MOST ? TM : MOST, ROWS = TN < MOST / COLUMNS ? TN : MOST / COLUMNS;
  constexpr int LAST_COLUMNS = TM % COLUMNS, LAST_ROWS = TN % ROWS;  // at most one of them is not 0
  for (int m = 0; m + COLUMNS <= TM; m += COLUMNS)
    Block<T, Product, Sum, ROWS, COLUMNS>::sum(a, b, sums, m, 0, TN - LAST_ROWS);
  if constexpr (LAST_COLUMNS > 0) Block<T, Product, Sum, 1, LAST_COLUMNS>::sum(a, b, sums, TM - LAST_COLUMNS, 0, TN);
  if constexpr (LAST_ROWS > 0) Block<T, Product, Sum, LAST_ROWS, COLUMNS>::sum(a, b, sums, 0, TN - LAST_ROWS, TN);
}

}  // namespace
}  // namespace gradchain

// sums[n][m] = the sum over k of a[k][m] * b[k][n]. As templates, only the one in use is compiled.
template <class Sum>
[[gnu::always_inline]] static inline void tile(const int8_t a[TK][TM], const int8_t b[TK][TN], Sum sums[TN][TM]) {
  static_assert(sizeof(Sum) == sizeof(int32_t));
  gradchain::vector_tile<int16_t>(a, b, sums);
}
template <class Sum>
[[gnu::always_inline]] static inline void tile(const int16_t a[TK][TM], const int16_t b[TK][TN], Sum sums[TN][TM]) {
  static_assert(sizeof(Sum) == sizeof(int64_t));
  gradchain::vector_tile<int32_t>(a, b, sums);
}

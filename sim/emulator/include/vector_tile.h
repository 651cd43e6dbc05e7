// The tile in the compiler's portable vector types: the same sums as tile.h, for the emulator's fast mode.
// TM, TN and TK are defined before this is included.
#include <stdint.h>

namespace gradchain {

template <class T, int COUNT>
struct VectorOf {
  typedef T type __attribute__((vector_size(COUNT * sizeof(T))));
};
template <class T, int COUNT>
using Vector = typename VectorOf<T, COUNT>::type;

template <class T, class Product, class Sum>
[[gnu::always_inline]] static inline void vector_tile(const T (*a)[TM], const T (*b)[TN], Sum (*sums)[TM]) {
  for (int n = 0; n < TN; n++)
    for (int m = 0; m < TM; m++) {
      Sum s = 0;
      for (int k = 0; k < TK; k++) s += a[k][m] * b[k][n];
      sums[n][m] = s;
    }
}

}  // namespace gradchain

static inline void tile(const int8_t a[TK][TM], const int8_t b[TK][TN], int32_t sums[TN][TM]) {
  gradchain::vector_tile<int8_t, int16_t>(a, b, sums);
}
static inline void tile(const int16_t a[TK][TM], const int16_t b[TK][TN], int64_t sums[TN][TM]) {
  gradchain::vector_tile<int16_t, int32_t>(a, b, sums);
}

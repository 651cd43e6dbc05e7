// This is fast mode's tile.h. TM, TN and TK are defined first. Only the templates in use are compiled.
#include <vector_products.h>

template <class T, class Sum>
GRADCHAIN_INLINE void tile(const T a[TK][TM], const T b[TK][TN], Sum sums[TN][TM]) {
  gradchain::Product<T, Sum, TM, TN, TK>::of(a, b, sums);
}

template <class T, class Sum>
GRADCHAIN_INLINE void weigh_strips(const T weights[TK][TM], const T pixels[TK][TN], const T kept[TN],
                                   Sum sums[TN][TM]) {
  tile(weights, gradchain::Masked<T, TK, TN, false>(pixels, kept).values, sums);
}

template <class T, class Sum>
GRADCHAIN_INLINE void sum_strips(const T errors[TK][TM], const T errors_kept[TK], const T pixels[TK][TN],
                                 const T pixels_kept[TK], Sum sums[TN][TM]) {
  tile(gradchain::Masked<T, TK, TM, true>(errors, errors_kept).values,
       gradchain::Masked<T, TK, TN, true>(pixels, pixels_kept).values, sums);
}

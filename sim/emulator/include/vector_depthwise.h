// This is fast mode's depthwise.h. TM, TN and TK are defined first.
#include <vector_products.h>

template <class T, class Sum>
GRADCHAIN_INLINE void weigh_strips(const T weights[1][TM], const T pixels[TN][TM], const T kept[TN],
                                   Sum products[TN][TM]) {
  const gradchain::Masked<T, TN, TM, true> window(pixels, kept);
  for (int n = 0; n < TN; n++) gradchain::by_channel<1>(weights, window.values + n, products[n]);
}

template <class T, class Sum>
GRADCHAIN_INLINE void sum_strips(const T errors[TK][TM], const T errors_kept[TK], const T pixels[TK][TM],
                                 const T pixels_kept[TK], Sum sums[1][TM]) {
  gradchain::by_channel<TK>(gradchain::Masked<T, TK, TM, true>(errors, errors_kept).values,
                            gradchain::Masked<T, TK, TM, true>(pixels, pixels_kept).values, sums[0]);
}

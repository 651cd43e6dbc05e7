// Computes sums[n][m] = the sum over k of a[k][m] * b[k][n], for sizes that are known when it is compiled.
#pragma once
#include <vectors.h>

namespace gradchain {

template <class T, class Sum, int M, int N, int K>
struct Product {
  static constexpr int PAIRS = (K + 1) / 2;
  // Holds b in pairs: each two values of k have a run of its columns.
  static constexpr int RUN = N == 1 ? 1 : (N + WIDTH - 1) / WIDTH * WIDTH;
  using Paired = int32_t[PAIRS * RUN + WIDTH];

  // Sums up to WIDTH rows from n and WIDTH columns from m, which stay in registers over all k. Rows lie
  // PITCH lanes apart in the vectors, so narrow ones share a vector.
  template <int ROWS, int COLUMNS>
  struct Block {
    static constexpr int ALIGNED = COLUMNS > 4 ? 8 : COLUMNS > 2 ? 4 : COLUMNS;
    // With few terms, storing costs more than shuffling, so the vectors take the layout of `sums`.
    static constexpr int PITCH = COLUMNS == M && K < 8 ? M : ALIGNED;
    static constexpr int VECTORS = (ROWS * PITCH + WIDTH - 1) / WIDTH;

    // Returns the columns that vector V takes from `first` and the next row. Shuffles are cheapest before widening.
    template <int V, bool LAST, int... LANE>
    GRADCHAIN_INLINE Pairs columns(const T *first, Indices<LANE...>) {
      constexpr auto column = [](int lane) { return ROWS == 1 ? lane / 2 : (V * WIDTH + lane / 2) % PITCH; };
      if constexpr (LAST || M <= WIDTH) {  // one load has both rows, or the second meets zeros
        const auto both = load_whole(first);
        return widened(shuffled<(column(LANE) + (LAST ? 0 : LANE % 2 * M))...>(both, both));
      } else {
        const auto both = shuffled<(LANE / 2 + LANE % 2 * 2 * WIDTH)...>(load_half(first), load_half(first + M));
        return widened(shuffled<(2 * column(LANE) + LANE % 2)...>(both, both));
      }
    }

    // Returns the pairs that vector V takes, for its lanes from row ROW on.
    template <int V, int ROW = V * WIDTH / PITCH, int... LANE>
    GRADCHAIN_INLINE Pairs rows(const int32_t *pairs, Indices<LANE...> lanes) {
      if constexpr (ROW == ROWS - 1 || (ROW + 1) * PITCH >= (V + 1) * WIDTH) {
        return Pairs{} + pairs[ROW];
      } else if constexpr (PITCH < 3) {
        const Pairs all = *(const Pairs *)pairs;
        return shuffled<(V * WIDTH + LANE) / PITCH % WIDTH...>(all, all);
      } else {
        return shuffled<((V * WIDTH + LANE) / PITCH > ROW ? LANE + WIDTH : LANE)...>(Pairs{} + pairs[ROW],
                                                                                     rows<V, ROW + 1>(pairs, lanes));
      }
    }

    template <int V, bool LAST>
    GRADCHAIN_INLINE Vector<Sum> terms(const T *a, const int32_t *b) {
      return dot<Sum>(columns<V, LAST>(a, UP_TO<2 * WIDTH>), rows<V>(b, UP_TO<WIDTH>));
    }

    template <int... V, int... ROW>
    GRADCHAIN_INLINE void sum(const T (*a)[M], const Paired &b, Sum (*sums)[M], int n, int m, Indices<V...>,
                              Indices<ROW...>) {
      Vector<Sum> totals[VECTORS] = {};
#pragma GCC unroll 2
      for (int p = 0; p < K / 2; p++) ((totals[V] += terms<V, false>(a[2 * p] + m, b + p * RUN + n)), ...);
      if constexpr (K % 2) ((totals[V] += terms<V, true>(a[K - 1] + m, b + K / 2 * RUN + n)), ...);
      if constexpr (PITCH == M)
        (store<ROWS * M - V * WIDTH>((Sum *)sums + n * M + V * WIDTH, totals[V]), ...);
      else
        (store<COLUMNS, ROW * PITCH % WIDTH>(sums[n + ROW] + m, totals[ROW * PITCH / WIDTH]), ...);
    }
  };

  template <int ROWS, int COLUMNS>
  GRADCHAIN_INLINE void block(const T (*a)[M], const Paired &b, Sum (*sums)[M], int n, int m) {
    using Own = Block<ROWS, COLUMNS>;
    Own::sum(a, b, sums, n, m, UP_TO<Own::VECTORS>, UP_TO<ROWS>);
  }

  template <int ROWS>
  GRADCHAIN_INLINE void rows(const T (*a)[M], const Paired &b, Sum (*sums)[M], int n) {
    for (int m = 0; m + WIDTH <= M; m += WIDTH) block<ROWS, WIDTH>(a, b, sums, n, m);
    if constexpr (M % WIDTH > 0) block<ROWS, M % WIDTH>(a, b, sums, n, M - M % WIDTH);
  }

  GRADCHAIN_INLINE void in_blocks(const T (*a)[M], const T (*b)[N], Sum (*sums)[M]) {
    alignas(Pairs) Paired pairs;
    if constexpr (N == 1) {  // its pairs are side by side already
      for (int p = 0; p < PAIRS; p += WIDTH) *(Pairs *)(pairs + p) = widened(load_whole(b[2 * p]));
      if constexpr (K % 2) pairs[K / 2] = uint16_t(b[K - 1][0]);
    } else {
      for (int n = 0; n < N; n += WIDTH) {
        for (int p = 0; p < K / 2; p++) *(Pairs *)(pairs + p * RUN + n) = paired(b[2 * p] + n, b[2 * p + 1] + n);
        if constexpr (K % 2) *(Pairs *)(pairs + K / 2 * RUN + n) = paired(b[K - 1] + n);
      }
    }
    asm("" : "+m"(pairs));  // spreading a pair is free from memory, and a shuffle from a register
    for (int n = 0; n + WIDTH <= N; n += WIDTH) rows<WIDTH>(a, pairs, sums, n);
    if constexpr (N % WIDTH > 0) rows<N % WIDTH>(a, pairs, sums, N - N % WIDTH);
  }

  // Where the sums would leave half a vector empty, it holds them several times over, each for its own k.
  static constexpr int DEPTH = 2 * (WIDTH / (M * N));

  template <int TERMS, int... LANE>
  GRADCHAIN_INLINE Vector<Sum> deep_terms(const T *a, const T *b, Indices<LANE...>) {
    constexpr auto k = [](int lane) { return lane / (2 * M * N) * 2 + lane % 2; };
    constexpr int ZERO = 2 * WIDTH;
    const auto as = load_whole(a), bs = load_whole(b);
    return dot<Sum>(widened(shuffled<(k(LANE) * M + LANE / 2 % M) % ZERO...>(as, as)),
                    widened(shuffled<(k(LANE) < TERMS ? k(LANE) * N + LANE / 2 / M % N : ZERO)...>(bs, bs ^ bs)));
  }

  GRADCHAIN_INLINE void in_depth(const T (*a)[M], const T (*b)[N], Sum (*sums)[M]) {
    Vector<Sum> totals = {};
    constexpr int WHOLE = K - K % DEPTH;
    for (int k = 0; k < WHOLE; k += DEPTH) totals += deep_terms<DEPTH>(a[k], b[k], UP_TO<2 * WIDTH>);
    if constexpr (K > WHOLE) totals += deep_terms<K - WHOLE>(a[WHOLE], b[WHOLE], UP_TO<2 * WIDTH>);
    for (int i = 0; i < M * N; i++) {
      Sum total = 0;
      for (int layer = 0; layer < DEPTH / 2; layer++) total += totals[layer * M * N + i];
      sums[i / M][i % M] = total;
    }
  }

  GRADCHAIN_INLINE void of(const T (*a)[M], const T (*b)[N], Sum (*sums)[M]) {
    if constexpr (M * N * K <= 4) {
      for (int i = 0; i < M * N; i++) {
        sums[i / M][i % M] = 0;
        for (int k = 0; k < K; k++) sums[i / M][i % M] += a[k][i % M] * b[k][i / M];
      }
    } else if constexpr (DEPTH > 2 && K > 2) {
      in_depth(a, b, sums);
    } else if constexpr (M <= 2 && N > M && K >= 8) {
      Sum turned[M][N];
      Product<T, Sum, N, M, K>::of(b, a, turned);
      for (int i = 0; i < M * N; i++) sums[i / M][i % M] = turned[i % M][i / M];
    } else {
      in_blocks(a, b, sums);
    }
  }
};

// Computes sums[m] = the sum over k of a[k][m] * b[k][m].
template <int K, int M, class T, class Sum>
GRADCHAIN_INLINE void by_channel(const T (*a)[M], const T (*b)[M], Sum *sums) {
#pragma GCC unroll 8
  for (int m = 0; m < M; m += WIDTH) {
    Vector<Sum> totals = {};
    for (int k = 0; k + 1 < K; k += 2) totals += dot<Sum>(paired(a[k] + m, a[k + 1] + m), paired(b[k] + m, b[k + 1] + m));
    if constexpr (K % 2) totals += dot<Sum>(paired(a[K - 1] + m), paired(b[K - 1] + m));
    if (m + WIDTH <= M) store<WIDTH>(sums + m, totals);
    else if constexpr (M % WIDTH > 0) store<M % WIDTH>(sums + m, totals);
  }
}

}  // namespace gradchain

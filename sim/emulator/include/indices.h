// Makes runs of numbers for templates to expand, without the standard library.
#pragma once

namespace gradchain {

template <int... I>
struct Indices {};
template <int N, int... I>
struct Sequence : Sequence<N - 1, N - 1, I...> {};
template <int... I>
struct Sequence<0, I...> {
  using type = Indices<I...>;
};
template <int N>
constexpr typename Sequence<N>::type UP_TO{};  // Indices<0, ..., N - 1>

}  // namespace gradchain

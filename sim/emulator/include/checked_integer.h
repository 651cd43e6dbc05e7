// In exact mode, each promised integer checks every value that it is given.
#pragma once
#include <runtime.h>

namespace gradchain {

constexpr int64_t ones(int bits) { return bits >= 63 ? INT64_MAX : (int64_t{1} << bits) - 1; }

template <class T>
const T &any();

// This is an assignment's right side, with its place in the source. Operators take no default arguments,
// but the conversion to their parameter may.
struct Located {
  int64_t value;
  const char *file;
  int line;

  template <class T, class = decltype(any<T>() % 2)>
  [[gnu::always_inline]] constexpr Located(const T &value, const char *file = __builtin_FILE(),
                                           int line = __builtin_LINE())
      : value(value), file(file), line(line) {}
};

// Gives compound assignments to a Target that has `get` and `set`.
template <class Target>
struct Compound {
  struct Operand {
    Target &target;
    Located one;
    Operand(const Target &target, const char *file = __builtin_FILE(), int line = __builtin_LINE())
        : target(const_cast<Target &>(target)), one(1, file, line) {}
  };

#define GRADCHAIN_COMPOUND(op)                    \
  Target &operator op##=(Located other) {         \
    Target &target = static_cast<Target &>(*this); \
    other.value = target.get() op other.value;    \
    target.set(other);                            \
    return target;                                \
  }
  GRADCHAIN_COMPOUND(+) GRADCHAIN_COMPOUND(-) GRADCHAIN_COMPOUND(*) GRADCHAIN_COMPOUND(/)
  GRADCHAIN_COMPOUND(%) GRADCHAIN_COMPOUND(&) GRADCHAIN_COMPOUND(|) GRADCHAIN_COMPOUND(^)
  GRADCHAIN_COMPOUND(<<) GRADCHAIN_COMPOUND(>>)
#undef GRADCHAIN_COMPOUND

  friend Target &operator++(Operand operand) { return operand.target += operand.one; }
  friend Target &operator--(Operand operand) { return operand.target -= operand.one; }
  friend auto operator++(Operand operand, int) {
    const auto before = operand.target.get();
    operand.target += operand.one;
    return before;
  }
  friend auto operator--(Operand operand, int) {
    const auto before = operand.target.get();
    operand.target -= operand.one;
    return before;
  }
};

template <int64_t LOWEST, int64_t HIGHEST>
struct Promised : Compound<Promised<LOWEST, HIGHEST>> {
  using Value = Native<bits_for(HIGHEST)>;
  Value value;

  Promised() = default;
  template <class T, class = decltype(any<T>() % 2)>
  [[gnu::always_inline]] constexpr Promised(const T &given, const char *file = __builtin_FILE(),
                                            int line = __builtin_LINE())
      : value(checked(given, file, line)) {}

  [[gnu::always_inline]] constexpr operator Value() const { return value; }
  // Keeps its type in a ?:, as it does in Vitis. See Lane in checked_ram.h.
  [[gnu::always_inline]] constexpr Promised operator+() const { return *this; }

  Value get() const { return value; }
  void set(Located given) { value = checked(given.value, given.file, given.line); }

  static constexpr Value checked(int64_t given, const char *file, int line) {
    if (given < LOWEST || given > HIGHEST)
      fail("%s:%d: %lld is outside the promised range %lld..%lld", file, line, (long long)given, (long long)LOWEST,
           (long long)HIGHEST);
    return given;
  }
};

}  // namespace gradchain

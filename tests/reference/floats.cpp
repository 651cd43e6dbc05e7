// Applies one of floats.h's functions to arrays, for test_floats.py.
#include <stdint.h>

#include "arithmetic.h"
#include "floats.h"

#define EXPORT(name, call)                                                                          \
  extern "C" void each_##name(int count, const int64_t *a, const int64_t *b, int bits, int64_t *out) { \
    for (int i = 0; i < count; i++) out[i] = call;                                                  \
  }

EXPORT(plus, plus(a[i], b[i]))
EXPORT(plus_positive, plus_positive(a[i], b[i]))
EXPORT(minus, minus(a[i], b[i]))
EXPORT(times, times(a[i], b[i]))
EXPORT(negated, negated(a[i]))
EXPORT(lessened, lessened(a[i], bits))
EXPORT(inverse_root, inverse_root(a[i]))
EXPORT(to_float, to_float(a[i], bits, b[i]))
EXPORT(to_fixed, to_fixed(a[i], b[i], bits))

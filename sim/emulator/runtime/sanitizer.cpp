// Exact mode compiles kernels with the compiler's checks of array indices and shift counts. Answering them
// here needs no sanitizer library, which would have to be loaded before Python, and names the kernel.
#include <runtime.h>

namespace {

// g++ and clang lay these out alike.
struct Place {
  const char *file;
  uint32_t line, column;
};
struct Type {
  uint16_t kind;
  uint16_t info;  // It is twice the logarithm of the width, plus one if signed.
};
struct Check {
  Place place;
  const Type *left, *right;  // They are the array and its index, or the two sides of a shift.
};

void report(const char *what, const Check &check, uintptr_t right) {
  const int spare_bits = 64 - (1 << (check.right->info >> 1));
  const long long value = check.right->info & 1 ? int64_t(uint64_t(right) << spare_bits) >> spare_bits : right;
  gradchain::fail("%s:%u: %s %lld is out of range", check.place.file, check.place.line, what, value);
}

}  // namespace

extern "C" void __ubsan_handle_out_of_bounds(const Check *check, uintptr_t index) {
  report("array index", *check, index);
}

extern "C" void __ubsan_handle_shift_out_of_bounds(const Check *check, uintptr_t, uintptr_t count) {
  report("shift count", *check, count);
}

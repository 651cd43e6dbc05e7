// Takes the place of Verilator's own, which flushes the trace, and so waits for ever on the trace's lock when
// the error is that the trace cannot be written.
#include <cstdio>
#include <cstdlib>

void vl_fatal(const char *file, int line, const char *, const char *message) {
  if (file && *file) std::printf("%s:%d: ", file, line);
  std::printf("%s\n", message);
  std::fflush(stdout);
  std::_Exit(1);
}

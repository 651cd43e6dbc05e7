// Runs each kernel as C++, and then all their modules side by side under one pattern of traffic.
// Prints a line for each: name, beats expected, beats matched, beats wrong, beats taken, last busy cycle.
#include <array>
#include <cstdio>
#include <cstring>
#include <random>
#include <string>
#include <vector>

#include "Vtop.h"
#include "kernel.h"

using Input = Stream<int16_t, 4>;
using Output = Stream<int32_t, 8>;
struct Case {
  const char *name;
  void (*kernel)(Input &, Output &);
};
#include "cases.h"

// A runtime of one kernel, which ends when its input does.
struct Starved {};
namespace gradchain {
void await_beat(Fifo *) { throw Starved(); }
void await_movement() { throw Starved(); }
void await_room(Fifo *) { abort(); }
void end_turn() {}
void *allocate(size_t bytes) { return calloc(1, bytes); }
}  // namespace gradchain

using Result = std::array<uint32_t, 8>;

std::vector<Result> run_as_cpp(const Case &tested, std::vector<uint64_t> &given) {
  std::vector<Result> results(8 * given.size());
  Input x{{given.size(), 0, given.size(), ~0ull, (char *)given.data()}};
  Output y{{0, 0, results.size(), ~0ull, (char *)results.data()}};
  try {
    tested.kernel(x, y);
  } catch (Starved) {
  }
  results.resize(y.written);
  return results;
}

int main(int, char **arguments) {
  const std::string traffic = arguments[1];
  const size_t beats = atoi(arguments[2]);
  std::mt19937_64 random(1);
  const uint16_t extremes[] = {0, 1, 0x7f, 0x81, 0x7fff, 0x8000, 0xffff, 0xff81};
  std::vector<uint64_t> given(beats);
  for (uint64_t &beat : given)
    for (int lane = 0; lane < 4; lane++) beat = beat << 16 | (random() % 4 ? random() & 0xffff : extremes[random() % 8]);

  struct Progress {
    std::vector<Result> expected;
    size_t taken, matched, wrong, last_cycle;
  };
  std::vector<Progress> cases;
  for (const Case &tested : CASES) cases.push_back({run_as_cpp(tested, given)});

  Verilated::randReset(2);
  Verilated::randSeed(1);
  Vtop top;
  for (size_t cycle = 0, quiet = 0; quiet < 500 && cycle < 100 * beats; cycle++, quiet++) {
    top.clk = 0;
    top.rst = cycle == 0;
    // Random traffic goes through phases, so that FIFOs both fill and run dry.
    const unsigned offers = cycle / 150 % 3 + 2, accepts = cycle / 190 % 5;
    for (size_t n = 0; n < cases.size(); n++) {
      top.x_tvalid[n] = cases[n].taken < beats && (traffic != "random" || random() % 4 < offers);
      top.x_tdata[n] = top.x_tvalid[n] ? given[cases[n].taken] : random();
      top.y_tready[n] = traffic == "random"   ? random() % 4 < accepts
                        : traffic == "bursts" ? cycle / 100 % 2
                                              : traffic != "blocked";
    }
    top.eval();
    for (size_t n = 0; n < cases.size() && !top.rst; n++) {
      Progress &now = cases[n];
      const bool takes = top.x_tvalid[n] && top.x_tready[n], gives = top.y_tvalid[n] && top.y_tready[n];
      now.taken += takes;
      if (gives) {
        const size_t position = now.matched + now.wrong;
        const bool right = position < now.expected.size() && !memcmp(top.y_tdata[n].data(), &now.expected[position], 32);
        (right ? now.matched : now.wrong)++;
      }
      if (takes || gives) now.last_cycle = cycle, quiet = 0;
    }
    top.clk = 1;
    top.eval();
  }
  for (size_t n = 0; n < cases.size(); n++) {
    const Progress &now = cases[n];
    printf("%s %zu %zu %zu %zu %zu\n", CASES[n].name, now.expected.size(), now.matched, now.wrong, now.taken, now.last_cycle);
  }
}

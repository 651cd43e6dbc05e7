// A board has FIFOs, memory, and kernels that take turns.
#pragma once
#include <backend.h>
#include <runtime.h>
#include <stdlib.h>
#include <string.h>

#include <memory>
#include <string>
#include <vector>

#include "fiber.h"

namespace gradchain {

// A kernel that takes this many steps without a beat moving is treated as if it had called IDLE.
constexpr uint32_t SPIN_STEPS = 1 << 24;

// This adds to a FIFO what only the scheduler needs.
struct Channel : Fifo {
  uint64_t traffic_seen = 0;
  std::vector<size_t> kernels;  // They are at its ends.
};

struct Kernel {
  enum State { READY, READING, WRITING, IDLE, SPINNING, ENDED };
  State state = READY;
  const Fifo *awaited = nullptr;
  uint64_t traffic_seen = 0;
  std::vector<Fifo *> ports;
  uint32_t turns_without_traffic = 0;
  uint32_t steps = 0;
  uint32_t idle_steps = 0;  // It may still take this many, to count time.
  bool is_link = false;     // its turns are not work, since a stuck chain's links still resend
  const char *name;
  Caller caller;
  void (*body)();
  Fiber fiber;

  // Grows whenever a beat enters or leaves one of the kernel's streams.
  uint64_t traffic() const {
    uint64_t beats = 0;
    for (const Fifo *port : ports) beats += port->written + port->read;
    return beats;
  }

  // Asking between turns keeps wake-ups out of READ and WRITE.
  bool can_run() const {
    if (state == READING) return !awaited->empty();
    if (state == WRITING) return !awaited->full();
    if (state == IDLE || state == SPINNING) return traffic() != traffic_seen;
    return state == READY;
  }
};

struct Board {
  std::vector<std::unique_ptr<Kernel>> kernels;
  std::vector<std::unique_ptr<Channel>> fifos;
  std::vector<char> stirred;  // It says of each kernel whether to ask if it can run.
  std::vector<std::unique_ptr<void, void (*)(void *)>> memory;
  std::string failure;
  uint64_t work = 0;  // It counts the turns so far.
  Kernel *running = nullptr;
  jmp_buf scheduler;

  // Joins the newest of `kernels` to its streams.
  void connect(Kernel &kernel) {
    for (Fifo *port : kernel.ports) static_cast<Channel *>(port)->kernels.push_back(stirred.size());
    stirred.push_back(true);
  }

  void stir_if_moved(Fifo &fifo) {
    Channel &channel = static_cast<Channel &>(fifo);
    if (channel.traffic_seen == fifo.written + fifo.read) return;
    channel.traffic_seen = fifo.written + fifo.read;
    for (size_t number : channel.kernels) stirred[number] = true;
  }

  // Gives a turn to every kernel that can use one.
  gradchain_status run(void (*entry)()) {
    gradchain_status status = GRADCHAIN_QUIET;
    char *const first = stirred.data(), *const end = first + stirred.size();
    for (char *flag = first; failure.empty() && flag != end && (flag = (char *)memchr(flag, true, end - flag)); flag++) {
      Kernel &kernel = *kernels[flag - first];
      if (kernel.can_run()) {
        status = GRADCHAIN_BUSY;
        work += !kernel.is_link;
        running = &kernel;
        kernel.fiber.resume(scheduler, entry);
        for (Fifo *port : kernel.ports) stir_if_moved(*port);
      }
      *flag = kernel.state == Kernel::READY;
    }
    running = nullptr;
    return failure.empty() ? status : GRADCHAIN_FAILED;
  }

  void suspend(Kernel::State state, const Fifo *awaited = nullptr) {
    running->state = state;
    running->awaited = awaited;
    running->fiber.suspend(scheduler);
  }
};

}  // namespace gradchain

// Each kernel runs on a stack of its own.
#pragma once
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

namespace gradchain {

// ucontext enters a fiber once. Later switches are _setjmp and _longjmp, which make no system call.
// _FORTIFY_SOURCE takes a jump between stacks for corruption, so the build turns it off.
class Fiber {
 public:
  Fiber() : stack_(mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0)) {
    if (has_stack()) mprotect(stack_, sysconf(_SC_PAGESIZE), PROT_NONE);
  }
  Fiber(const Fiber &) = delete;
  ~Fiber() {
    if (has_stack()) munmap(stack_, STACK_BYTES);
  }

  bool has_stack() const { return stack_ != MAP_FAILED; }

  // Runs the fiber until it suspends itself. `entry`, which starts it, never returns.
  [[gnu::noinline]] void resume(jmp_buf &caller, void (*entry)()) {
    if (_setjmp(caller)) return;
    if (started_) _longjmp(position_, 1);
    start(entry);
  }

  [[gnu::noinline]] void suspend(jmp_buf &caller) {
    if (!_setjmp(position_)) _longjmp(caller, 1);
  }

 private:
  static constexpr size_t STACK_BYTES = 1 << 20;  // RAMs are not on it

  [[gnu::noinline]] void start(void (*entry)()) {
    started_ = true;
    ucontext_t context;
    getcontext(&context);
    context.uc_link = nullptr;
    context.uc_stack.ss_sp = stack_;
    // Stacks that all ended on a page boundary would compete for the same few cache sets.
    context.uc_stack.ss_size = STACK_BYTES - (reinterpret_cast<size_t>(stack_) / STACK_BYTES * 23 % 64) * 64;
    makecontext(&context, entry, 0);
    setcontext(&context);
  }

  void *const stack_;
  jmp_buf position_;
  bool started_ = false;
};

}  // namespace gradchain

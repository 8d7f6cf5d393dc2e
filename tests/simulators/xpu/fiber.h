// Cooperative threads with a cheap switch, one for each simulated core.
#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <new>

#if !defined(__x86_64__)
#include <ucontext.h>
#endif

namespace simulator {

class Fiber {
 public:
  static constexpr size_t kStackBytes = 1 << 20, kGuardBytes = 1 << 16;

  // Fibers that run in turn take different `colour`s, or their stacks would share cache sets.
  explicit Fiber(int colour) {
    void* const memory = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) throw std::bad_alloc();
    mprotect(memory, kGuardBytes, PROT_NONE);
    bottom_ = static_cast<char*>(memory);
    top_ = bottom_ + kStackBytes - colour % 64 * 1088;
  }
  Fiber(const Fiber&) = delete;
  ~Fiber() { munmap(bottom_, kStackBytes); }

  const char* top() const { return top_; }

  // Drops whatever the fiber was doing. `entry` must never return.
  void reset(void (*entry)()) {
#if defined(__x86_64__)
    void** const frame = reinterpret_cast<void**>(top_);
    frame[-1] = nullptr;  // where its return address would be
    own_ = {frame - 1, nullptr, reinterpret_cast<void*>(entry)};
#else
    getcontext(&own_);
    own_.uc_stack = {bottom_ + kGuardBytes, 0, size_t(top_ - bottom_) - kGuardBytes};
    makecontext(&own_, entry, 0);
#endif
  }

  // Runs the fiber until it calls yield().
  void resume() { transfer(&caller_, &own_); }
  void yield() { transfer(&own_, &caller_); }

 private:
#if defined(__x86_64__)
  struct State {
    void *stack, *frame, *next;
  };

  // swapcontext makes a system call. Here the clobbers make the compiler save the other registers.
  __attribute__((noinline)) static void transfer(State* from, State* to) {
    asm volatile(
        "leaq 1f(%%rip), %%rax\n"
        "movq %%rsp, (%0); movq %%rbp, 8(%0); movq %%rax, 16(%0)\n"
        "movq (%1), %%rsp; movq 8(%1), %%rbp; jmp *16(%1)\n"
        "1:"
        : "+D"(from), "+S"(to)
        :
        : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "xmm0",
          "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11",
          "xmm12", "xmm13", "xmm14", "xmm15", "memory", "cc");
  }
#else
  using State = ucontext_t;
  static void transfer(State* from, State* to) { swapcontext(from, to); }
#endif

  char *bottom_, *top_;
  State own_, caller_;
};

}  // namespace simulator

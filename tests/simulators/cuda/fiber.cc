#include "fiber.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <new>

extern "C" void fastgen_switch_stack(void** save, void* load);
asm(R"(
  .pushsection .text
  .type fastgen_switch_stack, @function
fastgen_switch_stack:
  .irp register, rbp, rbx, r12, r13, r14, r15
  push %\register
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp register, r15, r14, r13, r12, rbx, rbp
  pop %\register
  .endr
  ret
  .popsection
)");

namespace simulator {
namespace {

constexpr size_t kStackBytes = 128 << 10, kPage = 4096;
Fiber *left, *current;

}  // namespace

void Fiber::start(void (*entry)()) {
  if (!bottom_) {
    void* const memory = mmap(nullptr, kPage + kStackBytes, PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    if (memory == MAP_FAILED || mprotect(memory, kPage, PROT_NONE)) throw std::bad_alloc();
    static size_t made = 0;
    bottom_ = static_cast<char*>(memory) + kPage;
    size_ = kStackBytes - made++ % 64 * 64;  // or the tops of all stacks would share cache sets
  }
  entry_ = entry;
  // Six registers, the address that the switch returns to, and a null one for the entry's caller.
  void** const frame = (void**)(static_cast<const char*>(bottom_) + size_) - 8;
  for (int index = 0; index < 8; ++index) frame[index] = nullptr;
  frame[6] = reinterpret_cast<void*>(&enter);
  stack_pointer_ = frame;
}

void Fiber::switch_to(Fiber& next) {
  left = this;
  current = &next;
#ifdef __SANITIZE_ADDRESS__
  void* fake_stack;
  __sanitizer_start_switch_fiber(&fake_stack, next.bottom_, next.size_);
  fastgen_switch_stack(&stack_pointer_, next.stack_pointer_);
  __sanitizer_finish_switch_fiber(fake_stack, &left->bottom_, &left->size_);
#else
  fastgen_switch_stack(&stack_pointer_, next.stack_pointer_);
#endif
}

void Fiber::abandon() { ASAN_UNPOISON_MEMORY_REGION(bottom_, size_); }

void Fiber::enter() {
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_finish_switch_fiber(nullptr, &left->bottom_, &left->size_);
#endif
  current->entry_();
}

}  // namespace simulator

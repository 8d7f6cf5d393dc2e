// A stack that can be left and resumed. swapcontext makes a system call for each switch, and a
// kernel switches millions of times.
#pragma once

#include <cstddef>

namespace simulator {

class Fiber {
 public:
  // Makes the next switch to this fiber call `entry`, which must not return. A fiber that was never
  // started stands for the stack that it is first left from.
  void start(void (*entry)());
  void switch_to(Fiber& next);
  // For a fiber that is given up in the middle of a call.
  void abandon();

 private:
  static void enter();

  void* stack_pointer_ = nullptr;
  const void* bottom_ = nullptr;
  size_t size_ = 0;
  void (*entry_)() = nullptr;
};

}  // namespace simulator

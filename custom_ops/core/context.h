#pragma once

#include <cstddef>

namespace fastgen {

// What a kernel gets besides its op's fields.
struct Context {
  void* stream = nullptr;
  int device_index = 0;
  // Uninitialised memory on the op's device, valid for the work that this call puts on `stream`.
  void* (*allocate)(void* owner, size_t bytes) = nullptr;
  void* owner = nullptr;

  void* scratch(size_t bytes) const { return allocate(owner, bytes); }
};

using KernelFunction = void (*)(const void* op, const Context& context);

struct Kernel {
  const char* op;
  KernelFunction run;
};

struct KernelTable {
  const Kernel* kernels;
  size_t count;
};

}  // namespace fastgen

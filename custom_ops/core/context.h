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
  // Waits for `stream`, and copies the start of a block from scratch() to the host. For a back end
  // that has no way of its own.
  void (*read_scratch)(void* owner, const void* scratch, void* host, size_t bytes) = nullptr;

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

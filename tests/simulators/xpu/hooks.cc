// What the compiler's instrumentation calls in the kernels' files, in place of the sanitizers' run
// times. Those files also hold launch code, which runs on the host and is not checked.
#include "core.h"
#include "global_memory.h"
#include "shared_memory.h"

namespace simulator {
namespace {

inline __attribute__((always_inline)) void check(const void* address, size_t bytes, bool writes) {
  if (!current) return;
  if (current->holds(address, bytes)) return current->access_local(address, bytes, writes);
  if (uintptr_t(address) & kGlobalBit) fault("a direct access to global memory");
  access_shared(address, bytes, writes ? Access::kWrite : Access::kRead);
}

}  // namespace

#define SIMULATOR_HOOKS(bytes)                                             \
  void __tsan_read##bytes(void* address) { check(address, bytes, false); } \
  void __tsan_write##bytes(void* address) { check(address, bytes, true); }

extern "C" {

SIMULATOR_HOOKS(1)
SIMULATOR_HOOKS(2)
SIMULATOR_HOOKS(4)
SIMULATOR_HOOKS(8)
SIMULATOR_HOOKS(16)
void __tsan_read_range(void* address, long bytes) { check(address, bytes, false); }
void __tsan_write_range(void* address, long bytes) { check(address, bytes, true); }

void __tsan_init() {}
void __tsan_func_exit(void*) {}

// This follows a function's prologue. The host's frames stand for the device's.
void __tsan_func_entry(void*) {
  const size_t used = current ? current->depth_of(__builtin_frame_address(0)) : 0;
  if (used > kLocalBytes) fault("local memory overflows: %zu of %zu bytes", used, kLocalBytes);
}

void __ubsan_handle_out_of_bounds(void*, void*) { fault("an index outside its array"); }

}  // extern "C"
}  // namespace simulator

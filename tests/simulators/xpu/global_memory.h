// The device's memory: blocks of host memory, at addresses that the host cannot use.
#pragma once

#include <cstddef>
#include <cstdint>

namespace simulator {

constexpr uintptr_t kGlobalBit = uintptr_t{1} << 54;

inline void* host_address(const void* global) {
  return reinterpret_cast<void*>(uintptr_t(global) & ~kGlobalBit);
}

// Returns the block's global address.
void* map_global(void* host, size_t bytes, bool writable);
void unmap_all_global();

// The cores of one launch cannot exchange data through global memory; the next launch sees it all.
void forget_global_writers();

// Checks one end of a copy by the launch's core number `worker`, and returns its host address.
char* access_global(const void* global, size_t bytes, bool writes, int worker);

}  // namespace simulator

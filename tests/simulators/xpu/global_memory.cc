#include "global_memory.h"

#include <vector>

#include "core.h"

namespace simulator {
namespace {

struct Block {
  uintptr_t start;
  size_t bytes;
  bool writable;
  std::vector<uint16_t> writers;  // per byte, 1 + the worker; empty until there is one
};

std::vector<Block> blocks;

Block& block_of(const void* global, size_t bytes, bool writes) {
  for (Block& block : blocks) {
    const size_t offset = uintptr_t(global) - block.start;
    const bool inside = offset <= block.bytes && bytes <= block.bytes - offset;
    if (inside && (block.writable || !writes)) return block;
  }
  fault("a copy %s global memory outside the op's %s", writes ? "to" : "from",
        writes ? "outputs" : "tensors");
}

}  // namespace

void* map_global(void* host, size_t bytes, bool writable) {
  blocks.push_back({uintptr_t(host) | kGlobalBit, bytes, writable, {}});
  return reinterpret_cast<void*>(blocks.back().start);
}

void unmap_all_global() { blocks.clear(); }

void forget_global_writers() {
  for (Block& block : blocks) block.writers.clear();
}

char* access_global(const void* global, size_t bytes, bool writes, int worker) {
  Block& block = block_of(global, bytes, writes);
  if (writes) block.writers.resize(block.bytes);
  if (!block.writers.empty()) {
    uint16_t* const writers = block.writers.data() + (uintptr_t(global) - block.start);
    const uint16_t self = worker + 1;
    uint16_t foreign = 0;
    for (size_t index = 0; index < bytes; ++index) {
      foreign |= writers[index] == self ? 0 : writers[index];
      writers[index] = writes ? self : writers[index];
    }
    if (foreign) {
      fault("%s global memory that another core wrote in this launch",
            writes ? "a write to" : "a read of");
    }
  }
  return static_cast<char*>(host_address(global));
}

}  // namespace simulator

#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cpu/integers.h"

namespace fastgen::cpu {

// This thread's scratch memory: uninitialised, aligned to a cache line, valid until the next call.
void* thread_scratch(size_t bytes);

// Cuts this thread's scratch memory into at most kMaxPieces arrays, of `bytes` together.
class Scratch {
 public:
  static constexpr int64_t kAlignment = 64, kMaxPieces = 16;

  FASTGEN_INLINE explicit Scratch(int64_t bytes)
      : next_(static_cast<char*>(thread_scratch(bytes + kMaxPieces * kAlignment))) {}

  template <class T>
  FASTGEN_INLINE T* take(int64_t count) {
    T* const piece = reinterpret_cast<T*>(next_);
    next_ += round_up(count * sizeof(T), kAlignment);
    return piece;
  }

 private:
  char* next_;
};

}  // namespace fastgen::cpu

// What the cores of a cluster do together. Every core must make each call.
#pragma once

#include "backends/xpu/device/memory.h"

namespace fastgen {
namespace xpu {

// Afterwards each core sees what the others wrote to shared memory.
FASTGEN_INLINE void publish() {
  mfence();
  sync_cluster();
}

// The functions below exchange values through an array of this length in shared memory.
constexpr int kExchangeSize = kCores + 1;

struct Sum {
  FASTGEN_INLINE static Int64 of(Int64 a, Int64 b) { return a + b; }
};
struct Max {
  FASTGEN_INLINE static Int64 of(Int64 a, Int64 b) { return larger(a, b); }
};

// Every core gets the result.
template <class Operation>
__device__ Int64 reduce(__shared_ptr__ Int64* exchange, Int64 value) {
  exchange[core_id()] = value;
  publish();
  if (core_id() == 0) {
    for (int core = 1; core < kCores; ++core) value = Operation::of(value, exchange[core]);
    exchange[kCores] = value;
  }
  publish();
  return exchange[kCores];
}

// A core's part of `count` items: a run of whole `unit`s, which is empty for the last cores.
struct Share {
  int begin, end;

  FASTGEN_INLINE Share(int count, int unit) {
    const int length = ((count - 1) / (kCores * unit) + 1) * unit;
    begin = smaller(core_id() * length, count);
    end = begin + smaller(length, count - begin);
  }
};

}  // namespace xpu
}  // namespace fastgen

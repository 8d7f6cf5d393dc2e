#pragma once

#include "ops/quantized.h"

namespace fastgen::cpu {

// Multiplies a group by ops/quantized.h's H, in place. The reference sums in this order too.
template <class T>
FASTGEN_INLINE void hadamard(T (&group)[kGroup]) {
#pragma GCC unroll 5
  for (int distance = 1; distance < kGroup; distance *= 2) {
#pragma GCC unroll 32
    for (int index = 0; index < kGroup; ++index) {
      if (index & distance) continue;
      const T first = group[index], second = group[index + distance];
      group[index] = first + second;
      group[index + distance] = first - second;
    }
  }
}

}  // namespace fastgen::cpu

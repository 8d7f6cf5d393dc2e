// The questions of ops/token_lists.h, for lists in global memory.
#pragma once

#include "backends/xpu/device/memory.h"

namespace fastgen {
namespace xpu {

__device__ inline bool contains(__global_ptr__ const Int64* ids, Int64 count, Int64 id) {
  Window<Int64> window(count);
  Int64 index = 0;
  while (index < count && window.at(ids, index) != id) ++index;
  return index < count;
}

__device__ inline Int64 length_before_padding(__global_ptr__ const Int64* ids, Int64 count) {
  Window<Int64> window(count);
  Int64 length = 0;
  while (length < count && window.at(ids, length) >= 0) ++length;
  return length;
}

__device__ inline Int64 length_without_trailing_padding(__global_ptr__ const Int64* ids,
                                                        Int64 count) {
  Window<Int64> window(count);
  while (count > 0 && window.at(ids, count - 1) < 0) --count;
  return count;
}

// Whether two lists hold the same ids, in the same order.
__device__ inline bool same_ids(__global_ptr__ const Int64* left, __global_ptr__ const Int64* right,
                                Int64 count, bool padding_matches) {
  Window<Int64> left_window(count), right_window(count);
  for (Int64 index = count - 1; index >= 0; --index) {
    const Int64 id = left_window.at(left, index);
    if ((id < 0 && !padding_matches) || id != right_window.at(right, index)) return false;
  }
  return true;
}

// Padding matches nothing.
FASTGEN_INLINE bool ends_with(__global_ptr__ const Int64* ids, Int64 count,
                              __global_ptr__ const Int64* suffix, Int64 suffix_count) {
  return suffix_count <= count && same_ids(ids + count - suffix_count, suffix, suffix_count, false);
}

}  // namespace xpu
}  // namespace fastgen

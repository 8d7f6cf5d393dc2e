// A pass over one row by the cores of a cluster, each through its own run of tokens.
#pragma once

#include "backends/xpu/device/cluster.h"
#include "rules/probability.h"

namespace fastgen {
namespace xpu {

// The row's pointer travels beside this.
struct RowShape {
  int type, vocab;
  bool holds_probabilities;  // its entries are then read through rules::as_probability
};

FASTGEN_INLINE __global_ptr__ const char* row_of(__global_ptr__ const char* rows, LogitsShape shape,
                                                 Int64 index) {
  return rows + index * shape.width * size_of(shape.type);
}

// Both ends are included.
struct Interval {
  float low, high;
};

FASTGEN_INLINE Interval values_from(float low) {
  const Interval interval = {low, rules::infinity()};
  return interval;
}
FASTGEN_INLINE Interval all_values() { return values_from(-rules::infinity()); }

constexpr int kLanes = 16;

// Reads a block, and sets a bit in `masks` for each value in the interval. How vector comparisons
// treat NaN is unknown, so all_values() makes none.
__device__ inline void read_block(__global_ptr__ const char* row, RowShape shape, int first,
                                  int count, Interval interval, float* values, int* masks) {
  read_floats(row, shape.type, first, values, count);
  for (int index = 0; shape.holds_probabilities && index < count; ++index) {
    values[index] = rules::as_probability(values[index]);
  }
  const bool is_bounded = interval.low > -rules::infinity() || interval.high < rules::infinity();
  for (int index = count; index % kLanes; ++index) values[index] = 0;
  mfence_lm();
  for (int start = 0; start < count; start += kLanes) {
    int mask = (1 << smaller(kLanes, count - start)) - 1;
    if (is_bounded) {
      const float32x16_t vector = vload_lm_float32x16(values + start);
      mask &= svle_float32x16(interval.low, vector) & ~svlt_float32x16(interval.high, vector);
    }
    masks[start / kLanes] = mask;
  }
  mfence_lm();
}

// Calls visitor.visit(value, id) for this core's tokens in the interval, by rising id. The interval
// only saves work: a visitor must give the same result if it is shown other tokens too.
template <class Visitor>
FASTGEN_INLINE void scan(__global_ptr__ const char* row, RowShape shape, Interval interval,
                         Visitor& visitor) {
  __simd__ float values[kFloatBlock];
  int masks[kFloatBlock / kLanes];
  const Share run(shape.vocab, kFloatBlock);
  for (int first = run.begin; first < run.end; first += kFloatBlock) {
    const int count = smaller(kFloatBlock, run.end - first);
    read_block(row, shape, first, count, interval, values, masks);
    for (int start = 0; start < count; start += kLanes) {
      for (int mask = masks[start / kLanes], index = start; mask; mask >>= 1, ++index) {
        if (mask & 1) visitor.visit(values[index], first + index);
      }
    }
  }
}

}  // namespace xpu
}  // namespace fastgen

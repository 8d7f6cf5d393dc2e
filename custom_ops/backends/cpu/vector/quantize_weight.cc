// Each lane is one output feature.
#include "backends/cpu/thread_pool.h"
#include "backends/cpu/vector/kernels.h"
#include "backends/cpu/vector/quantized_groups.h"

namespace fastgen::cpu::FASTGEN_ISA {
namespace {

FASTGEN_INLINE F32 rounded_to_bfloat16(F32 x) {
  return F32((U32(x) + 0x7fffu + (U32(x) >> 16 & 1)) & 0xffff0000u);
}

// The weight of the largest magnitude, with its sign.
F32 peak_of(const Group& weights) {
  F32 peak{};
  for (const F32 weight : weights) peak = magnitude(weight) > magnitude(peak) ? weight : peak;
  return peak;
}

struct Nibble {
  I32 index;
  F32 level;
};

FASTGEN_INLINE Nibble nearest_nibble(F32 x) {
  Nibble nearest{I32{}, splat(kNibbleLevels[0])};
#pragma GCC unroll 16
  for (int index = 1; index < 16; ++index) {
    const I32 above = x > 0.5f * (kNibbleLevels[index - 1] + kNibbleLevels[index]);
    nearest.index -= above;
    nearest.level = above ? splat(kNibbleLevels[index]) : nearest.level;
  }
  return nearest;
}

// Tries levels with the peak at and around the outermost one, each with its least-squares scale.
F32 nibble_scale(const Group& weights) {
  constexpr float kStretches[] = {1.0f, 0.92f, 1.08f};
  const F32 peak = peak_of(weights), unit = inverse_of(peak);
  F32 best_scale{}, best_gain{};
  for (const float stretch : kStretches) {
    F32 product{}, square{};
    for (const F32 weight : weights) {
      const F32 level = nearest_nibble(weight * unit * (stretch * kNibbleLevels[0])).level;
      product += weight * unit * level;
      square += level * level;
    }
    const F32 scale = product * inverse_of(square), gain = scale * product;
    best_scale = gain > best_gain ? scale : best_scale;
    best_gain = gain > best_gain ? gain : best_gain;
  }
  return best_scale * peak;
}

void write_group(Group& weights, int64_t bits, uint8_t* record, int64_t column) {
  F32 unit = make_relative(weights);
  if (bits == 8) {
    hadamard(weights);
    unit /= float{kGroup};
  }
  const F32 scale =
      rounded_to_bfloat16((bits == 8 ? least_spacing(weights) : nibble_scale(weights)) * unit);
  const I32 finite = unit == unit;
  store(reinterpret_cast<BFloat16*>(record) + column, finite ? scale : splat(rules::quiet_nan()));
  const F32 inverse = finite ? unit * inverse_of(scale) : F32{};
  U32 steps[kGroup / 4] = {};
  for (int input = 0; input < kGroup; ++input) {
    const F32 x = weights[input] * inverse;
    const U32 code = U32(bits == 8 ? nearest_level(x) + kLevelOffset : nearest_nibble(x).index);
    steps[input / 4] |= code << 8 * (input % 4);
  }
  for (int step = 0; step < bits; ++step) {
    store_bits(record + kScaleBytes + step * kStepBytes + 4 * column,
               bits == 8 ? steps[step] : steps[step] | steps[step + 4] << 4);
  }
}

template <class T>
void quantize_columns(const QuantizeWeight& op, int64_t feature) {
  const int64_t depth = op.weight.dim(1), lanes = smaller(kLanes, op.weight.dim(0) - feature);
  for (int64_t start = 0; start < depth; start += kGroup) {
    Group weights = {};
    for (int64_t lane = 0; lane < lanes; ++lane) {
      const T* const source = op.weight.row_as<T>(feature + lane) + start;
      for (int64_t input = 0; input < smaller(kGroup, depth - start); ++input) {
        weights[input][lane] = widen(source[input]);
      }
    }
    uint8_t* const record = op.packed.row(feature / kPanel) + start / kGroup * op.packed.dim(2);
    write_group(weights, op.bits, record, feature % kPanel);
  }
}

}  // namespace

void run(const QuantizeWeight& op) {
  with_float_type(op.weight.dtype, [&](auto type) {
    parallel_for(op.packed.dim(0), kPanel * op.weight.dim(1), [&](int64_t begin, int64_t end) {
      for (int64_t feature = begin * kPanel; feature < end * kPanel; feature += kLanes) {
        quantize_columns<decltype(type)>(op, feature);
      }
    });
  });
}

}  // namespace fastgen::cpu::FASTGEN_ISA

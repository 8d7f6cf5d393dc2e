// What the rounding of weights and of inputs share. ops/quantized.h gives the format.
// Each lane is a group of its own and nothing is fused, so every instruction set agrees.
#pragma once

#include "backends/cpu/hadamard.h"
#include "backends/cpu/simd/vec.h"
#include "ops/quantized.h"

namespace fastgen::cpu::FASTGEN_ISA {

using Group = F32[kGroup];

// Below 127 and 181 by what the rounding of a scale and of the levels can add.
constexpr float kLargestLevel = 126.5f, kLargestHalfNorm = 178;

FASTGEN_INLINE F32 magnitude(F32 x) { return F32(U32(x) & 0x7fffffffu); }

// 0 for a scale that is 0, NaN or too small to invert.
FASTGEN_INLINE F32 inverse_of(F32 scale) {
  return magnitude(scale) > 1e-35f ? 1.0f / scale : F32{};
}

// Divides a group by its largest magnitude, so that nothing overflows later, and returns that.
// A group that is not finite becomes zeros, and gives NaN.
FASTGEN_INLINE F32 make_relative(Group& group) {
  I32 bits{};  // among which infinity and NaN are the largest
  for (const F32 value : group) bits = I32(magnitude(value)) > bits ? I32(magnitude(value)) : bits;
  const I32 finite = bits < 0x7f800000;
  const F32 unit = inverse_of(F32(bits));
  for (F32& value : group) value = F32(I32(value * unit) & finite);
  return finite ? F32(bits) : splat(rules::quiet_nan());
}

// The least distance between levels that keeps them, and the norms of their halves, in bounds.
FASTGEN_INLINE F32 least_spacing(const Group& group) {
  F32 peaks[2] = {}, squares[2] = {};
#pragma GCC unroll 32
  for (int index = 0; index < kGroup; ++index) {
    peaks[index / 2 % 2] = max(magnitude(group[index]), peaks[index / 2 % 2]);
    squares[index / 2 % 2] += group[index] * group[index];
  }
  return max(max(peaks[0], peaks[1]) / kLargestLevel,
             square_root(max(squares[0], squares[1])) / kLargestHalfNorm);
}

FASTGEN_INLINE I32 nearest_level(F32 x) {
  return I32(x + rules::kRoundingShift) - I32(splat(rules::kRoundingShift));
}

}  // namespace fastgen::cpu::FASTGEN_ISA

// Weights in 8 or 4 bits, for the CPU.
//
// A layer's inputs fall in groups of 32. With 8 bits, each group of x is multiplied by the Hadamard
// matrix H, and each group of weights by H / 32, which leaves their dot product as it was. That
// spreads an outlier of x over its group, where it would have coarsened the rounding of the others.
// With 4 bits the weights' error is the larger, and spreading that does harm, so H is left out.
//
// A quantized weight is uint8 [P, G, bytes]: for each panel of 32 output features, a record per
// group. A record holds the 32 features' bfloat16 scales, then steps of 128 bytes, in which bytes
// 4j to 4j + 3 are four levels of feature j: the operands of one lane of a dot product.
//   8 bits: 8 steps. Step s has levels 4s to 4s + 3, from -127 to 127, plus kLevelOffset.
//   4 bits: 4 steps. Step s has those levels in its low nibbles, and the ones 16 further on in its
//           high nibbles. A nibble indexes kNibbleLevels.
// A group's weights are its scale times its levels (times H). Those past the matrix count as zeros.
//
// Two bounds let a CPU without VNNI sum a whole group in 16-bit lanes, exactly:
// - Each half of a group (the first two of every four levels, or the last two) has a Euclidean norm
//   of at most 181, in x and in the weights. So a half's dot product is below 2^15.
// - Levels 2i and 2i + 1 of x sum to at most 128 in magnitude. So their products with unsigned
//   bytes do not saturate.
#pragma once

#include "ops/linear.h"

namespace fastgen {

inline constexpr int64_t kGroup = 32, kScaleBytes = 2 * kPanel, kStepBytes = 4 * kPanel;
inline constexpr int kLevelOffset = 128;

// About 45 u (0.7 + 0.3 u^2) for u from -1 to 7/8; sixteen levels of 45 have a norm of 180. Levels
// that crowd towards zero, as weights do, leave a sixth less squared error than even ones.
inline constexpr int8_t kNibbleLevels[16] = {-45, -36, -29, -23, -17, -12, -8, -4,
                                             0,   4,   8,   12,  17,  23,  29, 36};

FASTGEN_INLINE constexpr int64_t record_bytes(int64_t bits) {
  return kScaleBytes + bits * kStepBytes;
}

inline void check_quantized(const char* op, const Tensor& weight, long long inputs) {
  const long long groups = weight.dim(1), bytes = weight.dim(2);
  if (inputs < 0 || groups != inputs / kGroup + (inputs % kGroup != 0) ||
      (bytes != record_bytes(8) && bytes != record_bytes(4))) {
    fail(op,
         "weight must come from quantize_weight with %lld inputs, got %lld groups of %lld bytes",
         inputs, groups, bytes);
  }
}

// With 8 bits, a group gets about the least scale that keeps the bounds, and the nearest levels.
// With 4 bits, a few scales are tried for the least squared error. A group that is not
// finite gets a NaN scale. Every instruction set gives the same bytes.
struct QuantizeWeight : OpBase {
  static constexpr const char* kName = "quantize_weight";
  Tensor weight;
  int64_t bits = 8;
  View<uint8_t> packed;

  void describe(Fields& f) {
    f.in("weight", weight, "M,K", kFloatU);
    f.scalar("bits", bits);
    f.out("packed", packed, "P,G,Bytes");
  }

  void derive(Dims& dims) const {
    if (bits != 8 && bits != 4) fail(kName, "bits must be 8 or 4, got %lld", (long long)bits);
    if (dims["M"] != Dims::kUnknown) dims["P"] = (dims["M"] + kPanel - 1) / kPanel;
    if (dims["K"] != Dims::kUnknown) dims["G"] = (dims["K"] + kGroup - 1) / kGroup;
    dims["Bytes"] = record_bytes(bits);
  }
};

// `linear` over a quantized weight. Each group of a row of x is first rounded like 8-bit weights,
// so the products are integers; a group that is not finite makes the row NaN. Each output is one
// multiply-add chain over the groups, independent of the other rows.
struct QuantizedLinear : Linear {
  static constexpr const char* kName = "quantized_linear";

  void describe(Fields& f) { describe_with(f, "P,*,*", {type_bit(DType::kUInt8), 0}); }
  void derive(Dims& dims) const { derive_as(kName, dims); }
  void check() const { check_quantized(kName, weight, x.dim(1)); }
};

// `embedding` over a quantized weight that has `inputs` columns.
struct QuantizedEmbedding : OpBase {
  static constexpr const char* kName = "quantized_embedding";
  View<const int64_t> ids;
  View<const uint8_t> weight;
  int64_t inputs = 0;
  View<const float> residual;
  View<float> out;

  void describe(Fields& f) {
    f.in("ids", ids, "N");
    f.in("weight", weight, "*,*,*");
    f.scalar("inputs", inputs);
    f.in("residual", residual, "N,K").optional();
    f.out("out", out, "N,K");
  }

  void derive(Dims& dims) const { dims["K"] = inputs; }
  void check() const { check_quantized(kName, weight, inputs); }
};

}  // namespace fastgen

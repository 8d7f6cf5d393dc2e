// Weights in 8 or 4 bits, for the CPU.
//
// A quantized weight is uint8 [P, G, bytes]: for each panel of 32 output features, a record per
// group of 32 inputs. A record holds the 32 features' bfloat16 scales, then steps of 128 bytes, in
// which bytes 4j to 4j + 3 are four inputs of feature j: the operands of one lane of a dot product.
//   8 bits: 8 steps. Step s has inputs 4s to 4s + 3, as int8 levels from -127 to 127.
//   4 bits: 4 steps. Step s has those inputs in its low nibbles, and the ones 16 further on in its
//           high nibbles. A nibble indexes kNibbleLevels.
// A weight is its level times its scale. Features and inputs past the matrix are zero.
#pragma once

#include "ops/linear.h"

namespace fastgen {

inline constexpr int64_t kGroup = 32, kScaleBytes = 2 * kPanel, kStepBytes = 4 * kPanel;

// u * (0.7 + 0.3 u^2) for u from -1 to 7/8. Levels that crowd towards zero, as weights do, leave a
// sixth less squared error than even ones, and cost one table look-up per vector.
inline constexpr int8_t kNibbleLevels[16] = {-127, -103, -83, -65, -49, -35, -23, -11,
                                             0,    11,   23,  35,  49,  65,  83,  103};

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

// With 8 bits, a group's largest magnitude is about 127 scales, and each weight gets the nearest
// level. With 4 bits, a few scales are tried for the least squared error. A group that is not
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

// `linear` over a quantized weight. Each group of a row of x is first rounded to multiples of its
// largest magnitude / 127, so the products are integers; a group that is not finite makes the row
// NaN. Each output is one multiply-add chain over the groups, independent of the other rows.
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

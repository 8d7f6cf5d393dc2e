// Both norms compute in float32 and round once to the dtype of `x`.
#pragma once

#include "core/schema.h"

namespace fastgen {

// out = x / sqrt(mean(x^2) + epsilon) * weight
struct RmsNorm : OpBase {
  static constexpr const char* kName = "rms_norm";
  Tensor x, weight, out;
  float epsilon = 1e-6f;

  void describe(Fields& f) {
    f.in("x", x, "N,D", kFloatT);
    f.in("weight", weight, "D", kFloatT);
    f.scalar("epsilon", epsilon);
    f.out("out", out, "N,D", kFloatT);
  }
};

// out = (x - mean(x)) / sqrt(variance(x) + epsilon) * weight + bias
struct LayerNorm : OpBase {
  static constexpr const char* kName = "layer_norm";
  Tensor x, weight, bias, out;
  float epsilon = 1e-5f;

  void describe(Fields& f) {
    f.in("x", x, "N,D", kFloatT);
    f.in("weight", weight, "D", kFloatT);
    f.in("bias", bias, "D", kFloatT);
    f.scalar("epsilon", epsilon);
    f.out("out", out, "N,D", kFloatT);
  }
};

}  // namespace fastgen

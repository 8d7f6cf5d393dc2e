#pragma once

#include "core/schema.h"

namespace fastgen {

// out[n] = row ids[n] of a packed weight, plus residual[n]. An id outside the packed rows reads as
// zeros. Reading the packed form lets a tied output layer share the memory.
struct Embedding : OpBase {
  static constexpr const char* kName = "embedding";
  View<const int64_t> ids;
  Tensor weight;
  View<const float> residual;
  View<float> out;

  void describe(Fields& f) {
    f.in("ids", ids, "N");
    f.in("weight", weight, "P,K,32", kFloatU);
    f.in("residual", residual, "N,K").optional();
    f.out("out", out, "N,K");
  }
};

}  // namespace fastgen

#pragma once

#include "core/schema.h"

namespace fastgen {

// A copy of `logits` in which each token in the row's `pre_ids` has the repetition penalty applied
// once, in float32. Ids outside [0, V) are skipped. Penalties are not validated.
struct GetTokenPenalty : OpBase {
  static constexpr const char* kName = "get_token_penalty";
  View<const int64_t> pre_ids;
  Tensor logits, penalty_scores, out;

  void describe(Fields& f) {
    f.in("pre_ids", pre_ids, "B+,H");
    f.in("logits", logits, "B,V", kFloatT);
    f.in("penalty_scores", penalty_scores, "B+", kFloatT);
    f.out("out", out, "B,V", kFloatT);
  }
};

}  // namespace fastgen

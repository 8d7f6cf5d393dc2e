#pragma once

#include "core/schema.h"
#include "rules/multi_scores.h"
#include "rules/slots.h"

namespace fastgen {

// Changes `logits` in place. In float32, rounded once at the end:
//
//   1. Below the minimum length, the end ids get end_floor().
//   2. rules::penalize_token, over history_of(row) and prompt_of(row).
//   3. Division by the temperature.
//   4. The ids of banned_in(row) get ban_value().
//
// Ids outside [0, V) are skipped. `prompt_ids` makes it the GPU signature.
struct GetTokenPenaltyMultiScores : OpBase {
  static constexpr const char* kName = "get_token_penalty_multi_scores";
  View<const int64_t> pre_ids, prompt_ids, prompt_len, bad_tokens, bad_tokens_len;
  View<const int64_t> cur_len, min_len, eos_token_id;
  Tensor logits, penalty_scores, frequency_scores, presence_scores;
  View<const float> temperatures;

  void describe(Fields& f) {
    f.in("pre_ids", pre_ids, "B+,*");
    f.in("prompt_ids", prompt_ids, "B+,*").optional();
    f.in("prompt_len", prompt_len, "B+").optional();
    f.inout("logits", logits, "B,V", kFloatT);
    f.in("penalty_scores", penalty_scores, "B+", kFloatT);
    f.in("frequency_scores", frequency_scores, "B+", kFloatT);
    f.in("presence_scores", presence_scores, "B+", kFloatT);
    f.in("temperatures", temperatures, "B+");
    f.in("bad_tokens", bad_tokens, "*,*");
    f.in("bad_tokens_len", bad_tokens_len, "B+").optional();
    f.in("cur_len", cur_len, "B+");
    f.in("min_len", min_len, "B+");
    f.in("eos_token_id", eos_token_id, "*");
  }

  void check() const {
    if (prompt_ids.present() != prompt_len.present()) {
      fail(kName, "prompt_ids and prompt_len must be given together, got one of them");
    }
    if (gpu_signature() && bad_tokens.dim(0) != 1 && bad_tokens.dim(0) < logits.dim(0)) {
      fail(kName, "bad_tokens must have 1 row or at least B=%lld, got %lld",
           rules::Int64{logits.dim(0)}, rules::Int64{bad_tokens.dim(0)});
    }
  }

  struct Ids {
    const int64_t* ids;
    int64_t count;
  };

  FASTGEN_INLINE bool gpu_signature() const { return prompt_ids.present(); }
  FASTGEN_INLINE float end_floor() const {
    return rules::end_token_floor(gpu_signature(), logits.dtype == DType::kFloat16);
  }
  FASTGEN_INLINE float ban_value() const {
    return rules::ban_value(gpu_signature(), logits.dtype == DType::kFloat16);
  }

  FASTGEN_INLINE Ids floored_in(int64_t row) const {
    const bool applies = rules::below_min_length(cur_len[row], min_len[row]);
    return {eos_token_id.row(0), applies ? eos_token_id.size() : 0};
  }
  FASTGEN_INLINE Ids history_of(int64_t row) const {
    return {pre_ids.row(row), cur_len[row] < 0 ? 0 : pre_ids.dim(1)};
  }
  FASTGEN_INLINE Ids prompt_of(int64_t row) const {
    if (!gpu_signature() || cur_len[row] < 0) return {nullptr, 0};
    return {prompt_ids.row(row), rules::clamp_length(prompt_len[row], prompt_ids.dim(1))};
  }
  FASTGEN_INLINE Ids banned_in(int64_t row) const {
    if (!gpu_signature()) return {bad_tokens.row(0), bad_tokens.size()};
    const int64_t width = bad_tokens.dim(1);
    return {bad_tokens.row(bad_tokens.dim(0) == 1 ? 0 : row),
            bad_tokens_len.present() ? rules::clamp_length(bad_tokens_len[row], width) : width};
  }
};

}  // namespace fastgen

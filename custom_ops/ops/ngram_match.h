#pragma once

#include "core/schema.h"

namespace fastgen {

// Drafts each decoding row's next tokens from an earlier occurrence of its latest ones, within a
// budget for the batch. Its tensors are on the host, so only the CPU has a kernel.
struct NgramMatch : OpBase {
  static constexpr const char* kName = "ngram_match";
  static constexpr int64_t kBudget = 128;
  View<const int64_t> input_ids, input_ids_len, pre_ids, step_idx, max_dec_len;
  View<const int32_t> draft_token_num, seq_lens_encoder, seq_lens_decoder;
  View<int64_t> draft_tokens;
  View<int32_t> seq_lens_this_time;
  int64_t max_ngram_size = 0, max_draft_tokens = 0;  // the second has no effect

  void describe(Fields& f) {
    f.in("input_ids", input_ids, "B+,*");
    f.in("input_ids_len", input_ids_len, "B+");
    f.in("pre_ids", pre_ids, "B+,*");
    f.in("step_idx", step_idx, "B+");
    f.in("draft_token_num", draft_token_num, "B+");
    f.inout("draft_tokens", draft_tokens, "B+,*");
    f.inout("seq_lens_this_time", seq_lens_this_time, "B");
    f.in("seq_lens_encoder", seq_lens_encoder, "B+");
    f.in("seq_lens_decoder", seq_lens_decoder, "B+");
    f.in("max_dec_len", max_dec_len, "B+");
    f.scalar("max_ngram_size", max_ngram_size);
    f.scalar("max_draft_tokens", max_draft_tokens);
  }
};

}  // namespace fastgen

#pragma once

#include "core/schema.h"
#include "ops/token_lists.h"
#include "rules/slots.h"

namespace fastgen {

// Decides which rows have finished, and what each reports. `pre_ids` and the three tensors after it
// make it the GPU signature, which has stop sequences and reports every end as end_ids[0].
struct SetStopValueMultiEnds : OpBase {
  static constexpr const char* kName = "set_stop_value_multi_ends";
  View<int64_t> topk_ids, next_tokens;
  View<Bool> stop_flags;
  View<const int32_t> seq_lens, stop_seqs_len;
  View<const int64_t> end_ids, pre_ids, step_idx, stop_seqs;
  bool beam_search = false;

  void describe(Fields& f) {
    f.inout("topk_ids", topk_ids, "B");
    f.inout("stop_flags", stop_flags, "B+");
    f.in("seq_lens", seq_lens, "B+");
    f.in("end_ids", end_ids, "*");
    f.inout("next_tokens", next_tokens, "B+");
    f.in("pre_ids", pre_ids, "B+,*").optional();
    f.in("step_idx", step_idx, "B+").optional();
    f.in("stop_seqs", stop_seqs, "B+,S,*").optional();
    f.in("stop_seqs_len", stop_seqs_len, "B+,S").optional();
    f.scalar("beam_search", beam_search);
  }

  void check() const {
    if (end_ids.size() == 0) fail(kName, "end_ids must hold at least one id, got none");
    const int given =
        pre_ids.present() + step_idx.present() + stop_seqs.present() + stop_seqs_len.present();
    if (given % 4) {
      fail(kName, "pre_ids, step_idx, stop_seqs and stop_seqs_len go together, got %d of them",
           given);
    }
  }

  FASTGEN_INLINE int64_t rows() const { return topk_ids.dim(0); }
  FASTGEN_INLINE bool gpu_signature() const { return pre_ids.present(); }

  FASTGEN_INLINE void update_row(int64_t row) const {
    const bool stopped = stop_flags[row], idle = stopped && seq_lens[row] == 0;
    const int64_t token = idle ? -1 : stopped ? end_ids[0] : topk_ids[row];
    topk_ids[row] = token;
    if (!idle) next_tokens[row] = token;
    const bool ends = (!beam_search && contains(end_ids.row(0), end_ids.size(), token)) ||
                      (gpu_signature() && !idle && ends_with_stop_sequence(row));
    if (!ends) return;
    stop_flags[row] = true;
    if (gpu_signature()) topk_ids[row] = next_tokens[row] = end_ids[0];
  }

 private:
  FASTGEN_INLINE bool ends_with_stop_sequence(int64_t row) const {
    const int64_t step = step_idx[row], width = stop_seqs.dim(2);
    for (int64_t index = 0; index < stop_seqs.dim(1); ++index) {
      const int64_t length = stop_seqs_len.row(row)[index];
      if (!rules::stop_window_exists(length, step, width, pre_ids.dim(1))) continue;
      const int64_t* const stop = stop_seqs.row(row) + index * width;
      const int64_t* const window = pre_ids.row(row) + (step - length);
      int64_t same = 0;
      while (same < length && window[same] == stop[same]) ++same;
      if (same == length) return true;
    }
    return false;
  }
};

}  // namespace fastgen

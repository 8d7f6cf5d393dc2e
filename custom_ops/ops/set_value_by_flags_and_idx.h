#pragma once

#include "core/schema.h"
#include "rules/slots.h"

namespace fastgen {

// Records the last token fed to the model in column step_idx of each running row's history.
struct SetValueByFlagsAndIdx : OpBase {
  static constexpr const char* kName = "set_value_by_flags_and_idx";
  View<int64_t> pre_ids_all;
  View<const int64_t> input_ids, step_idx;
  View<const int32_t> seq_lens_this_time, seq_lens_encoder, seq_lens_decoder;
  View<const Bool> stop_flags;

  void describe(Fields& f) {
    f.inout("pre_ids_all", pre_ids_all, "B+,*");
    f.in("input_ids", input_ids, "B+,*");
    f.in("seq_lens_this_time", seq_lens_this_time, "B");
    f.in("seq_lens_encoder", seq_lens_encoder, "B+");
    f.in("seq_lens_decoder", seq_lens_decoder, "B+");
    f.in("step_idx", step_idx, "B+");
    f.in("stop_flags", stop_flags, "B+");
  }

  FASTGEN_INLINE int64_t rows() const { return seq_lens_this_time.dim(0); }

  FASTGEN_INLINE void update_row(int64_t row) const {
    const int64_t step = step_idx[row];
    const int64_t column =
        rules::fed_column(stop_flags[row], seq_lens_encoder[row], seq_lens_decoder[row], step,
                          pre_ids_all.dim(1), input_ids.dim(1));
    if (column >= 0) pre_ids_all.row(row)[step] = input_ids.row(row)[column];
  }
};

}  // namespace fastgen

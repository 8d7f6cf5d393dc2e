// The ops that advance the slots after a step. Rows are independent of each other.
#pragma once

#include "core/schema.h"
#include "rules/slots.h"

namespace fastgen {

inline void check_block_size(const char* op, rules::Int64 block_size) {
  if (block_size < 1) fail(op, "block_size must be positive, got %lld", block_size);
}

// What update_inputs and update_inputs_v1 share. A kernel calls update_row() for each row, counts
// those for which it returns true, and gives the host's not_need_stop keeps_running(count).
template <class StopFlag>
struct InputUpdate : OpBase {
  View<StopFlag> stop_flags;
  View<Bool> not_need_stop;
  View<int32_t> seq_lens_this_time, seq_lens_encoder, seq_lens_decoder;
  View<int64_t> input_ids;
  View<const int64_t> stop_nums, next_tokens;

  FASTGEN_INLINE int64_t rows() const { return seq_lens_this_time.dim(0); }
  FASTGEN_INLINE bool keeps_running(int64_t done) const {
    const int64_t slots = stop_flags.dim(0);
    return rules::keeps_running(done, rows(), slots, stop_nums.present() ? stop_nums[0] : slots);
  }

 protected:
  void describe_lengths(Fields& f) {
    f.inout("not_need_stop", not_need_stop, "1").host();
    f.inout("seq_lens_this_time", seq_lens_this_time, "B");
    f.inout("seq_lens_encoder", seq_lens_encoder, "B+");
    f.inout("seq_lens_decoder", seq_lens_decoder, "B+");
  }

  void check_input_ids(const char* op) const {
    if (input_ids.dim(1) == 0) fail(op, "input_ids must have at least one column, got none");
  }
};

struct UpdateInputs : InputUpdate<const Bool> {
  static constexpr const char* kName = "update_inputs";
  View<const Bool> is_block_step;

  void describe(Fields& f) {
    f.in("stop_flags", stop_flags, "B+");
    describe_lengths(f);
    f.inout("input_ids", input_ids, "B+,*");
    f.in("stop_nums", stop_nums, "1").optional();
    f.in("next_tokens", next_tokens, "B+");
    f.in("is_block_step", is_block_step, "B+");
  }

  void check() const { check_input_ids(kName); }

  // Returns whether the row is done.
  FASTGEN_INLINE bool update_row(int64_t row) const {
    const bool stopped = stop_flags[row];
    seq_lens_decoder[row] =
        rules::advanced_decoder_length(stopped, seq_lens_encoder[row], seq_lens_decoder[row]);
    seq_lens_this_time[row] = !stopped;
    seq_lens_encoder[row] = 0;
    input_ids.row(row)[0] = next_tokens[row];
    return stopped && !is_block_step[row];
  }
};

// For a host-side scheduler: it parks a row that has run out of blocks.
struct UpdateInputsV1 : InputUpdate<Bool> {
  static constexpr const char* kName = "update_inputs_v1";
  View<int32_t> step_seq_lens_decoder;
  View<const int64_t> prompt_lens;
  View<int64_t> topk_ids;
  View<const int32_t> block_tables;
  View<Bool> is_block_step;
  int64_t block_size = 0;

  void describe(Fields& f) {
    f.inout("stop_flags", stop_flags, "B+");
    describe_lengths(f);
    f.inout("step_seq_lens_decoder", step_seq_lens_decoder, "B+");
    f.in("prompt_lens", prompt_lens, "B+");
    f.inout("topk_ids", topk_ids, "B+");
    f.inout("input_ids", input_ids, "B+,*");
    f.in("block_tables", block_tables, "B+,*");
    f.in("stop_nums", stop_nums, "1");
    f.in("next_tokens", next_tokens, "B+");
    f.inout("is_block_step", is_block_step, "B+");
    f.scalar("block_size", block_size);
  }

  void check() const {
    check_input_ids(kName);
    check_block_size(kName, block_size);
  }

  // Returns whether the row is done.
  FASTGEN_INLINE bool update_row(int64_t row) const {
    const int64_t length = int64_t{seq_lens_decoder[row]} + seq_lens_this_time[row];
    seq_lens_this_time[row] = seq_lens_encoder[row] = seq_lens_decoder[row] = 0;
    if (stop_flags[row]) return true;
    if (length < prompt_lens[row]) {
      topk_ids[row] = -1;
      stop_flags[row] = true;
      return true;
    }
    input_ids.row(row)[0] = next_tokens[row];
    const int64_t column = rules::table_column(length, block_size, block_tables.dim(1));
    if (column < 0 || block_tables.row(row)[column] == -1) {
      step_seq_lens_decoder[row] = static_cast<int32_t>(length);
      stop_flags[row] = is_block_step[row] = true;
      return true;
    }
    seq_lens_this_time[row] = 1;
    seq_lens_decoder[row] = static_cast<int32_t>(length);
    return false;
  }
};

// Wakes the rows that update_inputs_v1 parked, once they have their block.
struct RecoverDecodeTask : OpBase {
  static constexpr const char* kName = "recover_decode_task";
  View<Bool> stop_flags, is_block_step;
  View<int32_t> seq_lens_this_time, seq_lens_encoder, seq_lens_decoder;
  View<const int32_t> step_seq_lens_decoder, block_tables;
  int64_t block_size = 0;

  void describe(Fields& f) {
    f.inout("stop_flags", stop_flags, "B+");
    f.inout("seq_lens_this_time", seq_lens_this_time, "B");
    f.inout("seq_lens_encoder", seq_lens_encoder, "B+");
    f.inout("seq_lens_decoder", seq_lens_decoder, "B+");
    f.in("step_seq_lens_decoder", step_seq_lens_decoder, "B+");
    f.in("block_tables", block_tables, "B+,*");
    f.inout("is_block_step", is_block_step, "B+");
    f.scalar("block_size", block_size);
  }

  void check() const { check_block_size(kName, block_size); }

  FASTGEN_INLINE int64_t rows() const { return seq_lens_this_time.dim(0); }

  FASTGEN_INLINE void update_row(int64_t row) const {
    if (!is_block_step[row]) return;
    const int32_t length = step_seq_lens_decoder[row];
    const int64_t column = rules::table_column(length, block_size, block_tables.dim(1));
    if (column < 0 || block_tables.row(row)[column] == -1) return;
    stop_flags[row] = is_block_step[row] = false;
    seq_lens_this_time[row] = 1;
    seq_lens_encoder[row] = 0;
    seq_lens_decoder[row] = length;
  }
};

}  // namespace fastgen

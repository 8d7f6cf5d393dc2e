#pragma once

#include "core/schema.h"
#include "ops/update_inputs.h"
#include "rules/block_pool.h"

namespace fastgen {

// Frees, grants and reclaims the cache blocks of generated tokens; docs/fastdeploy-ops.md gives the
// five phases. plan() goes through them without writing. If it finds a fault the host calls
// refuse(); otherwise apply() cannot fail. Both are for one thread.
struct StepPaddle : OpBase {
  static constexpr const char* kName = "step_paddle";
  View<Bool> stop_flags, is_block_step;
  View<int32_t> seq_lens_this_time, seq_lens_encoder, seq_lens_decoder, block_tables;
  View<int32_t> encoder_block_lens, step_block_list, step_lens, recover_block_list, recover_lens;
  View<int32_t> need_block_list, need_block_len, used_list_len, free_list, free_list_len;
  View<const int32_t> ori_seq_lens_encoder;
  View<int64_t> input_ids, first_token_ids;
  View<const int64_t> pre_ids, step_idx, next_tokens;
  int64_t block_size = 0, encoder_decoder_block_num = 0;  // the second has no effect

  void describe(Fields& f) {
    f.inout("stop_flags", stop_flags, "B+");
    f.inout("seq_lens_this_time", seq_lens_this_time, "B");
    f.in("ori_seq_lens_encoder", ori_seq_lens_encoder, "B+");
    f.inout("seq_lens_encoder", seq_lens_encoder, "B+");
    f.inout("seq_lens_decoder", seq_lens_decoder, "B+");
    f.inout("block_tables", block_tables, "B+,*");
    f.inout("encoder_block_lens", encoder_block_lens, "B+");
    f.inout("is_block_step", is_block_step, "B+");
    f.inout("step_block_list", step_block_list, "B+");
    f.inout("step_lens", step_lens, "1");
    f.inout("recover_block_list", recover_block_list, "B+");
    f.inout("recover_lens", recover_lens, "1");
    f.inout("need_block_list", need_block_list, "B+");
    f.inout("need_block_len", need_block_len, "1");
    f.inout("used_list_len", used_list_len, "B+");
    f.inout("free_list", free_list, "*");
    f.inout("free_list_len", free_list_len, "1");
    f.inout("input_ids", input_ids, "B+,*");
    f.in("pre_ids", pre_ids, "B+,*");
    f.in("step_idx", step_idx, "B+");
    f.in("next_tokens", next_tokens, "B+");
    f.inout("first_token_ids", first_token_ids, "B+");
    f.scalar("block_size", block_size);
    f.scalar("encoder_decoder_block_num", encoder_decoder_block_num);
  }

  void check() const { check_block_size(kName, block_size); }

  struct Plan {
    rules::PoolFault fault;
    int64_t row;  // of the fault; -1 if it is not one row's
    int64_t parks, restarts;
  };

  [[noreturn]] static void refuse(rules::PoolFault fault, rules::Int64 row) {
    static constexpr const char* kReasons[] = {
        "",
        "free_list_len must be from 0 to the length of free_list",
        "step_lens must be from 0 to B, with room for the rows to be parked",
        "seq_lens_decoder is outside block_tables",
        "encoder_block_lens and used_list_len reach outside block_tables",
        "free_list has no room for the blocks released",
        "more rows need a block than the pool has, even with every holder parked",
        "step_block_list must list parked, stopped rows, each once",
        "ori_seq_lens_encoder and step_idx describe a text that input_ids or pre_ids cannot hold"};
    if (row < 0) fail(kName, "%s", kReasons[fault]);
    fail(kName, "%s, in row %lld", kReasons[fault], row);
  }

  FASTGEN_INLINE int64_t rows() const { return seq_lens_this_time.dim(0); }

  FASTGEN_INLINE Plan plan() const {
    int64_t free = free_list_len[0], needy = 0, grants = 0, parks = 0;
    if (free < 0 || free > free_list.dim(0)) return refusal(rules::kBadFreeHeight);
    if (step_lens[0] < 0 || step_lens[0] > rows()) return refusal(rules::kBadParkedHeight);
    for (int64_t row = 0; row < rows(); ++row) {
      if (is_finished(row)) {
        if (used_list_len[row] <= 0) continue;
        if (!fits(row, used_list_len[row])) return refusal(rules::kBlocksPastTable, row);
        free += used_list_len[row];
      } else if (seq_lens_this_time[row] != 0) {
        if (next_column(row) < 0) return refusal(rules::kPositionPastTable, row);
        needy += is_needy(row);
        grants += is_needy(row) && !stop_flags[row];
      }
    }
    rules::UInt64 key = kAboveAllKeys;
    for (; needy > free; ++parks) {
      key = largest_key_below(key);
      if (key == 0) return refusal(rules::kPoolExhausted);
      const int64_t row = rules::row_of_parking_key(key);
      if (!fits(row, used_list_len[row])) return refusal(rules::kBlocksPastTable, row);
      free += used_list_len[row];
      needy -= is_needy(row);
      grants -= is_needy(row);
    }
    if (free > free_list.dim(0)) return refusal(rules::kFreeListOverflow);
    if (step_lens[0] + parks > rows()) return refusal(rules::kBadParkedHeight);
    return plan_restarts(free - grants, parks, key);
  }

  FASTGEN_INLINE void apply(const Plan& plan) const {
    for (int64_t row = 0; row < rows(); ++row) {
      need_block_list[row] = -1;
      if (is_finished(row)) collect(row);
    }
    for (int64_t count = 0; count < plan.parks; ++count) {
      park(rules::row_of_parking_key(largest_key_below(kAboveAllKeys)));
    }
    for (int64_t row = 0; row < rows(); ++row) {
      if (stop_flags[row] || !is_needy(row)) continue;
      block_tables.row(row)[next_column(row)] = pop_block();
      used_list_len[row] = static_cast<int32_t>(int64_t{used_list_len[row]} + 1);
    }
    for (int64_t count = 0; count < plan.restarts; ++count) {
      int32_t& top = step_block_list[--step_lens[0]];
      restart(recover_block_list[count] = top);
      top = -1;
    }
    recover_lens[0] = need_block_len[0] = 0;
  }

 private:
  static constexpr rules::UInt64 kAboveAllKeys = ~0ULL;

  FASTGEN_INLINE static Plan refusal(rules::PoolFault fault, int64_t row = -1) {
    return {fault, row, 0, 0};
  }

  FASTGEN_INLINE int64_t most() const { return rules::most_blocks(pre_ids.dim(1), block_size); }
  FASTGEN_INLINE bool is_finished(int64_t row) const {
    return stop_flags[row] && !is_block_step[row];
  }
  FASTGEN_INLINE int64_t next_column(int64_t row) const {
    return rules::table_column(seq_lens_decoder[row], block_size, block_tables.dim(1));
  }
  FASTGEN_INLINE bool is_needy(int64_t row) const {
    if (seq_lens_this_time[row] == 0) return false;
    const int64_t column = next_column(row);
    return column >= 0 && block_tables.row(row)[column] == -1;
  }
  FASTGEN_INLINE bool fits(int64_t row, int64_t pool_blocks) const {
    return rules::blocks_fit(encoder_block_lens[row], pool_blocks, block_tables.dim(1));
  }
  FASTGEN_INLINE int64_t wanted_by(int64_t row) const {
    return rules::blocks_to_restart(used_list_len[row], encoder_block_lens[row], most());
  }

  // The nearest parking key on one side of `key`; `none` if there is none.
  FASTGEN_INLINE rules::UInt64 key_towards(rules::UInt64 key, rules::UInt64 none) const {
    const int64_t most_blocks = most();
    rules::UInt64 nearest = none;
    for (int64_t row = 0; row < rows(); ++row) {
      const rules::UInt64 other = rules::parking_key(stop_flags[row], is_block_step[row],
                                                     used_list_len[row], most_blocks, row);
      if (other < key ? other > nearest : other > key && other < nearest) nearest = other;
    }
    return nearest;
  }
  FASTGEN_INLINE rules::UInt64 largest_key_below(rules::UInt64 key) const {
    return key_towards(key, 0);
  }

  FASTGEN_INLINE bool is_stacked_properly(int64_t index) const {
    const int64_t row = step_block_list[index];
    for (int64_t above = index + 1; above < step_lens[0]; ++above) {
      if (step_block_list[above] == row) return false;
    }
    return row >= 0 && row < rows() && is_block_step[row] && stop_flags[row];
  }

  // The stack will hold the rows about to be parked, with that of `key` on top.
  FASTGEN_INLINE Plan plan_restarts(int64_t free, int64_t parks, rules::UInt64 key) const {
    int64_t restarts = 0;
    for (int64_t index = step_lens[0] + parks - 1; index >= 0; --index, ++restarts) {
      const bool is_new = index >= step_lens[0];
      if (!is_new && !is_stacked_properly(index)) return refusal(rules::kBadParkedRow);
      const int64_t row = is_new ? rules::row_of_parking_key(key) : step_block_list[index];
      if (wanted_by(row) > free) break;
      if (!fits(row, wanted_by(row))) return refusal(rules::kBlocksPastTable, row);
      if (!rules::restart_fits(ori_seq_lens_encoder[row], step_idx[row], input_ids.dim(1),
                               pre_ids.dim(1))) {
        return refusal(rules::kRestartTooLong, row);
      }
      free -= wanted_by(row);
      if (is_new) key = key_towards(key, kAboveAllKeys);
    }
    return {rules::kNoPoolFault, -1, parks, restarts};
  }

  FASTGEN_INLINE int32_t pop_block() const { return free_list[--free_list_len[0]]; }

  FASTGEN_INLINE void release(int64_t row) const {
    int32_t* const blocks = block_tables.row(row) + encoder_block_lens[row];
    for (int64_t index = 0; index < used_list_len[row]; ++index) {
      free_list[free_list_len[0]++] = blocks[index];
      blocks[index] = -1;
    }
  }

  FASTGEN_INLINE void collect(int64_t row) const {
    first_token_ids[row] = -1;
    if (used_list_len[row] <= 0) return;
    release(row);
    used_list_len[row] = encoder_block_lens[row] = 0;
  }

  FASTGEN_INLINE void park(int64_t row) const {
    release(row);
    step_block_list[step_lens[0]++] = static_cast<int32_t>(row);
    stop_flags[row] = is_block_step[row] = true;
    seq_lens_this_time[row] = seq_lens_decoder[row] = 0;
  }

  FASTGEN_INLINE void restart(int64_t row) const {
    const int64_t wanted = wanted_by(row), prompt = ori_seq_lens_encoder[row], step = step_idx[row];
    int32_t* const blocks = block_tables.row(row) + encoder_block_lens[row];
    for (int64_t index = 0; index < wanted; ++index) blocks[index] = pop_block();
    used_list_len[row] = static_cast<int32_t>(wanted);
    seq_lens_this_time[row] = seq_lens_encoder[row] = static_cast<int32_t>(prompt + step);
    stop_flags[row] = is_block_step[row] = false;
    int64_t* const text = input_ids.row(row);
    text[prompt + step - 1] = next_tokens[row];
    text[0] = first_token_ids[row];
    for (int64_t index = 1; index < step; ++index)
      text[prompt + index - 1] = pre_ids.row(row)[index];
  }
};

}  // namespace fastgen

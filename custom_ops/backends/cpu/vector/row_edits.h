// The sampler's first two steps: bias and bans, then penalties.
#pragma once

#include "backends/cpu/vector/row_logits.h"
#include "ops/sample.h"
#include "ops/token_lists.h"
#include "rules/penalty.h"

namespace fastgen::cpu::FASTGEN_ISA {

inline void ban(RowLogits& logits, int64_t id) {
  if (rules::in_vocabulary(id, logits.vocab())) logits.edit(id) = -rules::infinity();
}

inline void ban_all(RowLogits& logits, const int64_t* ids, int64_t count) {
  for (int64_t index = 0; index < count; ++index) ban(logits, ids[index]);
}

inline void apply_mask(RowLogits& logits, const int32_t* words, int64_t word_count) {
  const auto word = [&](int64_t index) { return index < word_count ? uint32_t(words[index]) : 0; };
  const U32 lane_bits = (U32{} + 1) << U32(lane_numbers());
  for (int64_t block = 0; block < logits.blocks(); ++block) {
    const uint64_t allowed = word(2 * block) | uint64_t{word(2 * block + 1)} << 32;
    if (allowed == ~uint64_t{0}) continue;
    float* const values = logits.edit_block(block);
    for (int offset = 0; offset < RowLogits::kBlock; offset += kLanes) {
      const I32 keep = (lane_bits & uint32_t(allowed >> offset)) != 0;
      store(values + offset, keep ? load(values + offset) : splat(-rules::infinity()));
    }
  }
}

// `seen` has an uninitialised entry per token; only those of the history are touched.
inline void apply_penalties(RowLogits& logits, const rules::SamplerSettings& s,
                            const int64_t* history, int64_t length, int32_t* seen) {
  const auto each_token = [&](int64_t begin, auto&& visit) {
    for (int64_t index = begin; index < length; ++index) {
      if (rules::in_vocabulary(history[index], logits.vocab())) visit(history[index]);
    }
  };
  const int64_t start = rules::penalty_start(s, length);
  each_token(start, [&](int64_t id) { seen[id] = 0; });
  each_token(larger(start, s.prompt_len), [&](int64_t id) { ++seen[id]; });
  each_token(start, [&](int64_t id) {
    if (seen[id] < 0) return;
    float& logit = logits.edit(id);
    logit = rules::penalize_repetition(logit, s.repetition_penalty);
    if (seen[id] > 0) {
      logit = rules::penalize_count(logit, seen[id], s.frequency_penalty, s.presence_penalty);
    }
    seen[id] = -1;
  });
}

inline void apply_edits(RowLogits& logits, const LogitsProcessing& op, int64_t row, int64_t slot,
                        const rules::SamplerSettings& s, int32_t* seen) {
  for (int64_t index = 0; index < op.bias_ids.dim(1); ++index) {
    const int64_t id = op.bias_ids.row(slot)[index];
    if (!rules::in_vocabulary(id, logits.vocab())) continue;
    float& logit = logits.edit(id);
    logit = rules::add_bias(logit, op.bias_values.row(slot)[index]);
  }
  ban_all(logits, op.banned_ids.row(slot), op.banned_ids.dim(1));
  if (s.position < s.min_tokens) ban_all(logits, op.end_ids.row(slot), op.end_ids.dim(1));
  if (op.allowed_mask.present()) {
    apply_mask(logits, op.allowed_mask.row(row), op.allowed_mask.dim(1));
  }

  const int64_t* const history = op.history.row(slot);
  const int64_t length = length_without_trailing_padding(history, s.history_len);
  const int64_t width = op.banned_sequences.dim(2);
  for (int64_t index = 0; index < op.banned_sequences.dim(1); ++index) {
    const int64_t* const banned = op.banned_sequences.row(slot) + index * width;
    const int64_t last = length_before_padding(banned, width) - 1;
    if (last >= 0 && ends_with(history, length, banned, last)) ban(logits, banned[last]);
  }
  if (const int64_t prefix = s.no_repeat_ngram_size - 1; prefix >= 0) {
    for (int64_t next = prefix; next < length; ++next) {
      if (ends_with(history, length, history + next - prefix, prefix)) ban(logits, history[next]);
    }
  }
  if (rules::has_penalty(s)) apply_penalties(logits, s, history, length, seen);
}

}  // namespace fastgen::cpu::FASTGEN_ISA

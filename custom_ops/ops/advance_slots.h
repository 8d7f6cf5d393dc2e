#pragma once

#include "core/schema.h"
#include "ops/token_lists.h"
#include "rules/finish.h"

namespace fastgen {

// The fused step update: appends each row's token to its slot, advances the slot's lengths, decides
// whether it has finished, and stages its next input.
//
// Row b belongs to slot slots[b], or to slot b without `slots`. Neighbouring rows of one slot are a
// speculative run: the draft tokens lie in `history` from history_len on, and a row counts only if
// every earlier row of the run drew its draft token and left the slot running. A slot must not have
// two separate runs. For each row that counts, in order:
//
//   1. If the slot is out of range, or its `finish` is not kRunning, nothing changes.
//   2. If the token is negative, history_len is outside [0, H) or output_len is outside
//      [0, history_len], `finish` becomes kError and nothing else changes.
//   3. The token goes to history[history_len] and to next_ids; both lengths grow by 1.
//   4. `finish` becomes the first that holds of
//        kEndId:        output_len > min_tokens, and the token is in the slot's end_ids;
//        kStopSequence: output_len > min_tokens, and the output ends with one of its
//                       stop_sequences, each of which ends before its first negative id;
//        kLength:       output_len >= max_tokens, or history_len == H.
//
// `report` is all that a host needs to read back, per row: the token appended or -1; the slot's
// `finish` after the row (kRunning for a row that does not count, kError for a slot out of range);
// the row's `status`; and the bits of its float32 `logprobs`, unsigned. The last two are 0 if not
// given.
struct AdvanceSlots : OpBase {
  static constexpr const char* kName = "advance_slots";
  View<const int64_t> tokens, slots, end_ids, stop_sequences;
  View<int64_t> history, history_len, output_len, next_ids, report;
  View<int32_t> finish;
  PerRow<int64_t> max_tokens{INT64_MAX}, min_tokens;
  View<const int32_t> status;
  View<const float> logprobs;

  void describe(Fields& f) {
    f.in("tokens", tokens, "B");
    f.inout("history", history, "S,H");
    f.inout("history_len", history_len, "S");
    f.inout("output_len", output_len, "S");
    f.inout("finish", finish, "S");
    f.in("slots", slots, "B").optional();
    f.inout("next_ids", next_ids, "S").optional();
    f.per_row("max_tokens", max_tokens, "S");
    f.per_row("min_tokens", min_tokens, "S");
    f.in("end_ids", end_ids, "S,*").optional();
    f.in("stop_sequences", stop_sequences, "S,*,*").optional();
    f.in("status", status, "B").optional();
    f.in("logprobs", logprobs, "B").optional();
    f.out("report", report, "B,4");
  }

  void derive(Dims& dims) const {
    if (!slots.present()) dims["S"] = dims["B"];
  }

  FASTGEN_INLINE int64_t slot_of(int64_t row) const { return slots.present() ? slots[row] : row; }

  // Advances the run that starts at `first`, if one does. Runs are independent of each other.
  FASTGEN_INLINE void advance_run(int64_t first) const {
    const int64_t slot = slot_of(first);
    if (first > 0 && slot_of(first - 1) == slot) return;
    const bool exists = slot >= 0 && slot < history.dim(0);
    bool counts = true;
    for (int64_t row = first; row < tokens.dim(0) && slot_of(row) == slot; ++row) {
      int64_t* const entry = report.row(row);
      entry[0] = -1;
      entry[1] = exists ? rules::kRunning : rules::kError;
      entry[2] = status.present() ? status[row] : 0;
      entry[3] = logprobs.present() ? rules::bit_cast<uint32_t>(logprobs[row]) : 0;
      if (!exists || !counts) continue;
      counts = finish[slot] == rules::kRunning && append(slot, tokens[row], entry[0]);
      entry[1] = finish[slot];
    }
  }

 private:
  // Returns whether the next row of the run counts.
  FASTGEN_INLINE bool append(int64_t slot, int64_t token, int64_t& appended) const {
    const int64_t length = history_len[slot], produced = output_len[slot];
    if (!rules::can_append(token, length, produced, history.dim(1))) {
      finish[slot] = rules::kError;
      return false;
    }
    int64_t* const text = history.row(slot);
    const bool was_drafted = text[length] == token;
    text[length] = appended = token;
    if (next_ids.present()) next_ids[slot] = token;
    history_len[slot] = length + 1;
    output_len[slot] = produced + 1;

    bool stops = false;
    for (int64_t index = 0; index < stop_sequences.dim(1) && !stops; ++index) {
      const int64_t* const stop = stop_sequences.row(slot) + index * stop_sequences.dim(2);
      const int64_t count = length_before_padding(stop, stop_sequences.dim(2));
      stops = count > 0 && ends_with(text + length - produced, produced + 1, stop, count);
    }
    finish[slot] = rules::finish_after(contains(end_ids.row(slot), end_ids.dim(1), token), stops,
                                       length + 1 == history.dim(1), produced + 1, min_tokens[slot],
                                       max_tokens[slot]);
    return was_drafted && finish[slot] == rules::kRunning;
  }
};

}  // namespace fastgen

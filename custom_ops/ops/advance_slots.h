#pragma once

#include "core/schema.h"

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
// the row's `status`; and the bits of its float32 `logprobs`. The last two are 0 if not given.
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
};

}  // namespace fastgen

#pragma once

#include "rules/arithmetic.h"

namespace fastgen {
namespace rules {

enum Finish { kRunning = 0, kEndId = 1, kStopSequence = 2, kLength = 3, kError = 4 };

FASTGEN_INLINE bool can_append(Int64 token, Int64 history_len, Int64 output_len, Int64 width) {
  return token >= 0 && output_len >= 0 && output_len <= history_len && history_len < width;
}

// `output_len` counts the token just appended.
FASTGEN_INLINE Finish finish_after(bool is_end_id, bool ends_stop_sequence, bool history_full,
                                   Int64 output_len, Int64 min_tokens, Int64 max_tokens) {
  if (output_len > min_tokens && is_end_id) return kEndId;
  if (output_len > min_tokens && ends_stop_sequence) return kStopSequence;
  return output_len >= max_tokens || history_full ? kLength : kRunning;
}

}  // namespace rules
}  // namespace fastgen

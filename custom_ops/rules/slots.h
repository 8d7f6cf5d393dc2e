// Lengths and columns of the FastDeploy-compatible slot state.
#pragma once

#include "rules/arithmetic.h"

namespace fastgen {
namespace rules {

FASTGEN_INLINE Int64 clamp_length(Int64 length, Int64 width) {
  return length < 0 ? 0 : length > width ? width : length;
}

// The block-table column of `position`; -1 if the table has none.
FASTGEN_INLINE Int64 table_column(Int64 position, Int64 block_size, Int64 width) {
  return position >= 0 && position / block_size < width ? position / block_size : -1;
}

// The column of input_ids that holds the last token fed; -1 if nothing is to be recorded.
FASTGEN_INLINE Int64 fed_column(bool stopped, int encoder, int decoder, Int64 step,
                                Int64 history_width, Int64 input_width) {
  if (stopped || (encoder == 0 && decoder == 0) || step < 0 || step >= history_width) return -1;
  const Int64 column = encoder > 0 ? encoder - 1 : 0;
  return column < input_width ? column : -1;
}

// Whether a stop sequence of `length` can be compared with the history before `step`.
FASTGEN_INLINE bool stop_window_exists(Int64 length, Int64 step, Int64 sequence_width,
                                       Int64 history_width) {
  return length > 0 && length <= sequence_width && step >= length && step <= history_width;
}

// Wraps past int32.
FASTGEN_INLINE int advanced_decoder_length(bool stopped, int encoder, int decoder) {
  return stopped ? 0 : static_cast<int>(static_cast<Int64>(decoder) + (encoder > 0 ? encoder : 1));
}

// `done` counts among the first `rows` of `slots`.
FASTGEN_INLINE bool keeps_running(Int64 done, Int64 rows, Int64 slots, Int64 stop_nums) {
  return slots - rows + done < stop_nums;
}

// Whether a row's step in cum_offsets is its padding.
FASTGEN_INLINE bool padding_agrees(Int64 length, Int64 padding_before, Int64 padding_through,
                                   Int64 width) {
  return length >= 0 && length <= width && padding_through - padding_before == width - length;
}

// The packed row that holds result `offset` of a slot; -1 for zeros.
FASTGEN_INLINE Int64 packed_row(Int64 start, Int64 offset, int this_time, int decoder, int encoder,
                                Int64 packed_rows) {
  if (this_time == 0 || (decoder == 0 && encoder == 0)) return -1;
  const Int64 row = start + (encoder > 0 ? encoder - 1 : 0) + offset;
  return row >= 0 && row < packed_rows ? row : -1;
}

}  // namespace rules
}  // namespace fastgen

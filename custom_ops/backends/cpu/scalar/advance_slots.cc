#include "backends/cpu/scalar/kernels.h"

namespace fastgen::cpu::scalar {
namespace {

// Histories lie pages apart, where no hardware prefetcher follows.
FASTGEN_INLINE void fetch_end_of_history(const AdvanceSlots& op, int64_t row) {
  const int64_t slot = op.slot_of(row);
  if (slot < 0 || slot >= op.history.dim(0)) return;
  const int64_t length = op.history_len[slot];
  if (length >= 0 && length < op.history.dim(1)) __builtin_prefetch(op.history.row(slot) + length);
}

}  // namespace

// One thread: a row takes nanoseconds, less than handing it to another would.
void run(const AdvanceSlots& given) {
  constexpr int64_t kRowsAhead = 6;  // few, since their lines can all fall in one set of the cache
  const AdvanceSlots op = given;     // a copy, which the compiler knows that no store changes
  const int64_t rows = op.tokens.dim(0);
  for (int64_t row = 0; row < rows; ++row) {
    if (row + kRowsAhead < rows) fetch_end_of_history(op, row + kRowsAhead);
    op.advance_run(row);
  }
}

}  // namespace fastgen::cpu::scalar

// step_paddle's decisions about one row.
#pragma once

#include "rules/arithmetic.h"

namespace fastgen {
namespace rules {

// Why a call is refused. A device kernel hands this, and the row, to its host.
enum PoolFault {
  kNoPoolFault = 0,
  kBadFreeHeight,
  kBadParkedHeight,
  kPositionPastTable,
  kBlocksPastTable,
  kFreeListOverflow,
  kPoolExhausted,
  kBadParkedRow,
  kRestartTooLong,
};

// M, the blocks of the longest text.
FASTGEN_INLINE Int64 most_blocks(Int64 history_width, Int64 block_size) {
  return history_width / block_size + (history_width % block_size != 0);
}

FASTGEN_INLINE bool blocks_fit(Int64 first, Int64 count, Int64 table_width) {
  return first >= 0 && first + count <= table_width;
}

// Rows are parked in falling order of this key, which parking others does not change. It is 0 for a
// row that cannot be parked.
FASTGEN_INLINE UInt64 parking_key(bool stopped, bool parked, int used, Int64 most, Int64 row) {
  if (stopped || parked || used <= 0) return 0;
  return static_cast<UInt64>(used != most) << 62 | static_cast<UInt64>(used) << 31 |
         static_cast<UInt64>(0x7fffffff - row);
}

FASTGEN_INLINE Int64 row_of_parking_key(UInt64 key) {
  return 0x7fffffff - static_cast<Int64>(key & 0x7fffffff);
}

FASTGEN_INLINE Int64 blocks_to_restart(Int64 used, Int64 host_blocks, Int64 most) {
  const Int64 wanted = used + 1 < most - host_blocks ? used + 1 : most - host_blocks;
  return wanted < 0 ? 0 : wanted;
}

FASTGEN_INLINE bool restart_fits(Int64 prompt, Int64 step, Int64 input_width, Int64 history_width) {
  return prompt >= 1 && step >= 0 && step <= history_width && prompt + step <= input_width;
}

}  // namespace rules
}  // namespace fastgen

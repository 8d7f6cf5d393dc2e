// Edits to a row of logits, one tile to a cluster. The cores split the lists of ids between them
// and mark those tokens in shared memory; then each edits its own run of the tile in local memory.
#pragma once

#include "backends/xpu/device/cluster.h"

namespace fastgen {
namespace xpu {

static_assert(kTileSize == kCores * kFloatBlock, "a core's run is one block");

// A token's mark is a count of occurrences, and these flags.
constexpr unsigned kCounted = 1, kSeen = 1u << 29, kFloored = 1u << 30, kBanned = 1u << 31;
static_assert(kMaxHistory < kSeen, "a count must not reach the flags");

FASTGEN_INLINE int count_in(unsigned mark) { return static_cast<int>(mark & (kSeen - 1)); }

class Tile {
 public:
  FASTGEN_INLINE static Int64 per_row(Int64 vocab) { return (vocab + kTileSize - 1) / kTileSize; }

  // `index` counts the tiles of all rows.
  FASTGEN_INLINE Tile(Int64 index, Int64 vocab)
      : row_(index / per_row(vocab)),
        first_(index % per_row(vocab) * kTileSize),
        width_(static_cast<int>(smaller<Int64>(kTileSize, vocab - first_))),
        run_(width_, 32) {}

  FASTGEN_INLINE Int64 row() const { return row_; }
  // This core's run. Unless it is empty, it starts at a multiple of 32.
  FASTGEN_INLINE Int64 first_id() const { return first_ + run_.begin; }
  FASTGEN_INLINE int count() const { return run_.end - run_.begin; }

  FASTGEN_INLINE void begin_marking(__shared_ptr__ unsigned* marks) const {
    publish();  // the last tile's marks have been read
    for (int index = run_.begin; index < run_.end; ++index) marks[index] = 0;
    publish();
  }

  FASTGEN_INLINE bool holds(Int64 id) const { return id >= first_ && id < first_ + width_; }

  FASTGEN_INLINE void mark(__shared_ptr__ unsigned* marks, Int64 id, unsigned mark) const {
    if (!holds(id)) return;
    if (mark == kCounted) {
      atomicadd(marks + (id - first_), mark);
    } else {
      atomicor(marks + (id - first_), mark);
    }
  }

  // Every core makes this call, and takes a part of the list.
  __device__ void mark_all(__shared_ptr__ unsigned* marks, __global_ptr__ const Int64* ids,
                           Int64 count, unsigned flag) const {
    Int64 block[kListBlock];
    for (Int64 start = core_id() * kListBlock; start < count; start += kCores * kListBlock) {
      const int length = static_cast<int>(smaller<Int64>(kListBlock, count - start));
      copy_in<Int64>(ids + start, block, length);
      for (int index = 0; index < length; ++index) mark(marks, block[index], flag);
    }
  }

  // Returns the marks of this core's run.
  FASTGEN_INLINE __shared_ptr__ const unsigned* end_marking(__shared_ptr__ unsigned* marks) const {
    publish();
    return marks + run_.begin;
  }

 private:
  Int64 row_, first_;
  int width_;
  Share run_;
};

}  // namespace xpu
}  // namespace fastgen

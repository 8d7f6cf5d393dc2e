// How the float and the quantized linear kernels walk their rows and panels.
#pragma once

#include "backends/cpu/simd/vec.h"
#include "backends/cpu/thread_pool.h"
#include "ops/linear.h"

namespace fastgen::cpu::FASTGEN_ISA {

template <int kCount>
struct Constant {
  static constexpr int kValue = kCount;
};

// Calls body(Constant<count>) for a count from 1 to kMost.
template <int kMost, class Body>
FASTGEN_INLINE void with_constant(int64_t count, const Body& body) {
  if constexpr (kMost > 1) {
    if (count < kMost) return with_constant<kMost - 1>(count, body);
  }
  body(Constant<kMost>{});
}

// What one pass over a panel fetches for later, in step with its own reads.
struct Prefetcher {
  uintptr_t start;  // an integer, since it may lie outside the array
  int slowdown;     // log2 of the number of passes that share the fetching

  // Called for each kBytes that the pass reads, `offset` bytes into its panel.
  template <int kBytes>
  FASTGEN_INLINE void fetch(int64_t offset) const {
    for (int line = 0; line < kBytes; line += 64) {
      __builtin_prefetch(reinterpret_cast<const void*>(start + ((offset + line) >> slowdown)), 0,
                         2);
    }
  }
};

inline void write_outputs(const Linear& op, int64_t row, int64_t column, F32 sum) {
  const int64_t left = op.features - column;
  if (left <= 0) return;
  const int64_t offset = row * op.features + column;
  if (op.bias.present()) sum += load_up_to(&op.bias[column], left);
  if (op.residual.present()) sum += load_up_to(&op.residual[offset], left);
  store_up_to(&op.out[offset], sum, left);
}

// Calls tile(Constant<rows>, first row, panel, Prefetcher), from several threads.
template <int kTileRows, class Tile>
FASTGEN_INLINE void for_each_tile(const Linear& op, const Tile& tile) {
  constexpr int64_t kBlockRows = 96;      // their inputs stay in L2 while the panels pass
  constexpr int64_t kStreamAhead = 4096;  // covers the memory latency at full bandwidth
  const int64_t rows = op.x.dim(0), panels = divide_up(op.features, kPanel);
  const int64_t panel_bytes = op.weight.row_size() * size_of(op.weight.dtype);
  const int64_t cost = panel_bytes * divide_up(smaller(rows, kBlockRows), 4);
  parallel_for(divide_up(rows, kBlockRows) * panels, cost, [&](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item) {
      const int64_t first = item / panels * kBlockRows, count = smaller(kBlockRows, rows - first);
      const int64_t tiles = divide_up(count, kTileRows);
      // Several passes over a panel each fetch a part of the next, so that memory is never idle.
      const uintptr_t ahead = reinterpret_cast<uintptr_t>(op.weight.data) +
                              item % panels * panel_bytes +
                              (tiles > 1 ? panel_bytes : kStreamAhead);
      const int slowdown = 63 - __builtin_clzll(tiles);
      for (int64_t index = 0; index < tiles; ++index) {
        const Prefetcher prefetcher{ahead + (index % (1 << slowdown) * panel_bytes >> slowdown),
                                    slowdown};
        const int64_t start = count * index / tiles, stop = count * (index + 1) / tiles;
        with_constant<kTileRows>(stop - start, [&](auto tile_rows) {
          tile(tile_rows, first + start, item % panels, prefetcher);
        });
      }
    }
  });
}

}  // namespace fastgen::cpu::FASTGEN_ISA

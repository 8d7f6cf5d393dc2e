// Every output is one multiply-add chain over k, in a lane of its own, whatever tile it falls in.
// That is what makes a row's result independent of the batch and the thread count.
#include "backends/cpu/simd/vec.h"
#include "backends/cpu/thread_pool.h"
#include "backends/cpu/vector/kernels.h"

namespace fastgen::cpu::FASTGEN_ISA {
namespace {

constexpr int kPairColumns = 2 * kLanes;
constexpr int kTileRows = kRegisters == 32 ? 8 : kLanes == 8 ? 6 : 4;  // two sums each
constexpr int64_t kBlockRows = 96;      // their inputs stay in L2 while the panels pass
constexpr int64_t kStreamAhead = 4096;  // bytes: covers the memory latency at full bandwidth

// Two vectors of neighbouring columns.
struct Pair {
  F32 first, second;
};

template <class W>
FASTGEN_INLINE Pair load_columns(const W* weights) {
  return {load(weights), load(weights + kLanes)};
}
template <class W>
FASTGEN_INLINE Pair in_column_order(Pair sums, const W*) {
  return sums;
}

// A shift and a mask widen bfloat16 without a shuffle, giving the even and the odd columns.
FASTGEN_INLINE Pair load_columns(const BFloat16* weights) {
  const U32 bits = load_bits<U32>(weights);
  return {F32(bits << 16), F32(bits & 0xffff0000u)};
}
FASTGEN_INLINE Pair in_column_order(Pair sums, const BFloat16*) {
  const auto zip = [&](int start) {
    return shuffle(sums.first, sums.second,
                   [=](auto lane) { return start + (lane >> 1) + (lane & 1) * kLanes; });
  };
  return {zip(0), zip(kLanes / 2)};
}

void write_outputs(const Linear& op, int64_t row, int64_t column, F32 sum) {
  const int64_t left = op.features - column;
  if (left <= 0) return;
  const int64_t offset = row * op.features + column;
  if (op.bias.present()) sum += load_up_to(&op.bias[column], left);
  if (op.residual.present()) sum += load_up_to(&op.residual[offset], left);
  store_up_to(&op.out[offset], sum, left);
}

template <int kRows, int kPairs, class W>
void multiply_tile(const Linear& op, int64_t row, int64_t column, int64_t prefetch_bytes) {
  const int64_t depth = op.x.dim(1);
  const float* const x = op.x.row(row);
  const W* weights = op.weight.row_as<W>(column / kPanel) + (depth ? column % kPanel : 0);
  Pair sums[kRows][kPairs] = {};
  for (int64_t k = 0; k < depth; ++k, weights += kPanel) {
    const uintptr_t ahead = reinterpret_cast<uintptr_t>(weights) + prefetch_bytes;
    __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
    if (sizeof(W) * kPairs * kPairColumns > 64) {
      __builtin_prefetch(reinterpret_cast<const void*>(ahead + 64), 0, 2);
    }
#pragma GCC unroll 4
    for (int pair = 0; pair < kPairs; ++pair) {
      const Pair columns = load_columns(weights + pair * kPairColumns);
#pragma GCC unroll 16
      for (int r = 0; r < kRows; ++r) {
        const F32 input = splat(x[r * depth + k]);
        sums[r][pair].first = multiply_add(input, columns.first, sums[r][pair].first);
        sums[r][pair].second = multiply_add(input, columns.second, sums[r][pair].second);
      }
    }
  }
#pragma GCC unroll 16
  for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
    for (int pair = 0; pair < kPairs; ++pair) {
      const Pair ordered = in_column_order(sums[r][pair], weights);
      write_outputs(op, row + r, column + pair * kPairColumns, ordered.first);
      write_outputs(op, row + r, column + pair * kPairColumns + kLanes, ordered.second);
    }
  }
}

// `count` rows, at most kRows, against one panel.
template <class W, int kRows = kTileRows>
void multiply_rows(const Linear& op, int64_t row, int64_t count, int64_t panel, int64_t prefetch) {
  if constexpr (kRows > 1) {
    if (count < kRows) return multiply_rows<W, kRows - 1>(op, row, count, panel, prefetch);
  }
  // Few rows leave registers for a wider tile, whose extra chains hide the latency.
  constexpr int kPairs = smaller(kPanel / kPairColumns, kRows == 1 ? 4 : kRows == 2 ? 2 : 1);
  for (int column = 0; column < kPanel; column += kPairs * kPairColumns) {
    multiply_tile<kRows, kPairs, W>(op, row, panel * kPanel + column, prefetch);
  }
}

}  // namespace

void run(const Linear& op) {
  const int64_t rows = op.x.dim(0), depth = op.x.dim(1), panels = divide_up(op.features, kPanel);
  const int64_t cost = depth * kPanel * divide_up(smaller(rows, kBlockRows), 4);
  with_float_type(op.weight.dtype, [&](auto type) {
    using W = decltype(type);
    parallel_for(divide_up(rows, kBlockRows) * panels, cost, [&](int64_t begin, int64_t end) {
      for (int64_t item = begin; item < end; ++item) {
        const int64_t first = item / panels * kBlockRows, count = smaller(kBlockRows, rows - first);
        const int64_t tiles = divide_up(count, kTileRows);
        // With several passes over a panel, there is time to fetch the whole of the next one.
        const int64_t prefetch = tiles > 1 ? depth * kPanel * sizeof(W) : kStreamAhead;
        for (int64_t tile = 0; tile < tiles; ++tile) {
          const int64_t start = count * tile / tiles, stop = count * (tile + 1) / tiles;
          multiply_rows<W>(op, first + start, stop - start, item % panels, prefetch);
        }
      }
    });
  });
}

}  // namespace fastgen::cpu::FASTGEN_ISA

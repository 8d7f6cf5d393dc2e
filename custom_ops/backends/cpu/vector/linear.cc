// Every output is one multiply-add chain over k, in a lane of its own, whatever tile it falls in.
// That is what makes a row's result independent of the batch and the thread count.
#include "backends/cpu/vector/kernels.h"
#include "backends/cpu/vector/linear_tiles.h"

namespace fastgen::cpu::FASTGEN_ISA {
namespace {

constexpr int kPairColumns = 2 * kLanes;
constexpr int kTileRows = kRegisters == 32 ? 8 : kLanes == 8 ? 6 : 4;  // two sums each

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

template <int kRows, int kPairs, class W>
__attribute__((noinline)) void multiply_tile(const Linear& op, int64_t row, int64_t column,
                                             Prefetcher ahead) {
  const int64_t depth = op.x.dim(1), offset = column % kPanel;
  const float* const x = op.x.row(row);
  const W* weights = op.weight.row_as<W>(column / kPanel) + (depth ? offset : 0);
  Pair sums[kRows][kPairs] = {};
  for (int64_t k = 0; k < depth; ++k, weights += kPanel) {
    ahead.fetch<sizeof(W) * kPairs * kPairColumns>((k * kPanel + offset) * sizeof(W));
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

}  // namespace

void run(const Linear& op) {
  with_float_type(op.weight.dtype, [&](auto type) {
    for_each_tile<kTileRows>(op, [&](auto rows, int64_t row, int64_t panel, Prefetcher ahead) {
      // Few rows leave registers for a wider tile, whose extra chains hide the latency.
      constexpr int kRows = decltype(rows)::kValue;
      constexpr int kPairs = smaller(kPanel / kPairColumns, kRows == 1 ? 4 : kRows == 2 ? 2 : 1);
      for (int column = 0; column < kPanel; column += kPairs * kPairColumns) {
        multiply_tile<kRows, kPairs, decltype(type)>(op, row, panel * kPanel + column, ahead);
      }
    });
  });
}

}  // namespace fastgen::cpu::FASTGEN_ISA

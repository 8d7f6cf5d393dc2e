#include "backends/cpu/scratch.h"
#include "backends/cpu/simd/byte_dot.h"
#include "backends/cpu/vector/kernels.h"
#include "backends/cpu/vector/linear_tiles.h"

#if defined(__AVX512F__)
namespace fastgen::cpu::avx2 {
void run(const QuantizedLinear& op);
}
#endif

namespace fastgen::cpu::FASTGEN_ISA {
namespace {

constexpr int kTileRows = kLanes == 16 ? 6 : kLanes == 8 ? 5 : 4;

struct InputGroup {
  int32_t levels[kGroup / 4];  // four bytes each
  float scale;
  int32_t correction;  // cancels ByteDot::kExcess
};

void quantize_group(const float* x, int64_t count, InputGroup& group) {
  F32 values[kGroup / kLanes] = {};
  I32 magnitudes{};  // as bits, among which a NaN is the largest
  for (int start = 0; start < kGroup; start += kLanes) {
    if (start < count) values[start / kLanes] = load_up_to(x + start, count - start);
    const I32 bits = I32(values[start / kLanes]) & 0x7fffffff;
    magnitudes = bits > magnitudes ? bits : magnitudes;
  }
  const float largest =
      reduce(F32(magnitudes), [](F32 a, F32 b) { return I32(a) > I32(b) ? a : b; });
  // Below the bound, 127 / largest could overflow; such a group counts as zeros.
  const bool usable = rules::is_finite(largest) && largest > 1e-30f;
  const float inverse = usable ? 127 / largest : 0;
  F32 sum{};
  for (int start = 0; start < kGroup; start += kLanes) {
    const F32 scaled = usable ? values[start / kLanes] * inverse : F32{};
    const F32 levels = scaled + rules::kRoundingShift - rules::kRoundingShift;
    store_bits(group.levels + start / 4,
               __builtin_convertvector(__builtin_convertvector(levels, I32), NarrowI8));
    sum += levels;
  }
  group.scale = rules::is_finite(largest) ? largest / 127 : rules::quiet_nan();
  group.correction = -ByteDot::kExcess * static_cast<int32_t>(reduce_sum(sum));
}

template <int kBits>
FASTGEN_INLINE ByteWeights load_step(const uint8_t* steps, int step) {
  if constexpr (kBits == 8) return ByteWeights(load_bits<I8>(steps + step * kStepBytes));
  const U32 bytes = load_bits<U32>(steps + step % 4 * kStepBytes);
  return ByteWeights(look_up(kNibbleLevels, I8((step < 4 ? bytes : bytes >> 4) & 0x0f0f0f0fu)));
}

template <int kRows, int kVectors, int kBits>
__attribute__((noinline)) void multiply_tile(const QuantizedLinear& op, const InputGroup* inputs,
                                             int64_t row, int64_t column, Prefetcher ahead) {
  const int64_t groups = op.weight.dim(1), offset = column % kPanel;
  const uint8_t* record = op.weight.row_as<uint8_t>(column / kPanel);
  inputs += row * groups;
  F32 sums[kRows][kVectors] = {};
  for (int64_t g = 0; g < groups; ++g, ++inputs, record += record_bytes(kBits)) {
    const uint8_t* const steps = record + kScaleBytes + 4 * offset;
    ByteDot dots[kRows][kVectors];
    for (int r = 0; r < kRows; ++r) {
      for (int v = 0; v < kVectors; ++v) dots[r][v].begin(inputs[r * groups].correction);
    }
    const int64_t start = g * record_bytes(kBits);
    ahead.fetch<kScaleBytes>(start);
#pragma GCC unroll 8
    for (int step = 0; step < kGroup / 4; ++step) {
      if (step < kBits) {
        ahead.fetch<4 * kLanes * kVectors>(start + (steps - record) + step * kStepBytes);
      }
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) {
        const ByteWeights weights = load_step<kBits>(steps + 4 * kLanes * v, step);
#pragma GCC unroll 8
        for (int r = 0; r < kRows; ++r) {
          dots[r][v].add(weights, inputs[r * groups].levels[step]);
        }
      }
    }
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      const F32 scales = load(reinterpret_cast<const BFloat16*>(record) + offset + v * kLanes);
#pragma GCC unroll 8
      for (int r = 0; r < kRows; ++r) {
        const I32 dot = dots[r][v].total(inputs[r * groups].correction);
        sums[r][v] = multiply_add(__builtin_convertvector(dot, F32),
                                  scales * inputs[r * groups].scale, sums[r][v]);
      }
    }
  }
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) write_outputs(op, row + r, column + v * kLanes, sums[r][v]);
  }
}

template <int kBits>
void multiply(const QuantizedLinear& op, const InputGroup* inputs) {
  for_each_tile<kTileRows>(op, [&](auto rows, int64_t row, int64_t panel, Prefetcher ahead) {
    constexpr int kRows = decltype(rows)::kValue, kVectors = kLanes != 8  ? 2
                                                             : kRows == 1 ? 4
                                                             : kRows == 2 ? 2
                                                                          : 1;
    for (int column = 0; column < kPanel; column += kVectors * kLanes) {
      multiply_tile<kRows, kVectors, kBits>(op, inputs, row, panel * kPanel + column, ahead);
    }
  });
}

}  // namespace

void run(const QuantizedLinear& op) {
#if defined(__AVX512F__)
  if (!ByteDot::available()) return avx2::run(op);
#endif
  const int64_t rows = op.x.dim(0), depth = op.x.dim(1), groups = op.weight.dim(1);
  InputGroup* const inputs =
      Scratch(rows * groups * sizeof(InputGroup)).take<InputGroup>(rows * groups);
  parallel_for(rows, 2 * depth, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      for (int64_t g = 0; g < groups; ++g) {
        quantize_group(op.x.row(row) + g * kGroup, depth - g * kGroup, inputs[row * groups + g]);
      }
    }
  });
  op.weight.dim(2) == record_bytes(8) ? multiply<8>(op, inputs) : multiply<4>(op, inputs);
}

}  // namespace fastgen::cpu::FASTGEN_ISA

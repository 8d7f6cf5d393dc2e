#include "backends/cpu/element.h"
#include "backends/cpu/scalar/kernels.h"
#include "backends/cpu/thread_pool.h"

namespace fastgen::cpu::scalar {

namespace {

// weight_at(panel, feature within it, input) reads the packed form.
template <class Op, class WeightAt>
void look_up_rows(const Op& op, WeightAt weight_at) {
  const int64_t depth = op.out.dim(1);
  parallel_for(op.ids.dim(0), depth * kPanel, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t id = op.ids[row];
      const bool exists = id >= 0 && id / kPanel < op.weight.dim(0);
      const float* const residual = op.residual.row(row);
      float* const out = op.out.row(row);
      for (int64_t k = 0; k < depth; ++k) {
        const float value = exists ? weight_at(id / kPanel, id % kPanel, k) : 0;
        out[k] = residual ? value + residual[k] : value;
      }
    }
  });
}

}  // namespace

void run(const Embedding& op) {
  with_float_type(op.weight.dtype, [&](auto type) {
    look_up_rows(op, [&](int64_t panel, int64_t feature, int64_t k) {
      return widen(op.weight.row_as<decltype(type)>(panel)[k * kPanel + feature]);
    });
  });
}

void run(const QuantizedEmbedding& op) {
  const int64_t bytes = op.weight.dim(2);
  look_up_rows(op, [&](int64_t panel, int64_t feature, int64_t k) {
    const uint8_t* const record = op.weight.row(panel) + k / kGroup * bytes;
    const uint8_t* const first_step = record + kScaleBytes + 4 * feature + k % 4;
    const int64_t step = k % kGroup / 4;
    const int level = bytes == record_bytes(8)
                          ? static_cast<int8_t>(first_step[step * kStepBytes])
                          : kNibbleLevels[first_step[step % 4 * kStepBytes] >> step / 4 * 4 & 15];
    return level * rules::from_bfloat16(record[2 * feature] | record[2 * feature + 1] << 8);
  });
}

}  // namespace fastgen::cpu::scalar

#include "backends/cpu/element.h"
#include "backends/cpu/scalar/kernels.h"
#include "backends/cpu/thread_pool.h"

namespace fastgen::cpu::scalar {

void run(const Embedding& op) {
  const int64_t depth = op.weight.dim(1);
  with_float_type(op.weight.dtype, [&](auto type) {
    using T = decltype(type);
    parallel_for(op.ids.dim(0), depth * kPanel, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const int64_t id = op.ids[row];
        const bool exists = id >= 0 && id / kPanel < op.weight.dim(0);
        const T* const panel = exists ? op.weight.row_as<T>(id / kPanel) : nullptr;
        const float* const residual = op.residual.row(row);
        float* const out = op.out.row(row);
        for (int64_t k = 0; k < depth; ++k) {
          const float value = exists ? widen(panel[k * kPanel + id % kPanel]) : 0;
          out[k] = residual ? value + residual[k] : value;
        }
      }
    });
  });
}

}  // namespace fastgen::cpu::scalar

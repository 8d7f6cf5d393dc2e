#include "backends/cpu/scalar/kernels.h"
#include "backends/cpu/thread_pool.h"

namespace fastgen::cpu::scalar {

void run(const PackWeight& op) {
  const int64_t features = op.weight.dim(0), depth = op.weight.dim(1);
  with_float_type(op.weight.dtype, [&](auto type) {
    using T = decltype(type);
    parallel_for(op.packed.dim(0), depth * kPanel, [&](int64_t begin, int64_t end) {
      for (int64_t panel = begin; panel < end; ++panel) {
        const T* const rows = op.weight.row_as<T>(panel * kPanel);
        const int64_t count = smaller(kPanel, features - panel * kPanel);
        T* packed = op.packed.row_as<T>(panel);
        for (int64_t k = 0; k < depth; ++k, packed += kPanel) {
          for (int64_t column = 0; column < count; ++column)
            packed[column] = rows[column * depth + k];
          for (int64_t column = count; column < kPanel; ++column) packed[column] = T{};
        }
      }
    });
  });
}

}  // namespace fastgen::cpu::scalar

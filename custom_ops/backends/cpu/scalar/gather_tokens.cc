#include "backends/cpu/scalar/kernels.h"

namespace fastgen::cpu::scalar {

void run(const GatherTokens& op) {
  for (int64_t row = 0; row < op.ids.dim(0); ++row) op.ids[row] = op.token_at(row);
}

}  // namespace fastgen::cpu::scalar

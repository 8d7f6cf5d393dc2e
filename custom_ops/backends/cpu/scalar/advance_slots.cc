#include "backends/cpu/scalar/kernels.h"

namespace fastgen::cpu::scalar {

// One thread: a row takes nanoseconds, less than handing it to another would.
void run(const AdvanceSlots& op) {
  for (int64_t row = 0; row < op.tokens.dim(0); ++row) op.advance_run(row);
}

}  // namespace fastgen::cpu::scalar

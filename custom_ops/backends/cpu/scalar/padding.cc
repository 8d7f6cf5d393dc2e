#include <cstring>

#include "backends/cpu/scalar/kernels.h"
#include "backends/cpu/thread_pool.h"

namespace fastgen::cpu::scalar {

void run(const GetPaddingOffset& op) {
  for (int64_t row = 0; row < op.rows(); ++row) {
    if (!op.agrees(row)) op.refuse(row);
  }
  for (int64_t row = 0; row <= op.rows(); ++row) op.write_offsets(row);
  for (int64_t row = 0; row < op.rows(); ++row) {
    for (int64_t column = 0; column < op.seq_len[row]; ++column) op.write_token(row, column);
  }
}

void run(const RebuildPadding& op) {
  const int64_t bytes = op.out.dim(1) * size_of(op.out.dtype);
  if (bytes == 0) return;
  parallel_for(op.out.dim(0), op.out.dim(1), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      char* const out = static_cast<char*>(op.out.data) + row * bytes;
      if (const int64_t source = op.source_of(row); source >= 0) {
        std::memcpy(out, static_cast<const char*>(op.tmp_out.data) + source * bytes, bytes);
      } else {
        std::memset(out, 0, bytes);
      }
    }
  });
}

}  // namespace fastgen::cpu::scalar

#include "backends/cpu/thread_pool.h"
#include "backends/cpu/vector/kernels.h"
#include "backends/cpu/vector/row_math.h"

namespace fastgen::cpu::FASTGEN_ISA {
namespace {

// Pair i is head[i * kStep] and head[i * kStep + partner]. The compiler vectorises the loop.
template <int kStep, class T>
void rotate(T* __restrict head, int64_t size, const float* __restrict cos_sin,
            const T* __restrict norm, float epsilon) {
  const int64_t half = size / 2, partner = kStep == 1 ? half : 1;
  const float scale = norm ? inverse_rms(head, size, 0, epsilon) : 1;
  for (int64_t pair = 0; pair < half; ++pair) {
    const int64_t first = pair * kStep, second = first + partner;
    float a = widen(head[first]), b = widen(head[second]);
    if (norm) {
      a = a * scale * widen(norm[first]);
      b = b * scale * widen(norm[second]);
    }
    head[first] = narrow<T>(a * cos_sin[pair] - b * cos_sin[half + pair]);
    head[second] = narrow<T>(b * cos_sin[pair] + a * cos_sin[half + pair]);
  }
}

}  // namespace

void run(const RotaryEmbedding& op) {
  const int64_t size = op.cos_sin.dim(1);
  with_float_type(op.qkv.dtype, [&](auto type) {
    using T = decltype(type);
    const auto rotate_head = op.interleaved ? &rotate<2, T> : &rotate<1, T>;
    parallel_for(op.qkv.dim(0), op.qkv.dim(1), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const int64_t position = op.positions[row];
        if (position < 0 || position >= op.cos_sin.dim(0)) continue;
        for (int64_t head = 0; head < op.heads + op.kv_heads; ++head) {
          const Tensor& norm = head < op.heads ? op.query_norm : op.key_norm;
          rotate_head(op.qkv.row_as<T>(row) + head * size, size, op.cos_sin.row(position),
                      static_cast<const T*>(norm.data), op.epsilon);
        }
      }
    });
  });
}

}  // namespace fastgen::cpu::FASTGEN_ISA

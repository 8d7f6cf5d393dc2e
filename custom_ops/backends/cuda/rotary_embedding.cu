// A warp per head of a row.
#include "backends/cuda/floats.h"
#include "backends/cuda/kernels.h"

namespace fastgen::cuda {
namespace {

__global__ void rotary_kernel(const RotaryEmbedding __grid_constant__ op) {
  const int64_t rotated_heads = op.heads + op.kv_heads, index = grid_thread() / kWarp;
  const int64_t row = index / rotated_heads, head = index % rotated_heads;
  if (row >= op.qkv.dim(0)) return;
  const int64_t position = op.positions[row], size = op.cos_sin.dim(1), half = size / 2;
  if (position < 0 || position >= op.cos_sin.dim(0)) return;
  const Floats x = Floats(op.qkv, row) + head * size;
  const Tensor& norm = head < op.heads ? op.query_norm : op.key_norm;

  float scale = 1;
  if (norm.present()) {
    float squares = 0;
    for (int64_t i = lane(); i < size; i += kWarp) squares = fmaf(x[i], x[i], squares);
    scale = 1.0f / sqrtf(warp_reduce(squares, Sum{}) / size + op.epsilon);
    __syncwarp();  // other lanes write what this one has read
  }
  const auto element = [&](int64_t i) {
    return norm.present() ? x[i] * scale * Floats(norm)[i] : x[i];
  };
  const float* const angles = op.cos_sin.row(position);
  for (int64_t pair = lane(); pair < half; pair += kWarp) {
    const int64_t first = op.interleaved ? 2 * pair : pair;
    const int64_t second = first + (op.interleaved ? 1 : half);
    const float a = element(first), b = element(second);
    x.set(first, a * angles[pair] - b * angles[half + pair]);
    x.set(second, b * angles[pair] + a * angles[half + pair]);
  }
}

}  // namespace

void run(const RotaryEmbedding& op, const Context& context) {
  const int64_t heads = op.qkv.dim(0) * (op.heads + op.kv_heads);
  launch(rotary_kernel, thread_per_item(heads * kWarp), context, op);
}

}  // namespace fastgen::cuda

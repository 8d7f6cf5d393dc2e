// A block per row. The later passes find the row in the L1 cache.
#include "backends/cuda/floats.h"
#include "backends/cuda/kernels.h"

namespace fastgen::cuda {
namespace {

struct Norm {
  Tensor x, weight, bias, out;  // only a layer norm has a bias, and is centred
  float epsilon;
};

template <class Term>
FASTGEN_DEVICE float mean_of(Floats x, int64_t width, float neutral, Term term) {
  float sum = 0;
  for (int64_t start = thread() * kPack; start < width; start += threads() * kPack) {
    const Pack pack = x.load(start, width, neutral);
    for (int i = 0; i < kPack; ++i) sum += term(pack.at[i]);
  }
  return shared_memory<Block>().sum(sum) / width;
}

__global__ void norm_kernel(const Norm __grid_constant__ op) {
  const int64_t width = op.x.dim(1);
  const Floats x(op.x, blockIdx.x), out(op.out, blockIdx.x);
  const float mean = op.bias.present() ? mean_of(x, width, 0, [](float v) { return v; }) : 0;
  const float variance = mean_of(x, width, mean, [=](float v) { return (v - mean) * (v - mean); });
  const float scale = 1.0f / sqrtf(variance + op.epsilon);
  for (int64_t start = thread() * kPack; start < width; start += threads() * kPack) {
    Pack pack = x.load(start, width);
    const Pack weight = Floats(op.weight).load(start, width);
    const Pack bias = Floats(op.bias).load(start, op.bias.dim(0), -0.0f);
    for (int i = 0; i < kPack; ++i) {
      pack.at[i] = fmaf((pack.at[i] - mean) * scale, weight.at[i], bias.at[i]);
    }
    out.store(start, width, pack);
  }
}

void normalize(const Norm& op, const Context& context) {
  if (op.x.size() == 0) return;
  const int count = threads_for(divide_up(op.x.dim(1), kPack), 512);
  launch(norm_kernel, {op.x.dim(0), count, sizeof(Block)}, context, op);
}

}  // namespace

void run(const RmsNorm& op, const Context& context) {
  normalize({op.x, op.weight, {}, op.out, op.epsilon}, context);
}

void run(const LayerNorm& op, const Context& context) {
  normalize({op.x, op.weight, op.bias, op.out, op.epsilon}, context);
}

}  // namespace fastgen::cuda

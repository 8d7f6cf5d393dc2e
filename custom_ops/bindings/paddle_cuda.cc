// A file of its own: with this macro, Paddle's other headers need those of cuBLAS and cuDNN.
#define PADDLE_WITH_CUDA

#include "bindings/paddle_cuda.h"

#include "paddle/phi/api/include/tensor.h"

namespace fastgen {

void* cuda_stream_of(const paddle::Tensor& tensor) { return tensor.stream(); }

}  // namespace fastgen

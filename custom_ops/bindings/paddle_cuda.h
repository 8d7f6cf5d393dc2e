#pragma once

namespace paddle {
class Tensor;
}

namespace fastgen {

// Paddle's current stream on the tensor's GPU. Defined only in builds for a Paddle with CUDA.
void* cuda_stream_of(const paddle::Tensor& tensor);

}  // namespace fastgen

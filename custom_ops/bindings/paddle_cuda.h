#pragma once

namespace paddle {
class Tensor;
}

namespace fastgen {

// These are defined only in builds for a Paddle with CUDA.

// Paddle's current stream on its current GPU, which must be the tensor's.
void* cuda_stream_of(const paddle::Tensor& tensor);

// Makes a GPU Paddle's current one while it lives.
class CudaDeviceGuard {
 public:
  explicit CudaDeviceGuard(int device);
  CudaDeviceGuard(const CudaDeviceGuard&) = delete;
  ~CudaDeviceGuard();

 private:
  const int earlier_, device_;
};

}  // namespace fastgen

// A file of its own: with this macro, Paddle's other headers need those of cuBLAS and cuDNN.
#define PADDLE_WITH_CUDA

#include "bindings/paddle_cuda.h"

#include "paddle/phi/api/include/tensor.h"

// As in paddle/phi/backends/gpu/gpu_info.h, which is one of those.
namespace phi::backends::gpu {
int GetCurrentDeviceId();
void SetDeviceId(int device_id);
}  // namespace phi::backends::gpu

namespace fastgen {

void* cuda_stream_of(const paddle::Tensor& tensor) { return tensor.stream(); }

CudaDeviceGuard::CudaDeviceGuard(int device)
    : earlier_(phi::backends::gpu::GetCurrentDeviceId()), device_(device) {
  if (earlier_ != device_) phi::backends::gpu::SetDeviceId(device_);
}

CudaDeviceGuard::~CudaDeviceGuard() {
  if (earlier_ != device_) phi::backends::gpu::SetDeviceId(earlier_);
}

}  // namespace fastgen

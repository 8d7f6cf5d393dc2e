// Registers the back end. Loading does not start the driver, which a process that forks must avoid.
#include "core/backend.h"

#include <cuda_runtime.h>

#include "backends/cuda/kernels.h"

namespace {

[[maybe_unused]] const bool registered =
    (fastgen::register_backend({"cuda", fastgen::Device::kCuda, fastgen::cuda::kernel_table(), ""},
                               true),
     true);

}  // namespace

// Why no kernel can run on this machine; empty if they can. Called through ctypes.
extern "C" __attribute__((visibility("default"))) const char* fastgen_cuda_problem() {
  int driver = 0, count = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0) return "no NVIDIA driver is installed";
  const cudaError_t error = cudaGetDeviceCount(&count);
  cudaGetLastError();
  return error == cudaSuccess ? "" : cudaGetErrorString(error);
}

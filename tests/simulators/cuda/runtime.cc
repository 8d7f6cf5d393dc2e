// The run-time calls besides launches. There is one device and one stream.
#include <cstdarg>
#include <cstdio>

#include "cuda_runtime.h"

namespace simulator {
namespace {

// Few, so that small batches take the paths for a card that is full.
constexpr int kMultiprocessors = 16;
char reason[512];

// A copy to the host arrives only when the stream is waited for.
struct {
  void* to;
  unsigned char bytes[64];
  size_t count;
} pending;

cudaError_t check_stream(cudaStream_t given) {
  return given == stream() ? cudaSuccess : failure("work on another stream");
}

}  // namespace

Counters counters;

cudaStream_t stream() { return reinterpret_cast<cudaStream_t>(&counters); }

cudaError_t failure(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(reason, sizeof reason, format, arguments);
  va_end(arguments);
  return cudaErrorLaunchFailure;
}

}  // namespace simulator

using namespace simulator;

cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t) { return reason; }
cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
cudaError_t cudaSetDevice(int device) { return device ? failure("no such device") : cudaSuccess; }

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr, int device) {
  *value = kMultiprocessors;
  return cudaSetDevice(device);
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  if (kind == cudaMemcpyDeviceToHost) {
    if (pending.count || bytes > sizeof pending.bytes) return failure("too much to read back");
    pending.to = to;
    pending.count = bytes;
    to = pending.bytes;
  }
  std::memcpy(to, from, bytes);
  return check_stream(stream);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  ++counters.synchronisations;
  if (pending.count) std::memcpy(pending.to, pending.bytes, pending.count);
  pending.count = 0;
  return check_stream(stream);
}

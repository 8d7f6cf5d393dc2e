// The part of CUDA that the kernels use, for the host compiler. It takes the place of NVIDIA's
// header of this name. scheduler.cc runs the threads.
#pragma once

#include <math.h>

#include <cstddef>
#include <cstdint>
#include <cstring>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __grid_constant__ &  // all threads read one copy, as on a device

struct dim3 {
  unsigned x, y, z;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};
extern dim3 threadIdx, blockIdx, blockDim;

enum cudaError_t { cudaSuccess, cudaErrorLaunchFailure };
enum cudaMemcpyKind { cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice };
enum cudaDeviceAttr { cudaDevAttrMultiProcessorCount };
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };
using cudaStream_t = struct CUstream_st*;

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
};

namespace simulator {

struct Site {
  const char* file;
  int line;
};

unsigned char* shared_memory();
void block_barrier(Site site);
// Waits for the warp, and returns the values of all its lanes.
const uint64_t* exchange(unsigned mask, uint64_t value, Site site);

cudaError_t launch(const cudaLaunchConfig_t& config, const void* kernel, void (*body)(const void*),
                   const void* closure);
cudaError_t allow_shared_memory(const void* kernel, int bytes);

// The only stream that work may be put on.
cudaStream_t stream();
// Notes the reason for cudaGetErrorString.
cudaError_t failure(const char* format, ...) __attribute__((format(printf, 1, 2)));

struct Counters {
  int64_t launches, blocks, synchronisations, allocations;
};
extern Counters counters;

template <class To, class From>
To bits_as(From from) {
  To to{};
  std::memcpy(&to, &from, sizeof to < sizeof from ? sizeof to : sizeof from);
  return to;
}

template <class T>
T shuffle(unsigned mask, T value, int source, Site site) {
  const uint64_t* const lanes = exchange(mask, bits_as<uint64_t>(value), site);
  return source < 0 ? value : bits_as<T>(lanes[source]);
}

inline unsigned ballot(unsigned mask, bool vote, Site site) {
  const uint64_t* const lanes = exchange(mask, vote, site);
  unsigned votes = 0;
  for (int lane = 0; lane < 32; ++lane) votes |= unsigned(lanes[lane]) << lane;
  return votes;
}

// Threads switch only at barriers, so every update is atomic.
template <class T>
T replace(T* address, T value) {
  const T old = *address;
  *address = value;
  return old;
}

}  // namespace simulator

#define SIMULATOR_SITE (::simulator::Site{__FILE__, __LINE__})
#define __syncthreads() ::simulator::block_barrier(SIMULATOR_SITE)
#define __syncwarp() ::simulator::exchange(~0u, 0, SIMULATOR_SITE)
#define __ballot_sync(mask, vote) ::simulator::ballot(mask, vote, SIMULATOR_SITE)
#define __shfl_xor_sync(mask, value, bits) \
  ::simulator::shuffle(mask, value, threadIdx.x % 32 ^ (bits), SIMULATOR_SITE)
#define __shfl_up_sync(mask, value, distance) \
  ::simulator::shuffle(mask, value, int(threadIdx.x % 32) - (distance), SIMULATOR_SITE)

template <class T>
T atomicAdd(T* address, T value) {
  return simulator::replace(address, *address + value);
}
template <class T>
T atomicOr(T* address, T value) {
  return simulator::replace(address, *address | value);
}
template <class T>
T atomicMin(T* address, T value) {
  return simulator::replace(address, value < *address ? value : *address);
}
template <class T>
T atomicMax(T* address, T value) {
  return simulator::replace(address, value > *address ? value : *address);
}
template <class T>
T atomicCAS(T* address, T expected, T value) {
  return simulator::replace(address, *address == expected ? value : *address);
}

inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline float __uint_as_float(unsigned x) { return simulator::bits_as<float>(x); }
inline unsigned __float_as_uint(float x) { return simulator::bits_as<unsigned>(x); }

cudaError_t cudaGetLastError();
const char* cudaGetErrorString(cudaError_t error);
cudaError_t cudaGetDevice(int* device);
cudaError_t cudaSetDevice(int device);
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device);
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel* kernel, cudaFuncAttribute, int bytes) {
  return simulator::allow_shared_memory(reinterpret_cast<const void*>(kernel), bytes);
}

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  const auto call = [&] { kernel(arguments...); };
  const auto body = [](const void* closure) { (*static_cast<decltype(call)*>(closure))(); };
  return simulator::launch(*config, reinterpret_cast<const void*>(kernel), body, &call);
}

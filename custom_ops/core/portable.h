// What lets one header serve the host compiler, nvcc and the XPU compiler. C++11, freestanding.
#pragma once

// Inlining is forced: an out-of-line copy from an AVX-512 file could be linked to a baseline
// caller.
#if defined(__CUDACC__)
#define FASTGEN_INLINE __host__ __device__ __forceinline__
#elif defined(__XPU3__)
#define FASTGEN_INLINE __device__ inline __attribute__((always_inline))
#else
#define FASTGEN_INLINE inline __attribute__((always_inline))
#endif

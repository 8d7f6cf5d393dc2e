// The simulator's stand-in for XTDK's header. Like its neighbours it has only what the kernels use.
#pragma once

#include "simulator.h"

#define __global__
#define __device__
#define __global_ptr__
#define __shared_ptr__
#define __shared__ static
#define __simd__ alignas(64)

#define FASTGEN_XPU_LAUNCH(kernel, clusters, cores, stream, ...) \
  ((void)(stream), ::simulator::launch(#kernel, kernel, clusters, cores, __VA_ARGS__))

using simulator::cluster_id;
using simulator::cluster_num;
using simulator::core_id;
using simulator::core_num;
using simulator::sync_cluster;

#define SIMULATOR_INLINE inline __attribute__((always_inline))

SIMULATOR_INLINE void mfence() { simulator::fence(true, true); }
SIMULATOR_INLINE void mfence_lm() { simulator::fence(true, false); }
SIMULATOR_INLINE void mfence_sm() { simulator::fence(false, true); }

SIMULATOR_INLINE void GM2LM_ASYNC(const void* source, void* target, int bytes) {
  simulator::start_copy(source, target, bytes, __builtin_object_size(target, 0), true);
}
SIMULATOR_INLINE void LM2GM_ASYNC(const void* source, void* target, int bytes) {
  simulator::start_copy(target, source, bytes, __builtin_object_size(source, 0), false);
}
SIMULATOR_INLINE void GM2LM(const void* source, void* target, int bytes) {
  GM2LM_ASYNC(source, target, bytes);
  mfence_lm();
}
SIMULATOR_INLINE void LM2GM(const void* source, void* target, int bytes) {
  LM2GM_ASYNC(source, target, bytes);
  mfence_lm();
}

// XTDK's headers, and the launch syntax. It comes before the rules, which use its names.
#pragma once

// clang-format off
#include "xpu/runtime.h"
#include "xpu/kernel/xtdk.h"
#include "xpu/kernel/xtdk_math.h"
#include "xpu/kernel/xtdk_simd.h"
#include "xpu/kernel/xtdk_atomic_sm_xpu3.h"

#include "backends/xpu/kernels.h"

// A host compiler cannot parse this, so the simulator brings its own.
#ifndef FASTGEN_XPU_LAUNCH
#define FASTGEN_XPU_LAUNCH(kernel, clusters, cores, stream, ...) \
  kernel<<<clusters, cores, stream>>>(__VA_ARGS__)
#endif
// clang-format on

#define FASTGEN_XPU_DEFINE_LAUNCH(kernel)                                                         \
  template <class... Args>                                                                        \
  int kernel##_launcher<void(Args...)>::on(Grid grid, Args... args) {                             \
    return FASTGEN_XPU_LAUNCH(kernel, grid.clusters, kCores, static_cast<XPUStream>(grid.stream), \
                              args...);                                                           \
  }                                                                                               \
  template struct kernel##_launcher<kernel##_type>

// How host code, built by the host compiler, starts kernels, built by XTDK. C++11.
#pragma once

namespace fastgen {
namespace xpu {

// int64_t is `long` on the host and `long long` on the device, so neither side uses it here.
typedef long long Int64;

constexpr int kCores = 64;
// A P800's. A card with fewer runs the excess in turns.
constexpr int kMaxClusters = 12;

enum FloatType { kFloat32, kFloat16, kBFloat16 };

struct Grid {
  int clusters;
  void* stream;
};

}  // namespace xpu
}  // namespace fastgen

// Declares `int launch_<kernel>::on(Grid, parameters...)`, which is 0 on success. The kernel's file
// defines it with FASTGEN_XPU_DEFINE_LAUNCH, since only XTDK can parse a launch.
#define FASTGEN_XPU_KERNEL(kernel, ...)     \
  typedef void kernel##_type(__VA_ARGS__);  \
  template <class Signature>                \
  struct kernel##_launcher;                 \
  template <class... Args>                  \
  struct kernel##_launcher<void(Args...)> { \
    static int on(Grid grid, Args... args); \
  };                                        \
  typedef kernel##_launcher<kernel##_type> launch_##kernel

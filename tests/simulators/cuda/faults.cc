// A program whose one argument plants a fault in a small kernel, to show that it is caught.
#include <cstdio>
#include <string>
#include <vector>

#include "backends/cuda/device.h"

namespace {

using namespace fastgen::cuda;

enum Fault { kNone, kNoBarrier, kDivergence, kEarlyExit, kGlobalOverrun, kSharedOverrun };
constexpr int kThreads = 96;

__global__ void reverse_kernel(int* values, Fault fault) {
  int* const staged = &shared_memory<int>();
  staged[thread() + (fault == kSharedOverrun)] = values[thread()];
  if (fault == kEarlyExit && warp() == 1) return;
  if (fault == kDivergence && thread() == 40) {
    __syncthreads();
  } else if (fault != kNoBarrier) {
    __syncthreads();
  }
  values[thread() + (fault == kGlobalOverrun)] = staged[threads() - 1 - thread()];
}

}  // namespace

int main(int, char** arguments) {
  const std::string name = arguments[1];
  const Fault fault = name == "no-barrier"       ? kNoBarrier
                      : name == "divergence"     ? kDivergence
                      : name == "early-exit"     ? kEarlyExit
                      : name == "global-overrun" ? kGlobalOverrun
                      : name == "shared-overrun" ? kSharedOverrun
                                                 : kNone;
  const Grid grid{1, name == "too-many-threads" ? 1025 : kThreads,
                  name == "too-much-shared" ? 65 << 10 : kThreads * sizeof(int)};
  std::vector<int> values(kThreads);
  for (int index = 0; index < kThreads; ++index) values[index] = index;
  try {
    const fastgen::Context context{name == "default-stream" ? nullptr : simulator::stream()};
    launch(reverse_kernel, grid, context, values.data(), fault);
  } catch (const std::exception& error) {
    return std::fprintf(stderr, "%s\n", error.what()), 1;
  }
  for (int index = 0; index < kThreads; ++index) {
    if (values[index] == kThreads - 1 - index) continue;
    return std::fprintf(stderr, "wrong result: %d at %d\n", values[index], index), 1;
  }
  return 0;
}

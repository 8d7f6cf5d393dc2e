// Runs a grid, with a fiber per thread.
//
// Blocks run one at a time, in a random order. Between two barriers so do the warps, each as far as
// it can get, and between two shuffles so do a warp's lanes. A missing barrier thus shows as a read
// of poison or of a stale value. FASTGEN_SIMULATOR_SEED changes the orders.
#include <algorithm>
#include <cstdlib>
#include <map>
#include <random>
#include <utility>
#include <vector>

#include "cuda_runtime.h"
#include "fiber.h"

dim3 threadIdx, blockIdx, blockDim;

namespace simulator {
namespace {

constexpr unsigned kWarp = 32, kMaxThreads = 1024;
constexpr size_t kSharedWithoutAsking = 48 << 10, kMaxShared = 64 << 10;  // of sm_75

enum class State { kFinished, kAtWarpBarrier, kAtPartialBarrier, kAtBlockBarrier };

struct Thread {
  Fiber fiber;
  bool started = false;
  State state;
  Site site;
};

Thread threads[kMaxThreads];
Fiber scheduler;
void (*kernel_body)(const void*);
const void* kernel_closure;
unsigned char* shared;
std::map<const void*, size_t> shared_limits;
// A lane may offer its next value before another has read the last one.
uint64_t offered[kWarp], exchanged[kWarp];
unsigned lanes[kWarp], lanes_left;  // the order of the warp that is running

std::minstd_rand& generator() {
  const char* const seed = std::getenv("FASTGEN_SIMULATOR_SEED");
  static std::minstd_rand instance(seed ? std::atoi(seed) + 1 : 1);
  return instance;
}

void shuffle_range(unsigned* items, unsigned first, unsigned count) {
  static std::minstd_rand& random = generator();
  for (unsigned index = 0; index < count; ++index) {
    const unsigned place = uint64_t{random()} * (index + 1) >> 31;
    if (place != index) items[index] = items[place];
    items[place] = first + index;
  }
}

void run_next_lane(Fiber& from) {
  if (lanes_left == 0) return from.switch_to(scheduler);
  threadIdx.x = lanes[--lanes_left];
  from.switch_to(threads[threadIdx.x].fiber);
}

void wait(State state, Site site) {
  Thread& thread = threads[threadIdx.x];
  thread.state = state;
  thread.site = site;
  run_next_lane(thread.fiber);
}

void thread_main() {
  while (true) {
    kernel_body(kernel_closure);
    wait(State::kFinished, {"the kernel's end", 0});
  }
}

cudaError_t check_converged(unsigned a, unsigned b) {
  const Site &first = threads[a].site, &second = threads[b].site;
  if (threads[a].state == threads[b].state && first.line == second.line &&
      (first.file == second.file || std::strcmp(first.file, second.file) == 0)) {
    return cudaSuccess;
  }
  return failure("divergent barrier in block %u: thread %u is at %s:%d, and thread %u at %s:%d",
                 blockIdx.x, a, first.file, first.line, b, second.file, second.line);
}

// Until all its lanes are at a block barrier or have finished.
cudaError_t run_warp(unsigned first) {
  const unsigned count = std::min(kWarp, blockDim.x - first);
  while (true) {
    shuffle_range(lanes, first, lanes_left = count);
    run_next_lane(scheduler);
    for (unsigned lane = 1; lane < count; ++lane) {
      if (const cudaError_t error = check_converged(first, first + lane)) return error;
    }
    const Thread& leader = threads[first];
    if (leader.state == State::kFinished || leader.state == State::kAtBlockBarrier) {
      return cudaSuccess;
    }
    if (leader.state == State::kAtPartialBarrier || count < kWarp) {
      return failure("%s:%d needs a whole warp", leader.site.file, leader.site.line);
    }
    std::memcpy(exchanged, offered, sizeof offered);
  }
}

cudaError_t run_block() {
  const unsigned count = (blockDim.x + kWarp - 1) / kWarp;
  unsigned warps[kMaxThreads / kWarp];
  do {
    shuffle_range(warps, 0, count);
    for (unsigned index = 0; index < count; ++index) {
      if (const cudaError_t error = run_warp(warps[index] * kWarp)) return error;
      if (const cudaError_t error = check_converged(warps[0] * kWarp, warps[index] * kWarp)) {
        return error;
      }
    }
  } while (threads[0].state != State::kFinished);
  return cudaSuccess;
}

cudaError_t check_launch(const cudaLaunchConfig_t& config, const void* kernel) {
  const dim3 grid = config.gridDim, block = config.blockDim;
  const auto allowed = shared_limits.find(kernel);
  const size_t limit = allowed == shared_limits.end() ? kSharedWithoutAsking : allowed->second;
  if (grid.x < 1 || grid.x > INT32_MAX || block.x < 1 || block.x > kMaxThreads ||
      config.dynamicSmemBytes > limit) {
    return failure("illegal launch: %u blocks of %u threads, with %zu bytes of shared memory",
                   grid.x, block.x, config.dynamicSmemBytes);
  }
  if (grid.y != 1 || grid.z != 1 || block.y != 1 || block.z != 1) {
    return failure("only one-dimensional launches are simulated");
  }
  return config.stream == stream() ? cudaSuccess : failure("launch on another stream");
}

}  // namespace

unsigned char* shared_memory() { return shared; }

void block_barrier(Site site) { wait(State::kAtBlockBarrier, site); }

const uint64_t* exchange(unsigned mask, uint64_t value, Site site) {
  offered[threadIdx.x % kWarp] = value;
  wait(mask == ~0u ? State::kAtWarpBarrier : State::kAtPartialBarrier, site);
  return exchanged;
}

cudaError_t allow_shared_memory(const void* kernel, int bytes) {
  if (size_t(bytes) > kMaxShared) return failure("%d bytes of shared memory is too much", bytes);
  shared_limits[kernel] = bytes;
  return cudaSuccess;
}

cudaError_t launch(const cudaLaunchConfig_t& config, const void* kernel, void (*body)(const void*),
                   const void* closure) {
  if (const cudaError_t error = check_launch(config, kernel)) return error;
  ++counters.launches;
  counters.blocks += config.gridDim.x;
  kernel_body = body;
  kernel_closure = closure;
  blockDim = config.blockDim;
  for (unsigned index = 0; index < blockDim.x; ++index) {
    if (!std::exchange(threads[index].started, true)) threads[index].fiber.start(&thread_main);
  }
  // On the heap and of the exact size, so that the sanitizer sees an access past its end.
  std::vector<unsigned char> memory(config.dynamicSmemBytes);
  shared = memory.data();
  std::vector<unsigned> blocks(config.gridDim.x);
  shuffle_range(blocks.data(), 0, blocks.size());
  for (const unsigned block : blocks) {
    blockIdx = {block, 0, 0};
    if (shared) std::memset(shared, 0xff, memory.size());  // NaN as a float, -1 as an integer
    if (const cudaError_t error = run_block()) {
      for (unsigned index = 0; index < blockDim.x; ++index) {
        threads[index].fiber.abandon();
        threads[index].started = false;
      }
      return error;
    }
  }
  return cudaSuccess;
}

}  // namespace simulator

// Registers the CUDA kernels as "cuda-simulator", a back end for arrays in host memory.
#include "core/backend.h"

#include <mutex>
#include <utility>

#include "backends/cuda/kernels.h"
#include "cuda_runtime.h"

namespace fastgen {
namespace {

std::mutex device;

void* poisoned_scratch(void* caller, size_t bytes) {
  ++simulator::counters.allocations;
  void* const memory = static_cast<const Context*>(caller)->scratch(bytes);
  return bytes ? std::memset(memory, 0xff, bytes) : memory;
}

template <size_t kIndex>
void entry(const void* op, const Context& context) {
  const std::lock_guard<std::mutex> lock(device);
  Context caller = context;
  cuda::kernel_table().kernels[kIndex].run(op,
                                           {simulator::stream(), 0, &poisoned_scratch, &caller});
}

template <size_t... kIndex>
bool register_simulator(std::index_sequence<kIndex...>) {
  static Kernel kernels[] = {{nullptr, &entry<kIndex>}...};
  const KernelTable table = cuda::kernel_table();
  for (size_t index = 0; index < table.count; ++index) kernels[index].op = table.kernels[index].op;
  register_backend({"cuda-simulator", Device::kCpu, {kernels, table.count}, ""}, false);
  return true;
}

[[maybe_unused]] const bool registered =
    register_simulator(std::make_index_sequence<AllOps::kCount>());

}  // namespace
}  // namespace fastgen

// Read through ctypes.
extern "C" __attribute__((visibility("default"))) const void* fastgen_simulator_counters() {
  return &simulator::counters;
}

// Registers the XPU's ops as a back end for host tensors, which stand for the device's.
#include "core/backend.h"

#include <cstring>
#include <deque>
#include <mutex>
#include <utility>

#include "backends/xpu/host/ops.h"
#include "global_memory.h"
#include "ops/schemas.h"

namespace fastgen::xpu {
namespace {

using ScratchBlocks = std::deque<std::vector<uint8_t>>;

void* allocate(void* owner, size_t bytes) {
  constexpr uint8_t kGarbage = 0xa5;
  auto& block = static_cast<ScratchBlocks*>(owner)->emplace_back(bytes, kGarbage);
  return simulator::map_global(block.data(), bytes, true);
}

void read_scratch(void*, const void* scratch, void* host, size_t bytes) {
  std::memcpy(host, simulator::host_address(scratch), bytes);
}

void simulate(const Kernel& kernel, const void* host_op) {
  static std::mutex one_card;
  const std::lock_guard<std::mutex> lock(one_card);
  const Schema& schema =
      *std::find_if(all_schemas().begin(), all_schemas().end(),
                    [&](const Schema& each) { return std::strcmp(each.name, kernel.op) == 0; });
  OpStorage op = *static_cast<const OpStorage*>(host_op);
  simulator::unmap_all_global();
  for (const Field& field : schema.fields) {
    if (!field.has_tensor() || field.on_host) continue;
    Tensor& tensor = field.tensor(&op);
    if (!tensor.data) continue;
    tensor.data = simulator::map_global(tensor.data, tensor.size() * size_of(tensor.dtype),
                                        field.role != Role::kIn);
  }
  ScratchBlocks scratch;
  kernel.run(&op, Context{nullptr, 0, &allocate, &scratch, &read_scratch});
}

template <size_t... kIndex>
bool register_simulator(std::index_sequence<kIndex...>) {
  static const Kernel kernels[] = {{kKernels[kIndex].op, [](const void* op, const Context&) {
                                      simulate(kKernels[kIndex], op);
                                    }}...};
  register_backend({"xpu-simulator", Device::kCpu, {kernels, std::size(kernels)}, ""}, false);
  return true;
}

[[maybe_unused]] const bool registered =
    register_simulator(std::make_index_sequence<std::size(kKernels)>());

}  // namespace
}  // namespace fastgen::xpu

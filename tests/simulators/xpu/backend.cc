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

// It comes from the binding if that has a way to read it back, as Paddle's has.
struct ScratchMemory {
  const Context& binding;
  std::deque<std::vector<uint8_t>> own_blocks;

  static void* allocate(void* owner, size_t bytes) {
    constexpr int kGarbage = 0xa5;
    auto& self = *static_cast<ScratchMemory*>(owner);
    void* const block = self.binding.read_scratch ? self.binding.scratch(bytes)
                                                  : self.own_blocks.emplace_back(bytes + 1).data();
    return simulator::map_global(std::memset(block, kGarbage, bytes), bytes, true);
  }

  static void read(void* owner, const void* scratch, void* host, size_t bytes) {
    const Context& binding = static_cast<ScratchMemory*>(owner)->binding;
    const void* const block = simulator::host_address(scratch);
    if (binding.read_scratch) return binding.read_scratch(binding.owner, block, host, bytes);
    std::memcpy(host, block, bytes);
  }
};

void simulate(const Kernel& kernel, const void* host_op, const Context& binding) {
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
  ScratchMemory scratch{binding, {}};
  kernel.run(&op, Context{nullptr, 0, &ScratchMemory::allocate, &scratch, &ScratchMemory::read});
}

template <size_t... kIndex>
bool register_simulator(std::index_sequence<kIndex...>) {
  static const Kernel kernels[] = {
      {kKernels[kIndex].op,
       [](const void* op, const Context& context) { simulate(kKernels[kIndex], op, context); }}...};
  register_backend({"xpu-simulator", Device::kCpu, {kernels, std::size(kernels)}, ""}, false);
  return true;
}

[[maybe_unused]] const bool registered =
    register_simulator(std::make_index_sequence<std::size(kKernels)>());

}  // namespace
}  // namespace fastgen::xpu

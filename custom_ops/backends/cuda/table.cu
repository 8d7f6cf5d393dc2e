#include <vector>

#include "backends/cuda/device.h"
#include "backends/cuda/kernels.h"

namespace fastgen::cuda {
namespace {

// A launch goes to the thread's current device, which need not be the one that holds the tensors.
class DeviceScope {
 public:
  explicit DeviceScope(int device) : device_(device) {
    check(cudaGetDevice(&earlier_));
    if (earlier_ != device_) check(cudaSetDevice(device_));
  }
  ~DeviceScope() {
    if (earlier_ != device_) cudaSetDevice(earlier_);
  }

 private:
  int device_, earlier_ = 0;
};

template <class Op>
void entry(const void* op, const Context& context) {
  const DeviceScope scope(context.device_index);
  run(*static_cast<const Op*>(op), context);
}

// The first overload is viable if kernels.h declares the op.
template <class Op>
auto add(std::vector<Kernel>& kernels, const Op* op) -> decltype(run(*op, Context{})) {
  static_assert(sizeof(Op) + 512 <= 4096,
                "with its companions, too large for a kernel's parameters");
  kernels.push_back({Op::kName, &entry<Op>});
}
void add(std::vector<Kernel>&, const void*) {}

template <class... Ops>
std::vector<Kernel> kernels_of(OpList<Ops...>) {
  std::vector<Kernel> kernels;
  (add(kernels, static_cast<const Ops*>(nullptr)), ...);
  return kernels;
}

}  // namespace

KernelTable kernel_table() {
  static const auto& kernels = *new std::vector<Kernel>(kernels_of(AllOps{}));  // outlives exit()
  return {kernels.data(), kernels.size()};
}

}  // namespace fastgen::cuda

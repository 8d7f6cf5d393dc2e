#include "core/backend.h"

#include "backends/xpu/host/ops.h"

namespace fastgen::xpu {
namespace {

[[maybe_unused]] const bool registered =
    (register_backend({"xpu", Device::kXpu, {kKernels, std::size(kKernels)}, ""}, true), true);

}  // namespace
}  // namespace fastgen::xpu

// The back ends that are loaded, and the choice among them.
#pragma once

#include <string>
#include <vector>

#include "core/context.h"
#include "core/schema.h"

namespace fastgen {

enum class Device { kCpu, kCuda, kXpu, kOther };
inline constexpr const char* kDeviceNames[] = {"cpu", "gpu", "xpu", "another device"};

struct Backend {
  std::string name;
  Device device;  // where the memory that it works on lives
  KernelTable table;
  std::string unavailable;  // why it cannot run on this machine; empty if it can

  KernelFunction find(const char* op) const;
};

// A back end's library calls this as it loads. One that `is_default` serves its device's tensors.
void register_backend(Backend backend, bool is_default);
std::vector<const Backend*> registered_backends();

// Makes the calling thread use `backend` for tensors on its device; null restores the defaults.
// Returns the earlier choice.
const Backend* force_backend(const Backend* backend);

// Null if no back end serves the device.
const Backend* backend_for(Device device);

// Fails if there is no such kernel.
KernelFunction kernel_for(const Schema& schema, Device device);

}  // namespace fastgen

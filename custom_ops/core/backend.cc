#include "core/backend.h"

#include <atomic>
#include <cstring>
#include <deque>
#include <mutex>

namespace fastgen {
namespace {

struct Registry {
  std::mutex mutex;
  std::deque<Backend> backends;
};

Registry& registry() {
  static Registry* const instance = new Registry;  // never freed: threads may outlive exit()
  return *instance;
}

std::atomic<const Backend*> defaults[static_cast<int>(Device::kOther) + 1];
thread_local const Backend* forced = nullptr;

}  // namespace

KernelFunction Backend::find(const char* op) const {
  for (size_t index = 0; index < table.count; ++index) {
    if (std::strcmp(table.kernels[index].op, op) == 0) return table.kernels[index].run;
  }
  return nullptr;
}

void register_backend(Backend backend, bool is_default) {
  const std::lock_guard<std::mutex> lock(registry().mutex);
  const Backend& stored = registry().backends.emplace_back(std::move(backend));
  if (is_default) defaults[static_cast<int>(stored.device)] = &stored;
}

std::vector<const Backend*> registered_backends() {
  const std::lock_guard<std::mutex> lock(registry().mutex);
  std::vector<const Backend*> all;
  for (const Backend& backend : registry().backends) all.push_back(&backend);
  return all;
}

const Backend* force_backend(const Backend* backend) {
  const Backend* earlier = forced;
  forced = backend;
  return earlier;
}

const Backend* backend_for(Device device) {
  return forced && forced->device == device ? forced : defaults[static_cast<int>(device)].load();
}

KernelFunction kernel_for(const Schema& schema, Device device) {
  const Backend* backend = backend_for(device);
  if (!backend) {
    fail(schema.name, "the tensors are on %s, and this build of fastgen has no back end for it",
         kDeviceNames[static_cast<int>(device)]);
  }
  if (!backend->unavailable.empty()) fail(schema.name, "%s", backend->unavailable.c_str());
  const KernelFunction kernel = backend->find(schema.name);
  if (!kernel) fail(schema.name, "the %s back end has no such kernel", backend->name.c_str());
  return kernel;
}

}  // namespace fastgen

// A Paddle plug-in device named "plugin", with two cards and no kernels. Its tensors are on a real
// non-CPU place, and Paddle runs each stock op by copying the inputs to a CPU kernel.
#include <dlfcn.h>
#include <execinfo.h>

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "paddle/phi/backends/device_ext.h"

namespace {

constexpr size_t kCards = 2;
constexpr size_t kMemory = size_t{4} << 30;
constexpr size_t kAlignment = 64;
// Memory holds each byte inverted, so code that reads it in place, as if on the host, goes wrong.
constexpr unsigned char kInverted = 0xff;

std::mutex mutex;
std::atomic<bool> watching{false};
std::vector<size_t> reads;
thread_local int current_card = 0;

// Whether this copy feeds a CPU kernel that stands in for the device's. A card would not make it.
bool feeds_stand_in_kernel() {
  static std::unordered_map<void*, bool> known;  // dladdr is slow in libraries as large as Paddle's
  void* frames[16];
  const int depth = backtrace(frames, 16);
  for (int index = 0; index < depth; ++index) {
    const auto [entry, is_new] = known.try_emplace(frames[index], false);
    Dl_info symbol;
    if (is_new && dladdr(frames[index], &symbol) && symbol.dli_sname) {
      // The CPU's index_select fetches its index itself.
      entry->second = std::strstr(symbol.dli_sname, "experimental11PrepareData") ||
                      std::strstr(symbol.dli_sname, "experimental12index_select");
    }
    if (entry->second) return true;
  }
  return false;
}

C_Status copy_inverting(C_Device, void* target, const void* source, size_t bytes) {
  auto* const to = static_cast<unsigned char*>(target);
  const auto* const from = static_cast<const unsigned char*>(source);
  for (size_t index = 0; index < bytes; ++index) to[index] = from[index] ^ kInverted;
  return C_SUCCESS;
}

C_Status copy_to_host(C_Device device, void* target, const void* source, size_t bytes) {
  if (watching) {
    const std::lock_guard<std::mutex> lock(mutex);
    if (!feeds_stand_in_kernel()) reads.push_back(bytes);
  }
  return copy_inverting(device, target, source, bytes);
}

C_Status copy_within(C_Device, void* target, const void* source, size_t bytes) {
  std::memmove(target, source, bytes);
  return C_SUCCESS;
}

template <auto Copy>
C_Status on_stream(C_Device device, C_Stream, void* target, const void* source, size_t bytes) {
  return Copy(device, target, source, bytes);
}

C_Status allocate(C_Device, void** pointer, size_t bytes) {
  return posix_memalign(pointer, kAlignment, bytes) == 0 ? C_SUCCESS : C_FAILED;
}

C_Status release(C_Device, void* pointer, size_t) { return std::free(pointer), C_SUCCESS; }

// Everything is done by the time its call returns, so streams and events have no state.
template <class... Arguments>
C_Status succeed(Arguments...) {
  return C_SUCCESS;
}

template <class Handle>
C_Status create(C_Device, Handle* handle) {
  static char placeholder;
  return *handle = reinterpret_cast<Handle>(&placeholder), C_SUCCESS;
}

}  // namespace

extern "C" {

// Starts noting the size of each read of device memory by the host.
void plugin_watch_reads() {
  const std::lock_guard<std::mutex> lock(mutex);
  reads.clear();
  watching = true;
}

// Stops, and returns how many reads there were.
size_t plugin_count_reads() { return watching = false, reads.size(); }

size_t plugin_read_bytes(size_t index) { return reads.at(index); }

void InitPlugin(CustomRuntimeParams* params) {
  PADDLE_CUSTOM_RUNTIME_CHECK_VERSION(params);
  params->device_type = const_cast<char*>("plugin");
  params->sub_device_type = const_cast<char*>("v1");
  C_DeviceInterface& api = *params->interface;
  api = {};
  api.size = sizeof api;

  api.get_device_count = [](size_t* count) { return *count = kCards, C_SUCCESS; };
  api.get_device_list = [](size_t* cards) {
    for (size_t card = 0; card < kCards; ++card) cards[card] = card;
    return C_SUCCESS;
  };
  api.set_device = [](C_Device device) { return current_card = device->id, C_SUCCESS; };
  api.get_device = [](C_Device device) { return device->id = current_card, C_SUCCESS; };

  api.create_stream = create<C_Stream>;
  api.create_event = create<C_Event>;
  api.destroy_stream = api.synchronize_stream = api.query_stream = succeed;
  api.destroy_event = api.synchronize_event = api.query_event = succeed;
  api.record_event = api.stream_wait_event = succeed;
  api.synchronize_device = succeed;

  api.device_memory_allocate = api.host_memory_allocate = allocate;
  api.device_memory_deallocate = api.host_memory_deallocate = release;
  api.device_memory_set = [](C_Device, void* pointer, unsigned char value, size_t bytes) {
    return std::memset(pointer, value ^ kInverted, bytes), C_SUCCESS;
  };
  api.device_memory_stats = [](C_Device, size_t* total, size_t* free) {
    return *total = *free = kMemory, C_SUCCESS;
  };
  api.device_min_chunk_size = [](C_Device, size_t* bytes) {
    return *bytes = kAlignment, C_SUCCESS;
  };
  api.memory_copy_h2d = copy_inverting;
  api.memory_copy_d2h = copy_to_host;
  api.memory_copy_d2d = copy_within;
  api.async_memory_copy_h2d = on_stream<copy_inverting>;
  api.async_memory_copy_d2h = on_stream<copy_to_host>;
  api.async_memory_copy_d2d = on_stream<copy_within>;
}
}

#include "core.h"

#include <cstring>

#include "global_memory.h"
#include "simulator.h"

namespace simulator {

void Core::check_no_copy_in_flight(const void* address, size_t bytes, bool writes) const {
  const char* const start = static_cast<const char*>(address);
  for (const Copy& copy : copies) {
    if (start < copy.local + copy.bytes && copy.local < start + bytes && (writes || copy.inward)) {
      fault("%s before an asynchronous copy's fence", writes ? "a write" : "a read");
    }
  }
}

void Core::check_fenced(const void* address, size_t bytes, const char* use) const {
  const size_t depth = depth_of(address);
  for (size_t word = (depth - bytes) / 4; word <= (depth - 1) / 4; ++word) {
    if (local_writes[word] == local_fences) fault("no fence between a write and %s", use);
  }
}

void fence(bool local, bool shared) {
  Core& core = *current;
  core.shared_fences += shared;
  if (!local) return;
  ++core.local_fences;
  for (const Core::Copy& copy : core.copies) {
    if (copy.inward) {
      std::memcpy(copy.local, copy.global, copy.bytes);
    } else {
      std::memcpy(copy.global, copy.local, copy.bytes);
    }
  }
  core.copies.clear();
}

void start_copy(const void* global, const void* local, int bytes, Size room, bool inward) {
  Core& core = *current;
  if (bytes <= 0) fault("a copy of %d bytes", bytes);
  if (Size(bytes) > room || !core.holds(local, bytes)) {
    fault("a copy of %d bytes that does not lie within its local buffer", bytes);
  }
  core.check_no_copy_in_flight(local, bytes, inward);
  core.check_fenced(local, bytes, "a copy");
  char* const memory = access_global(global, bytes, !inward, cluster_id() * core_num() + core.id);
  core.copies.push_back(
      {memory, static_cast<char*>(const_cast<void*>(local)), Size(bytes), inward});
}

Vector load_vector(const float* source) {
  Vector vector;
  if (uintptr_t(source) % sizeof vector) fault("a misaligned vector access");
  if (!current->holds(source, sizeof vector)) fault("a vector access outside local memory");
  current->access_local(source, sizeof vector, false);
  current->check_fenced(source, sizeof vector, "a vector access");
  std::memcpy(&vector, source, sizeof vector);
  return vector;
}

int lanes_above(float scalar, Vector vector, bool or_equal) {
  int mask = 0;
  for (int lane = 0; lane < 16; ++lane) {
    const float value = vector.lanes[lane];
    if (value != value) fault("a vector comparison with NaN, whose result is unknown");
    mask |= ((scalar < value) | (or_equal & (scalar == value))) << lane;
  }
  return mask;
}

}  // namespace simulator

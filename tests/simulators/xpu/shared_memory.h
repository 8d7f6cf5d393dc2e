// A cluster's shared memory: the kernels' static variables, with a record of each word's use.
#pragma once

#include <cstddef>

namespace simulator {

enum class Access { kRead, kWrite, kAtomic };

// Another cluster starts: nothing is written yet.
void reset_shared();
// All cores have reached a barrier.
void pass_barrier();

void access_shared(const void* address, size_t bytes, Access access);

}  // namespace simulator

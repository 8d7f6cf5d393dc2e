#pragma once

#include <cstdint>

#include "backends/cpu/integers.h"

namespace fastgen::cpu {

inline constexpr int kMaxThreads = 1024;

void set_default_threads(int count);
// Sets the calling thread's count, 0 for the default, and returns the earlier one.
int limit_threads(int count);
// How many threads this thread's ops use, itself included.
int thread_count();

// Runs task(body, index) for each index below `count`, and rethrows an exception of any of them.
// While another thread has the pool, the caller does all the work itself.
void run_tasks(int count, void (*task)(const void* body, int index), const void* body);

// Calls body(begin, end) on ranges that cover [0, count). `cost` is roughly the number of elements
// that one item touches; too little work stays on the calling thread.
template <class Body>
FASTGEN_INLINE void parallel_for(int64_t count, int64_t cost, const Body& body) {
  constexpr int64_t kLeastTaskCost = 16384;  // a few microseconds, well above a hand-over
  constexpr int64_t kTasksPerThread = 8;     // so that a thread that falls behind delays little
  const int threads = thread_count();
  const int64_t affordable = count / divide_up(kLeastTaskCost, larger(cost, 1));
  const int64_t tasks = threads > 1 ? smaller(affordable, threads * kTasksPerThread) : 1;
  if (tasks <= 1) {
    if (count > 0) body(int64_t{0}, count);
    return;
  }
  const auto task = [&](int index) { body(count * index / tasks, count * (index + 1) / tasks); };
  run_tasks(
      tasks, [](const void* erased, int index) { (*static_cast<decltype(&task)>(erased))(index); },
      &task);
}

}  // namespace fastgen::cpu

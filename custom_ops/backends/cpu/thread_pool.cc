#include "backends/cpu/thread_pool.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "backends/cpu/simd/float_mode.h"

namespace fastgen::cpu {
namespace {

// Longer than the gaps between the ops of a step, and between steps; then an idle worker sleeps.
constexpr std::chrono::microseconds kSpinTime{500};

// Tasks are claimed one at a time, so a job never waits for a worker that is asleep or descheduled.
class Pool {
 public:
  // False if another thread is using the pool.
  bool try_run(int threads, int count, void (*task)(const void*, int), const void* body) {
    const std::unique_lock<std::mutex> owner(owner_, std::try_to_lock);
    if (!owner) return false;
    start_workers(threads - 1);
    task_ = task;
    body_ = body;
    unfinished_.store(count, std::memory_order_relaxed);
    ticket_.store({0, uint16_t(count), uint16_t(threads), uint16_t(count)});
    if (sleepers_.load() > 0) {
      const std::lock_guard<std::mutex> lock(mutex_);
      wake_.notify_all();
    }
    work(0);
    for (int spins = 1; unfinished_.load(std::memory_order_acquire) > 0; ++spins) relax(spins);
    if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
    return true;
  }

 private:
  // One word, so that a claim cannot mix two jobs. Threads claim places from both ends, and the
  // second half is reversed: so two threads each run forwards through a half, as prefetchers want.
  struct alignas(8) Ticket {
    uint16_t begin, end, threads, count;
    bool is_open_to(int thread) const { return begin < end && thread < threads; }
  };

  // Yielding now and then lets the awaited thread run when cores are oversubscribed.
  static void relax(int spins) { spins % 256 ? pause_briefly() : std::this_thread::yield(); }

  void start_workers(int wanted) {
    try {
      for (; workers_ < wanted; ++workers_) std::thread(&Pool::serve, this, workers_ + 1).detach();
    } catch (const std::system_error&) {
      // The process is at its thread limit; those that exist do the work.
    }
  }

  void work(int thread) {
    Ticket ticket = ticket_.load();
    while (ticket.is_open_to(thread)) {
      Ticket rest = ticket;
      const int place = thread % 2 ? --rest.end : rest.begin++;
      if (!ticket_.compare_exchange_weak(ticket, rest)) continue;
      const int half = (ticket.count + 1) / 2;
      const int index = place < half ? place : ticket.count - 1 - (place - half);
      try {
        task_(body_, index);
      } catch (...) {
        const std::lock_guard<std::mutex> lock(mutex_);
        error_ = std::current_exception();
      }
      unfinished_.fetch_sub(1, std::memory_order_release);
      ticket = ticket_.load();
    }
  }

  void serve(int thread) {
    [[maybe_unused]] const StandardFloatMode mode;
    const auto has_work = [&] { return ticket_.load().is_open_to(thread); };
    for (;;) {
      work(thread);
      const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
      for (int spins = 1; !has_work(); ++spins) {
        relax(spins);
        if (spins % 64 || std::chrono::steady_clock::now() < deadline) continue;
        std::unique_lock<std::mutex> lock(mutex_);
        ++sleepers_;
        // Any job of this worker's ends the sleep, even one that others finish first.
        if (!has_work()) wake_.wait(lock);
        --sleepers_;
        if (thread < ticket_.load().threads) break;
      }
    }
  }

  std::mutex owner_, mutex_;
  std::condition_variable wake_;
  std::exception_ptr error_;
  int workers_ = 0;
  alignas(64) std::atomic<Ticket> ticket_{};
  void (*task_)(const void*, int) = nullptr;
  const void* body_ = nullptr;
  std::atomic<int> sleepers_{0};
  alignas(64) std::atomic<int> unfinished_{0};
};

// A forked child has none of the workers and may inherit held locks, so it starts afresh.
Pool* pool = (pthread_atfork(nullptr, nullptr, [] { pool = new Pool; }), new Pool);

std::atomic<int> default_threads{1};
thread_local int thread_limit = 0;

}  // namespace

void set_default_threads(int count) { default_threads = count; }

int limit_threads(int count) { return std::exchange(thread_limit, count); }

int thread_count() { return thread_limit ? thread_limit : default_threads.load(); }

void run_tasks(int count, void (*task)(const void*, int), const void* body) {
  if (pool->try_run(smaller(thread_count(), count), count, task, body)) return;
  for (int index = 0; index < count; ++index) task(body, index);
}

}  // namespace fastgen::cpu

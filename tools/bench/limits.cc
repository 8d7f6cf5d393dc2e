// Prints this machine's read bandwidth in GB/s and float32 multiply-add rate in GFLOP/s, for a
// number of threads. Compile with -O2 -march=native -ffp-contract=fast.
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

namespace {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif
typedef float Vector __attribute__((vector_size(kVectorBytes)));

constexpr size_t kBytesPerThread = size_t{256} << 20;
constexpr int kChains = 12, kSteps = 10'000'000;
volatile float sink;

template <class Work>
double best_seconds(int threads, Work work) {
  double best = 1e9;
  for (int round = 0; round < 8; ++round) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::thread> running;
    for (int thread = 0; thread < threads; ++thread) running.emplace_back(work, thread);
    for (std::thread& thread : running) thread.join();
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    best = std::min(best, took.count());
  }
  return best;
}

// Some CPUs read fastest in one stream, and some in several.
template <int kStreams>
void read_all(const Vector* memory) {
  constexpr size_t kLength = kBytesPerThread / sizeof(Vector) / kStreams;
  Vector sums[kStreams] = {};
  for (size_t index = 0; index < kLength; ++index) {
#pragma GCC unroll 4
    for (int stream = 0; stream < kStreams; ++stream)
      sums[stream] += memory[stream * kLength + index];
  }
  for (const Vector sum : sums) sink = sum[0] + sum[kVectorBytes / 4 - 1];
}

void multiply_add(int) {
  const Vector factor = Vector{} + sink;
  Vector sums[kChains];
  for (int chain = 0; chain < kChains; ++chain) sums[chain] = Vector{} + float(chain);
  for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll 16
    for (int chain = 0; chain < kChains; ++chain) sums[chain] += factor * sums[chain];
  }
  for (const Vector sum : sums) sink = sum[0] * 0 + sum[kVectorBytes / 4 - 1] * 0;
}

}  // namespace

int main(int, char** arguments) {
  const int threads = std::atoi(arguments[1]);
  const size_t bytes = threads * kBytesPerThread;
  auto* const memory = static_cast<Vector*>(std::aligned_alloc(2 << 20, bytes));
  madvise(memory, bytes, MADV_HUGEPAGE);
  std::memset(static_cast<void*>(memory), 0, bytes);
  const auto seconds_for = [&](void (*read)(const Vector*)) {
    return best_seconds(
        threads, [&](int thread) { read(memory + thread * kBytesPerThread / sizeof(Vector)); });
  };
  const double reading = std::min(seconds_for(read_all<1>), seconds_for(read_all<4>));
  const double operations = 2.0 * threads * kSteps * kChains * (kVectorBytes / 4);
  std::printf("%.1f %.1f\n", bytes / reading / 1e9,
              operations / best_seconds(threads, multiply_add) / 1e9);
}

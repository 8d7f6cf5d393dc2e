// One kernel serves prefill and decode, since only the device knows which rows are which.
//
// A block takes up to kQueries query vectors that share a key head: those of one row, or of
// neighbouring rows of one sequence. It stages each tile of keys and values in shared memory once
// for all of them, and keeps a running softmax. When that leaves the card idle, the keys are split
// among several blocks, and a last kernel merges their results.
#include "backends/cuda/floats.h"
#include "backends/cuda/kernels.h"

namespace fastgen::cuda {
namespace {

constexpr int kWarps = 4, kPerWarp = 4, kQueries = kWarps * kPerWarp;
constexpr int kThreads = kWarps * kWarp;
constexpr int kKeys = kWarp;  // a tile: each lane scores one key
constexpr int kPerLane = PagedAttention::kMaxHeadSize / kWarp;
constexpr int kFewestTilesPerSplit = 4, kMostSplits = 64;
constexpr float kBadBlock = -1;  // in place of a sum of weights

struct Plan {
  int size, padded_size;  // of a head
  int64_t group;          // query heads per key head
  int heads, rows;        // that a block takes at most
  unsigned head_chunks, splits;
  float* partials;  // per row, head and split: the top score, the sum of weights, `size` sums

  FASTGEN_INLINE float* partial(int64_t query, int split) const {
    return partials + (query * splits + split) * (size + 2);
  }
};

// One value for each of a warp's queries, read with one instruction.
struct alignas(16) PerQuery {
  float at[kPerWarp];
};

struct Shared {
  PerQuery weights[kWarps][kKeys];
  int64_t blocks[kKeys];  // of the tile's keys; -1 for none
  int offsets[kKeys];     // within those blocks

  // [kWarps][size], and then the tile: keys [size][kKeys], or values [kKeys][padded_size].
  FASTGEN_DEVICE PerQuery* queries() { return reinterpret_cast<PerQuery*>(this + 1); }
  FASTGEN_DEVICE float* tile(const Plan& plan) {
    return reinterpret_cast<float*>(queries() + kWarps * plan.size);
  }
  static size_t bytes(const Plan& plan) {
    return sizeof(Shared) + sizeof(float) * (kQueries * plan.size + kKeys * plan.padded_size);
  }
};

__global__ void store_kernel(const PagedAttention __grid_constant__ op) {
  const int64_t row = blockIdx.x, position = op.positions[row];
  const int64_t block = op.block_of(op.slots[row], position);
  if (block < 0) return;
  const int64_t size = op.head_size(), width = op.kv_heads() * size;
  const int64_t offset = position % op.block_size();
  const Floats source = Floats(op.qkv, row) + op.out.dim(1);
  const Floats keys(op.key_cache, block), values(op.value_cache, block);
  for (int64_t index = thread(); index < width; index += threads()) {
    keys.set(index * op.block_size() + offset, source[index]);
    values.set((index / size * op.block_size() + offset) * size + index % size,
               source[width + index]);
  }
}

FASTGEN_DEVICE void stage_keys(const PagedAttention& op, const Plan& plan, int64_t kv_head) {
  Shared& shared = shared_memory<Shared>();
  const Floats tile(shared.tile(plan), DType::kFloat32);
  const auto source = [&](int key, int d) {
    return Floats(op.key_cache, shared.blocks[key]) +
           ((kv_head * plan.size + d) * op.block_size() + shared.offsets[key]);
  };
  if (op.block_size() % kPack == 0) {  // a pack of keys lies in one block
    for (int index = thread() * kPack; index < plan.size * kKeys; index += threads() * kPack) {
      const int key = index % kKeys;
      const Pack pack = shared.blocks[key] < 0 ? Pack{} : source(key, index / kKeys).load(0, kPack);
      tile.store(index, index + kPack, pack);
    }
  } else {
    for (int d = warp(); d < plan.size; d += kWarps) {
      tile.set(d * kKeys + lane(), shared.blocks[lane()] < 0 ? 0 : source(lane(), d)[0]);
    }
  }
}

FASTGEN_DEVICE void stage_values(const PagedAttention& op, const Plan& plan, int64_t kv_head) {
  Shared& shared = shared_memory<Shared>();
  const Floats tile(shared.tile(plan), DType::kFloat32);
  for (int index = thread() * kPack; index < kKeys * plan.padded_size; index += threads() * kPack) {
    const int key = index / plan.padded_size;
    if (shared.blocks[key] < 0) continue;
    const Floats source = Floats(op.value_cache, shared.blocks[key]) +
                          (kv_head * op.block_size() + shared.offsets[key]) * plan.size;
    tile.store(index, index + kPack, source.load(index % plan.padded_size, plan.size));
  }
}

// The running softmax of a warp's queries. A lane holds every 32nd element of each sum, and the
// weights of the keys that it scored.
struct Softmax {
  float top[kPerWarp], weight[kPerWarp] = {}, sums[kPerWarp][kPerLane] = {};

  FASTGEN_DEVICE Softmax() {
    for (int q = 0; q < kPerWarp; ++q) top[q] = -rules::infinity();
  }

  // Bit q of `attended` says whether query q sees this lane's key.
  FASTGEN_DEVICE void weigh_keys(const Plan& plan, float scale, unsigned attended) {
    Shared& shared = shared_memory<Shared>();
    const PerQuery* const queries = shared.queries() + warp() * plan.size;
    const float* const keys = shared.tile(plan) + lane();
    PerQuery scores{};
    for (int d = 0; d < plan.size; ++d) {
      const PerQuery query = queries[d];
      const float key = keys[d * kKeys];
      for (int q = 0; q < kPerWarp; ++q) scores.at[q] = fmaf(query.at[q], key, scores.at[q]);
    }
    FASTGEN_UNROLL
    for (int q = 0; q < kPerWarp; ++q) {
      const float score = attended >> q & 1 ? scores.at[q] * scale : -rules::infinity();
      const float highest = warp_reduce(fmaxf(top[q], score), Max{});
      const float base = highest == -rules::infinity() ? 0 : highest;
      const float shrink = expf(top[q] - base);
      top[q] = highest;
      scores.at[q] = expf(score - base);
      weight[q] = fmaf(weight[q], shrink, scores.at[q]);
      for (int i = 0; i < kPerLane; ++i) sums[q][i] *= shrink;
    }
    shared.weights[warp()][lane()] = scores;
  }

  FASTGEN_DEVICE void add_values(const Plan& plan) {
    Shared& shared = shared_memory<Shared>();
    for (int key = 0; key < kKeys; ++key) {
      if (shared.blocks[key] < 0) continue;
      const PerQuery weights = shared.weights[warp()][key];
      const float* const values = shared.tile(plan) + key * plan.padded_size + lane();
      FASTGEN_UNROLL
      for (int i = 0; i < kPerLane; ++i) {
        if (i * kWarp >= plan.size) break;
        const float value = values[i * kWarp];
        for (int q = 0; q < kPerWarp; ++q) {
          // A place that the query does not see may hold anything, NaN included.
          if (weights.at[q] != 0) sums[q][i] = fmaf(weights.at[q], value, sums[q][i]);
        }
      }
    }
  }
};

// What one block does.
struct Task {
  int64_t row, slot, kv_head, first_head;
  int split, heads, rows = 0;  // no rows if an earlier row's block takes this one

  FASTGEN_DEVICE Task(const PagedAttention& op, const Plan& plan) {
    unsigned index = blockIdx.x;
    const auto take = [&](unsigned count) {
      const unsigned digit = index % count;
      index /= count;
      return digit;
    };
    split = take(plan.splits);
    const int64_t skipped = int64_t{take(plan.head_chunks)} * plan.heads;
    kv_head = take(op.kv_heads());
    row = index;
    slot = op.slots[row];
    first_head = kv_head * plan.group + skipped;
    heads = smaller<int64_t>(plan.heads, plan.group - skipped);
    const int room = smaller<int64_t>(plan.rows - index % plan.rows, op.qkv.dim(0) - row);
    if (index % plan.rows != 0 && op.slots[row - 1] == slot) return;
    while (rows < room && op.slots[row + rows] == slot) ++rows;
  }

  FASTGEN_DEVICE int queries() const { return rows * heads; }
  FASTGEN_DEVICE int64_t row_of(int query) const { return row + query / heads; }
  FASTGEN_DEVICE int64_t head_of(int query) const { return first_head + query % heads; }

  // -1 if the row has no place in the cache.
  FASTGEN_DEVICE int64_t position_of(const PagedAttention& op, int64_t own_row) const {
    return op.block_of(slot, op.positions[own_row]) < 0 ? -1 : op.positions[own_row];
  }

  // This split's keys are [begin, end), from the start of a tile.
  FASTGEN_DEVICE void find_keys(const PagedAttention& op, const Plan& plan, int64_t& begin,
                                int64_t& end) const {
    const int64_t position = lane() < rows ? position_of(op, row + lane()) : -1;
    end = warp_reduce(position + 1, Max{});
    begin = -warp_reduce(position < 0 ? -end : -op.first_key(position), Max{}) / kKeys * kKeys;
    const int64_t tiles = divide_up(divide_up(end - begin, kKeys), plan.splits);
    const int64_t share = larger<int64_t>(tiles, kFewestTilesPerSplit) * kKeys;
    begin += split * share;
    end = smaller(end, begin + share);
  }
};

// `bad` has a bit for each of the warp's queries that met a block out of range.
FASTGEN_DEVICE void write_results(const PagedAttention& op, const Plan& plan, const Task& task,
                                  const Softmax& softmax, unsigned bad) {
  FASTGEN_UNROLL
  for (int q = 0; q < kPerWarp; ++q) {
    const int query = warp() * kPerWarp + q;
    if (query >= task.queries()) break;
    const int64_t index = task.row_of(query) * op.heads() + task.head_of(query);
    const float total = warp_reduce(softmax.weight[q], Sum{});
    const bool zeros = __ballot_sync(kAllLanes, bad >> q & 1) != 0;
    Floats out = Floats(op.out) + index * plan.size;
    float scale = 1.0f / total;
    if (plan.splits > 1) {
      float* const partial = plan.partial(index, task.split);
      if (lane() == 0) partial[0] = softmax.top[q], partial[1] = zeros ? kBadBlock : total;
      out = Floats(partial + 2, DType::kFloat32);
      scale = 1;
    }
    FASTGEN_UNROLL
    for (int i = 0; i < kPerLane; ++i) {
      const int d = i * kWarp + lane();
      if (d < plan.size) out.set(d, zeros ? 0 : softmax.sums[q][i] * scale);
    }
  }
}

__global__ void __launch_bounds__(kThreads, 4)
    attention_kernel(const PagedAttention __grid_constant__ op, const Plan __grid_constant__ plan) {
  const Task task(op, plan);
  if (task.rows == 0) return;
  Shared& shared = shared_memory<Shared>();
  const bool has_queries = warp() * kPerWarp < task.queries();
  int64_t positions[kPerWarp];
  unsigned bad = 0;
  FASTGEN_UNROLL
  for (int q = 0; q < kPerWarp; ++q) {
    const int query = warp() * kPerWarp + q;
    positions[q] = query < task.queries() ? task.position_of(op, task.row_of(query)) : -1;
    bad |= (positions[q] < 0) << q;
    for (int d = lane(); d < plan.size; d += kWarp) {
      shared.queries()[warp() * plan.size + d].at[q] =
          positions[q] < 0
              ? 0
              : Floats(op.qkv, task.row_of(query))[task.head_of(query) * plan.size + d];
    }
  }

  Softmax softmax;
  int64_t begin, end;
  task.find_keys(op, plan, begin, end);
  for (int64_t key = begin + lane(); key - lane() < end; key += kKeys) {
    if (warp() == 0) {
      shared.blocks[lane()] = key < end ? op.block_of(task.slot, key) : -1;
      shared.offsets[lane()] = key % op.block_size();
    }
    __syncthreads();
    stage_keys(op, plan, task.kv_head);
    __syncthreads();
    if (has_queries) {
      unsigned attended = 0;
      for (int q = 0; q < kPerWarp; ++q) {
        attended |= (key <= positions[q] && key >= op.first_key(positions[q])) << q;
      }
      if (shared.blocks[lane()] < 0) bad |= attended;
      softmax.weigh_keys(plan, op.scale, attended);
    }
    __syncthreads();
    stage_values(op, plan, task.kv_head);
    __syncthreads();
    if (has_queries) softmax.add_values(plan);
    __syncthreads();
  }
  write_results(op, plan, task, softmax, bad);
}

// A thread per element of the result.
__global__ void merge_kernel(const Tensor __grid_constant__ out,
                             const Plan __grid_constant__ plan) {
  if (grid_thread() >= out.size()) return;
  const int64_t query = grid_thread() / plan.size, d = grid_thread() % plan.size;
  float top = -rules::infinity(), total = 0, sum = 0;
  bool zeros = false;
  for (unsigned split = 0; split < plan.splits; ++split) {
    top = fmaxf(top, plan.partial(query, split)[0]);
  }
  for (unsigned split = 0; split < plan.splits; ++split) {
    const float* const partial = plan.partial(query, split);
    const float share = expf(partial[0] - top);
    zeros = zeros || partial[1] == kBadBlock;
    total = fmaf(partial[1], share, total);
    sum = fmaf(partial[2 + d], share, sum);
  }
  Floats(out).set(grid_thread(), zeros ? 0 : sum / total);
}

void plan_splits(const PagedAttention& op, const Context& context, int64_t blocks, Plan& plan) {
  constexpr int kBlocksPerMultiprocessor = 4;
  const int64_t longest = op.block_tables.dim(1) * op.block_size();
  const int64_t keys = op.window > 0 ? smaller(op.window, longest) : longest;
  const int64_t bytes_per_split = op.qkv.dim(0) * op.heads() * (plan.size + 2) * sizeof(float);
  int64_t splits = smaller(divide_up(keys, kFewestTilesPerSplit * kKeys),
                           kBlocksPerMultiprocessor * multiprocessors(context) / blocks);
  const int64_t misalignment = -reinterpret_cast<uintptr_t>(op.workspace.data) % sizeof(float);
  if (op.workspace.present()) {
    splits = smaller(splits, (op.workspace.size() - misalignment) / bytes_per_split);
  }
  plan.splits = larger<int64_t>(1, smaller<int64_t>(splits, kMostSplits));
  if (plan.splits == 1) return;
  plan.partials =
      static_cast<float*>(op.workspace.present() ? &op.workspace[misalignment]
                                                 : context.scratch(plan.splits * bytes_per_split));
}

}  // namespace

void run(const PagedAttention& op, const Context& context) {
  const int64_t rows = op.qkv.dim(0);
  if (rows == 0) return;
  Plan plan{};
  plan.size = op.head_size();
  plan.padded_size = divide_up(plan.size, kWarp) * kWarp;
  plan.group = op.heads() / op.kv_heads();
  plan.heads = smaller<int64_t>(plan.group, kQueries);
  plan.rows = kQueries / plan.heads;
  plan.head_chunks = divide_up(plan.group, plan.heads);
  const int64_t blocks = rows * op.kv_heads() * plan.head_chunks;
  plan_splits(op, context, blocks, plan);

  launch(store_kernel, {rows, threads_for(op.kv_heads() * plan.size, 256)}, context, op);
  launch(attention_kernel, {blocks * plan.splits, kThreads, Shared::bytes(plan)}, context, op,
         plan);
  if (plan.splits > 1) launch(merge_kernel, thread_per_item(op.out.size()), context, op.out, plan);
}

}  // namespace fastgen::cuda

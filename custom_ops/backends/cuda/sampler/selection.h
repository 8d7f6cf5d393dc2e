// Finds where a ranking is cut, without sorting. A block works on one row; every member function
// here is collective, and returns the same to all threads.
#pragma once

#include "backends/cuda/sampler/rows.h"
#include "rules/race.h"

namespace fastgen::cuda {

inline constexpr int kRowThreads = 512;

// Lives in shared memory.
class Selector {
 public:
  Block block;

  // The rank that ends the shortest prefix weighing `target`, which is positive; `low` if none
  // does. each(floor, visit) calls visit(rank, weight) for at least the entries from `floor` up,
  // and no rank is above `high`.
  //
  // Each pass narrows [low, high] to one bin of a histogram, until few entries are left in it.
  template <class Each>
  FASTGEN_DEVICE Rank cut_reaching(UInt64 target, Rank low, Rank high, Each&& each) {
    while (true) {
      const int shift = larger(0, 64 - __clzll(high - low) - (__ffs(threads()) - 1));
      __syncthreads();
      bins_[thread()] = {0, 0};
      if (thread() == 0) count_ = 0, bin_ = -1, cut_ = low;
      __syncthreads();
      bool has_room = true;
      each(low, [&](Rank rank, unsigned weight) {
        if (rank < low || rank > high || weight == 0) return;
        bins_[(high - rank) >> shift].add(weight);
        if (!has_room) return;
        const int place = atomicAdd(&count_, 1);
        has_room = place < kFew;
        if (has_room) ranks_[place] = rank, weights_[place] = weight;
      });
      __syncthreads();
      if (count_ <= kFew) return cut_among_few(target);

      const UInt64 mass = bins_[thread()].total(), before = block.sum_before(mass);
      if (before < target && target <= before + mass) bin_ = thread(), before_ = before;
      __syncthreads();
      if (bin_ < 0) return low;
      target -= before_;
      high -= Rank(bin_) << shift;
      low = high - smaller(high - low, (Rank{1} << shift) - 1);
    }
  }

 private:
  static constexpr int kFew = 128;

  // Shared memory has native atomics for 32 bits only.
  struct Bin {
    unsigned low, high;

    FASTGEN_DEVICE void add(unsigned weight) {
      if (atomicAdd(&low, weight) + weight < weight) atomicAdd(&high, 1u);
    }
    FASTGEN_DEVICE UInt64 total() const { return UInt64{high} << 32 | low; }
  };

  FASTGEN_DEVICE Rank cut_among_few(UInt64 target) {
    const int count = count_;
    for (int own = thread(); own < count; own += threads()) {
      const Rank rank = ranks_[own];
      UInt64 before = 0;
      for (int other = 0; other < count; ++other) {
        before += ranks_[other] > rank ? weights_[other] : 0;
      }
      if (before < target && target <= before + weights_[own]) cut_ = rank;
    }
    __syncthreads();
    return cut_;
  }

  Bin bins_[kRowThreads];
  Rank ranks_[kFew], cut_;
  UInt64 before_;
  unsigned weights_[kFew];
  int count_, bin_;
};

// One thread's part in the draw of rules/race.h.
struct Race {
  rules::NoiseKey key;
  UInt64 best = 0;  // the score's bits, then the id reversed
  Rank winner = 0;

  FASTGEN_DEVICE void enter(Rank token, unsigned weight) {
    const unsigned id = id_of(token), bits = rules::noise_bits(key, id);
    const float score_to_beat = __uint_as_float(best >> 32);
    if (weight == 0 || weight < score_to_beat * (bits * rules::kNoiseBound)) return;
    merge(UInt64{__float_as_uint(rules::race_score(weight, bits))} << 32 | ~id, token);
  }

  FASTGEN_DEVICE void merge(UInt64 score, Rank token) {
    if (score > best) best = score, winner = token;
  }

  // Collective. Leaves the block's result in every thread; 0 if nobody entered.
  FASTGEN_DEVICE Rank finish(Block& block) {
    const UInt64 own = best;
    best = block.max(own);
    return winner = block.max(own == best ? winner : 0);
  }
};

struct RowShared {
  static constexpr int kCapacity = 2048;
  Selector selector;
  Rank gathered[kCapacity];
  int count;
};

inline Grid block_per_row(const Rows& rows, const Context& context) {
  // Smaller blocks let a large batch run in one wave.
  const int64_t count = rows.values.dim(0);
  const int limit = count > multiprocessors(context) ? kRowThreads / 2 : kRowThreads;
  return {count, threads_for(rows.vocab / 32, limit), sizeof(RowShared)};
}

// The tokens of a row from some rank up. Once few enough, they are kept in shared memory.
class Candidates {
 public:
  FASTGEN_DEVICE Candidates(const Row& row, int max_key, int min_key)
      : row_(row), floor_(lowest_rank(min_key)), ceiling_(highest_rank(max_key)) {}

  static FASTGEN_DEVICE RowShared& shared() { return shared_memory<RowShared>(); }
  static FASTGEN_DEVICE Block& block() { return shared().selector.block; }

  FASTGEN_DEVICE Rank floor() const { return floor_; }
  FASTGEN_DEVICE void keep_from(Rank rank) { floor_ = larger(floor_, rank); }

  template <class Visit>
  FASTGEN_DEVICE void each(Rank floor, Visit&& visit) const {
    floor = larger(floor, floor_);
    if (gathered_ < 0) return row_.each(floor, visit);
    for (int index = thread(); index < gathered_; index += threads()) {
      const Rank rank = shared().gathered[index];
      if (rank >= floor) visit(rank);
    }
  }

  // Of the tokens from `floor` up.
  template <class Weigh>
  FASTGEN_DEVICE UInt64 mass(Weigh&& weigh, Rank floor = 0) const {
    UInt64 sum = 0;
    each(floor, [&](Rank rank) { sum += weigh(rank); });
    return block().sum(sum);
  }

  // The best token of the row.
  FASTGEN_DEVICE Rank first() const {
    Rank best = 0;
    each(lowest_rank(key_of(ceiling_)), [&](Rank rank) { best = larger(best, rank); });
    return block().max(best);
  }

  // The last token of the shortest prefix that weighs `target`; floor() if none does.
  template <class Weigh>
  FASTGEN_DEVICE Rank cut_reaching(UInt64 target, Weigh&& weigh) const {
    return shared().selector.cut_reaching(target, floor_, ceiling_, [&](Rank low, auto&& visit) {
      each(low, [&](Rank rank) { visit(rank, weigh(rank)); });
    });
  }

  // `count` is positive.
  FASTGEN_DEVICE void keep_top(int count) {
    if (count <= row_.groups) keep_from(bound_for_top(count));
    gather();
    keep_from(cut_reaching(count, [](Rank) { return 1u; }));
  }

  // Returns how many tokens are in shared().gathered, or -1 if they do not fit. Some may since have
  // fallen below floor().
  FASTGEN_DEVICE int gather() {
    if (gathered_ >= 0) return gathered_;
    __syncthreads();
    if (thread() == 0) shared().count = 0;
    __syncthreads();
    bool has_room = true;
    row_.each(floor_, [&](Rank rank) {
      if (!has_room) return;
      const int place = atomicAdd(&shared().count, 1);
      has_room = place < RowShared::kCapacity;
      if (has_room) shared().gathered[place] = rank;
    });
    __syncthreads();
    return gathered_ = shared().count <= RowShared::kCapacity ? shared().count : -1;
  }

  // Calls write(place, rank) for each token. They must fit in shared memory.
  template <class Write>
  FASTGEN_DEVICE void list_in_order(Write&& write) {
    const int count = gather();
    for (int own = thread(); own < count; own += threads()) {
      const Rank rank = shared().gathered[own];
      if (rank < floor_) continue;
      int place = 0;
      for (int other = 0; other < count; ++other) place += shared().gathered[other] > rank;
      write(place, rank);
    }
  }

 private:
  // Each of the best `count` groups holds a token that ranks no lower than this.
  FASTGEN_DEVICE Rank bound_for_top(int count) const {
    const auto each_group = [&](Rank, auto&& visit) {
      for (int group = thread(); group < row_.groups; group += threads()) {
        visit(rank_at(row_.maxima[group], group * kGroup + kGroup - 1), 1u);
      }
    };
    Rank inverted_lowest = 0;
    each_group(0, [&](Rank rank, unsigned) { inverted_lowest = larger(inverted_lowest, ~rank); });
    const Rank lowest = larger(floor_, ~block().max(inverted_lowest));
    return shared().selector.cut_reaching(count, lowest, ceiling_, each_group);
  }

  const Row row_;
  Rank floor_;
  const Rank ceiling_;
  int gathered_ = -1;
};

}  // namespace fastgen::cuda

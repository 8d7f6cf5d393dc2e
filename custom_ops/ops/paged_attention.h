#pragma once

#include "core/schema.h"

namespace fastgen {

// Causal grouped-query attention over a paged cache, for any mix of prefill and decode.
//
// Row n of `qkv` (query heads, then KvHeads keys, then KvHeads values) is the token at positions[n]
// of the sequence whose blocks are row slots[n] of `block_tables`. First every row's key and value
// are stored in the cache; two rows must not name one place. Then each row attends to its
// sequence's positions up to its own, or to the last `window` of them if that is positive. Query
// head h uses key head h / (heads / KvHeads). Scores are multiplied by `scale`; sums are float32.
//
// Keys are stored transposed within a block, so that a vector of scores needs no horizontal sum.
//
// A row is not stored if its slot, position or block is out of range. Its result is zeros if that
// is so, or if any block that it attends to is out of range.
struct PagedAttention : OpBase {
  static constexpr const char* kName = "paged_attention";
  static constexpr int64_t kMaxHeadSize = 256;
  Tensor qkv, key_cache, value_cache, out;
  View<const int32_t> block_tables;
  View<const int64_t> slots, positions;
  View<uint8_t> workspace;  // for a device's partial results; it uses as much as there is
  float scale = 1;
  int64_t window = 0;

  void describe(Fields& f) {
    f.in("qkv", qkv, "N,W", kFloatT);
    f.inout("key_cache", key_cache, "Blocks,KvHeads,D,BlockSize", kFloatU);
    f.inout("value_cache", value_cache, "Blocks,KvHeads,BlockSize,D", kFloatU);
    f.in("block_tables", block_tables, "S,*");
    f.in("slots", slots, "N");
    f.in("positions", positions, "N");
    f.scalar("scale", scale);
    f.scalar("window", window);
    f.inout("workspace", workspace, "*").optional();
    f.out("out", out, "N,Queries", kFloatT);
  }

  void derive(Dims& dims) const {
    if (dims["W"] == Dims::kUnknown || dims["KvHeads"] == Dims::kUnknown ||
        dims["D"] == Dims::kUnknown) {
      return;
    }
    const long long keys = dims["KvHeads"] * dims["D"], width = dims["W"];
    if (keys == 0 || width < 3 * keys || width % keys) {
      fail(kName, "qkv must be 3 or more times as wide as the cache's heads (%lld), got %lld", keys,
           width);
    }
    dims["Queries"] = width - 2 * keys;
  }

  void check() const {
    if (head_size() > kMaxHeadSize || block_size() < 1) {
      fail(kName, "key_cache must have D <= %lld and BlockSize >= 1, got %lld and %lld",
           (long long)kMaxHeadSize, (long long)head_size(), (long long)block_size());
    }
    if (window < 0) fail(kName, "window must not be negative, got %lld", (long long)window);
  }

  FASTGEN_INLINE int64_t kv_heads() const { return key_cache.dim(1); }
  FASTGEN_INLINE int64_t head_size() const { return key_cache.dim(2); }
  FASTGEN_INLINE int64_t block_size() const { return key_cache.dim(3); }
  FASTGEN_INLINE int64_t heads() const { return out.dim(1) / head_size(); }
  FASTGEN_INLINE int64_t first_key(int64_t position) const {
    return window > 0 && position >= window ? position - window + 1 : 0;
  }

  // The cache block that holds a position of a slot, or -1.
  FASTGEN_INLINE int64_t block_of(int64_t slot, int64_t position) const {
    if (slot < 0 || slot >= block_tables.dim(0) || position < 0) return -1;
    if (position / block_size() >= block_tables.dim(1)) return -1;
    const int64_t block = block_tables.row(slot)[position / block_size()];
    return block >= 0 && block < key_cache.dim(0) ? block : -1;
  }
};

}  // namespace fastgen

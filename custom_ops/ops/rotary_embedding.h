#pragma once

#include "core/schema.h"

namespace fastgen {

// Rotates, in place, the query and key heads of `qkv`, whose rows hold `heads` queries, then
// `kv_heads` keys, then `kv_heads` values, each of D elements.
//
// Row p of `cos_sin` holds the D/2 cosines for position p, then the D/2 sines. Pair i is elements
// (i, i + D/2), or (2i, 2i + 1) if `interleaved`; (a, b) becomes (a cos - b sin, b cos + a sin).
// With `query_norm` or `key_norm`, those heads first get an RMS norm. Computed in float32 and
// rounded once. A row whose position is outside the table is left as it is.
struct RotaryEmbedding : OpBase {
  static constexpr const char* kName = "rotary_embedding";
  Tensor qkv, query_norm, key_norm;
  View<const int64_t> positions;
  View<const float> cos_sin;
  int64_t heads = 0, kv_heads = 0;
  bool interleaved = false;
  float epsilon = 1e-6f;

  void describe(Fields& f) {
    f.inout("qkv", qkv, "N,W", kFloatT);
    f.in("positions", positions, "N");
    f.in("cos_sin", cos_sin, "P,D");
    f.scalar("heads", heads);
    f.scalar("kv_heads", kv_heads);
    f.scalar("interleaved", interleaved);
    f.in("query_norm", query_norm, "D", kFloatT).optional();
    f.in("key_norm", key_norm, "D", kFloatT).optional();
    f.scalar("epsilon", epsilon);
  }

  void check() const {
    const long long head_size = cos_sin.dim(1), width = qkv.dim(1);
    if (head_size < 2 || head_size % 2) {
      fail(kName, "cos_sin must have a positive even width, got %lld", head_size);
    }
    if (heads < 1 || kv_heads < 1 || heads > width || kv_heads > width ||
        (heads + 2 * kv_heads) * head_size != width) {
      fail(kName, "qkv must hold heads=%lld and twice kv_heads=%lld heads of %lld, got width %lld",
           (long long)heads, (long long)kv_heads, head_size, width);
    }
  }
};

}  // namespace fastgen

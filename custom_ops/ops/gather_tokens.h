#pragma once

#include "core/schema.h"

namespace fastgen {

// Packs a step's input from the slots' histories: ids[n] = history[slots[n], positions[n]], or -1
// if either index is out of range.
struct GatherTokens : OpBase {
  static constexpr const char* kName = "gather_tokens";
  View<const int64_t> history, slots, positions;
  View<int64_t> ids;

  void describe(Fields& f) {
    f.in("history", history, "S,H");
    f.in("slots", slots, "N");
    f.in("positions", positions, "N");
    f.out("ids", ids, "N");
  }

  FASTGEN_INLINE int64_t token_at(int64_t row) const {
    const int64_t slot = slots[row], position = positions[row];
    if (slot < 0 || slot >= history.dim(0) || position < 0 || position >= history.dim(1)) return -1;
    return history.row(slot)[position];
  }
};

}  // namespace fastgen

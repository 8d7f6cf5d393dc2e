// Per-ISA files use these in place of <algorithm>, whose functions could be emitted out of line.
#pragma once

#include <cstdint>

#include "core/portable.h"

namespace fastgen::cpu {

FASTGEN_INLINE constexpr int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
FASTGEN_INLINE constexpr int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }
FASTGEN_INLINE constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
FASTGEN_INLINE constexpr int64_t round_up(int64_t a, int64_t b) { return divide_up(a, b) * b; }

}  // namespace fastgen::cpu

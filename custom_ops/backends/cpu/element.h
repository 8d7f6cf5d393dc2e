// One floating element of any dtype, to and from float32.
#pragma once

#include <type_traits>

#include "core/dtype.h"
#include "rules/half.h"

namespace fastgen::cpu {

FASTGEN_INLINE float widen(float value) { return value; }
FASTGEN_INLINE float widen(Float16 value) { return rules::from_float16(value.bits); }
FASTGEN_INLINE float widen(BFloat16 value) { return rules::from_bfloat16(value.bits); }

template <class T>
FASTGEN_INLINE T narrow(float value) {
  if constexpr (std::is_same_v<T, Float16>) {
    return {rules::to_float16(value)};
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return {rules::to_bfloat16(value)};
  } else {
    return value;
  }
}

}  // namespace fastgen::cpu

#pragma once

#include "xpu/kernel/xtdk.h"

typedef simulator::Vector float32x16_t;

SIMULATOR_INLINE float32x16_t vload_lm_float32x16(const float* source) {
  return simulator::load_vector(source);
}
SIMULATOR_INLINE int svlt_float32x16(float scalar, float32x16_t vector) {
  return simulator::lanes_above(scalar, vector, false);
}
SIMULATOR_INLINE int svle_float32x16(float scalar, float32x16_t vector) {
  return simulator::lanes_above(scalar, vector, true);
}

#pragma once

#include "xpu/kernel/xtdk.h"

SIMULATOR_INLINE float mul_f32_rn(float a, float b) { return a * b; }

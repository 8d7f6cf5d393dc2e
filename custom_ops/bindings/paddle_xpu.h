// Paddle's XPU stream. Empty unless the XPU back end is built.
#pragma once

#ifdef PADDLE_WITH_XPU
#include "paddle/phi/api/include/context_pool.h"
#include "paddle/phi/backends/xpu/xpu_context.h"

namespace fastgen {

inline void* xpu_stream_of(const phi::Place& place) {
  const auto* const context = paddle::experimental::DeviceContextPool::Instance().Get(place);
  return static_cast<const phi::XPUContext*>(context)->x_context()->xpu_stream;
}

}  // namespace fastgen
#endif

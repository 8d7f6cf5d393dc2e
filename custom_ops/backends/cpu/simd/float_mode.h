#pragma once

#if defined(__SSE2__)
#include <xmmintrin.h>
#endif

namespace fastgen::cpu {

// Rounds to nearest and keeps subnormals while it lives. Other libraries change these per thread,
// which would make a result depend on the thread that computed it.
class StandardFloatMode {
#if defined(__SSE2__)
 public:
  StandardFloatMode() : saved_(_mm_getcsr()) {
    if (saved_ & kModeBits) _mm_setcsr(saved_ & ~kModeBits);
  }
  ~StandardFloatMode() {
    if (saved_ & kModeBits) _mm_setcsr(saved_);
  }

 private:
  static constexpr unsigned kModeBits = 0xe040;  // flush to zero, rounding, denormals are zero
  unsigned saved_;
#endif
};

inline void pause_briefly() {
#if defined(__SSE2__)
  _mm_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace fastgen::cpu

// Exact dot products of signed bytes from -127 to 127, four to a 32-bit lane.
#pragma once

#include "backends/cpu/simd/vec.h"

namespace fastgen::cpu::FASTGEN_ISA {

typedef int8_t I8 __attribute__((vector_size(4 * kLanes)));
typedef int16_t I16 __attribute__((vector_size(4 * kLanes)));
typedef int8_t NarrowI8 __attribute__((vector_size(kLanes)));

// Each byte of `nibbles`, from 0 to 15, replaced with that entry of `table`.
FASTGEN_INLINE I8 look_up(const int8_t (&table)[16], I8 nibbles) {
#if defined(__AVX512F__)
  return I8(
      _mm512_shuffle_epi8(_mm512_broadcast_i32x4(load_bits<__m128i>(table)), __m512i(nibbles)));
#elif defined(__AVX2__)
  return I8(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load_bits<__m128i>(table)),
                                __m256i(nibbles)));
#else
  I8 result;
  for (int index = 0; index < 4 * kLanes; ++index) result[index] = table[nibbles[index]];
  return result;
#endif
}

// ByteWeights holds weights in the form that the instruction set multiplies, and ByteDot sums up to
// eight of their products. A total is too large by ByteDot::kExcess times the sum of the inputs,
// which the `start` that it is given should cancel.
#if defined(__AVX512F__)

struct ByteWeights {
  FASTGEN_INLINE explicit ByteWeights(I8 weights) : shifted(U32(weights) ^ 0x80808080u) {}
  U32 shifted;
};

struct ByteDot {
  static constexpr int kExcess = 128;
  // VNNI is not among this instruction set's flags, so callers ask first, and it is in assembly.
  static bool available() { return __builtin_cpu_supports("avx512vnni"); }

  FASTGEN_INLINE void begin(int32_t start) { sum = I32{} + start; }
  FASTGEN_INLINE void add(ByteWeights weights, int32_t four_inputs) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(weights.shifted), "v"(I32{} + four_inputs));
  }
  FASTGEN_INLINE I32 total(int32_t) const { return sum; }
  I32 sum;
};

#elif defined(__AVX2__)

// Whole bytes would saturate the 16-bit products. Nibbles leave room to sum all eight in 16 bits,
// which takes fewer multiplications than moving the signs and widening each product.
struct ByteWeights {
  FASTGEN_INLINE explicit ByteWeights(I8 weights)
      : low(U32(weights) & 0x0f0f0f0fu), high((U32(weights) >> 4 & 0x0f0f0f0fu) ^ 0x08080808u) {}
  U32 low, high;
};

struct ByteDot {
  static constexpr int kExcess = 128;

  FASTGEN_INLINE void begin(int32_t) { low = high = I16{}; }
  FASTGEN_INLINE void add(ByteWeights weights, int32_t four_inputs) {
    const __m256i inputs = _mm256_set1_epi32(four_inputs);
    low += I16(_mm256_maddubs_epi16(__m256i(weights.low), inputs));
    high += I16(_mm256_maddubs_epi16(__m256i(weights.high), inputs));
    asm("" : "+x"(low), "+x"(high));  // or GCC regroups the sums, and spills the products
  }
  FASTGEN_INLINE I32 total(int32_t start) const {
    return I32(_mm256_madd_epi16(__m256i(low), _mm256_set1_epi16(1))) +
           I32(_mm256_madd_epi16(__m256i(high), _mm256_set1_epi16(16))) + start;
  }
  I16 low, high;
};

#else

struct ByteWeights {
  FASTGEN_INLINE explicit ByteWeights(I8 bytes)
      : even(I16(U32(bytes) << 8) >> 8), odd(I16(bytes) >> 8) {}
  I16 even, odd;
};

struct ByteDot {
  static constexpr int kExcess = 0;

  FASTGEN_INLINE void begin(int32_t start) { sum = I32{} + start; }
  FASTGEN_INLINE void add(ByteWeights weights, int32_t four_inputs) {
    const ByteWeights inputs(I8(I32{} + four_inputs));
    const I32 pairs = I32(weights.even * inputs.even + weights.odd * inputs.odd);
    sum += (I32(U32(pairs) << 16) >> 16) + (pairs >> 16);
  }
  FASTGEN_INLINE I32 total(int32_t) const { return sum; }
  I32 sum;
};

#endif

}  // namespace fastgen::cpu::FASTGEN_ISA

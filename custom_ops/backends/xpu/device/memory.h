// Moves data between global and local memory. Kernels never dereference a global pointer, and the
// dialect forbids one inside a struct, so classes here take theirs in each call.
#pragma once

#include "backends/xpu/device/dialect.h"
#include "rules/half.h"

namespace fastgen {
namespace xpu {

template <class T>
FASTGEN_INLINE T smaller(T a, T b) {
  return a < b ? a : b;
}
template <class T>
FASTGEN_INLINE T larger(T a, T b) {
  return a < b ? b : a;
}

// Numbers the launch's cores so that neighbours are in different clusters.
FASTGEN_INLINE int worker_id() { return core_id() * cluster_num() + cluster_id(); }
FASTGEN_INLINE int worker_num() { return core_num() * cluster_num(); }

// A copy fences after itself, but not before. One of no elements is skipped.
template <class T>
FASTGEN_INLINE void copy_in(__global_ptr__ const T* source, T* target, int count) {
  if (count <= 0) return;
  mfence_lm();
  GM2LM(source, target, count * static_cast<int>(sizeof(T)));
}

template <class T>
FASTGEN_INLINE void copy_out(const T* source, __global_ptr__ T* target, int count) {
  if (count <= 0) return;
  mfence_lm();
  LM2GM(source, target, count * static_cast<int>(sizeof(T)));
}

template <class T>
FASTGEN_INLINE T fetch(__global_ptr__ const T* source) {
  T value;
  copy_in<T>(source, &value, 1);
  return value;
}

// `otherwise` stands for a tensor that was left out.
template <class T>
FASTGEN_INLINE T fetch_or(__global_ptr__ const T* source, Int64 index, T otherwise) {
  return source == nullptr ? otherwise : fetch<T>(source + index);
}

template <class T, class Value>
FASTGEN_INLINE void put(__global_ptr__ T* target, Value value) {
  const T converted = static_cast<T>(value);
  copy_out<T>(&converted, target, 1);
}

constexpr int kListBlock = 64;

// The ranges must not overlap.
template <class T>
__device__ void copy_list(__global_ptr__ const T* source, __global_ptr__ T* target, Int64 count) {
  T block[kListBlock];
  for (Int64 start = 0; start < count; start += kListBlock) {
    const int length = static_cast<int>(smaller<Int64>(kListBlock, count - start));
    copy_in<T>(source + start, block, length);
    copy_out<T>(block, target + start, length);
  }
}

template <class T>
__device__ void fill_list(__global_ptr__ T* target, Int64 count, T value) {
  T block[kListBlock];
  for (int index = 0; index < kListBlock && index < count; ++index) block[index] = value;
  for (Int64 start = 0; start < count; start += kListBlock) {
    copy_out<T>(block, target + start, static_cast<int>(smaller<Int64>(kListBlock, count - start)));
  }
}

// Reads one list in any order, a block at a time.
template <class T>
class Window {
 public:
  static constexpr int kSize = 32;

  FASTGEN_INLINE explicit Window(Int64 count) : count_(count), start_(-1) {}

  FASTGEN_INLINE T at(__global_ptr__ const T* list, Int64 index) {
    const Int64 start = index & -kSize;
    if (start != start_) {
      copy_in<T>(list + start, block_, static_cast<int>(smaller<Int64>(kSize, count_ - start)));
      start_ = start;
    }
    return block_[index - start];
  }

 private:
  Int64 count_, start_;
  T block_[kSize];
};

// The 16-bit types go through the shared rules: XDNN's vector conversion to bfloat16 truncates.
constexpr int kFloatBlock = 256;

FASTGEN_INLINE int size_of(int type) { return type == kFloat32 ? 4 : 2; }

FASTGEN_INLINE float widen(unsigned short bits, int type) {
  return type == kFloat16 ? rules::from_float16(bits) : rules::from_bfloat16(bits);
}

// Reads `count` <= kFloatBlock elements, from element `first` on.
__device__ inline void read_floats(__global_ptr__ const char* source, int type, Int64 first,
                                   float* values, int count) {
  source += first * size_of(type);
  if (type == kFloat32) return copy_in<float>((__global_ptr__ const float*)source, values, count);
  unsigned short bits[kFloatBlock];
  copy_in<unsigned short>((__global_ptr__ const unsigned short*)source, bits, count);
  for (int index = 0; index < count; ++index) values[index] = widen(bits[index], type);
}

__device__ inline void write_floats(const float* values, int count, __global_ptr__ char* target,
                                    int type, Int64 first) {
  target += first * size_of(type);
  if (type == kFloat32) return copy_out<float>(values, (__global_ptr__ float*)target, count);
  unsigned short bits[kFloatBlock];
  for (int index = 0; index < count; ++index) {
    const float value = values[index];
    bits[index] = type == kFloat16 ? rules::to_float16(value) : rules::to_bfloat16(value);
  }
  copy_out<unsigned short>(bits, (__global_ptr__ unsigned short*)target, count);
}

FASTGEN_INLINE float fetch_float(__global_ptr__ const char* source, int type, Int64 index) {
  float value;
  read_floats(source, type, index, &value, 1);
  return value;
}

}  // namespace xpu
}  // namespace fastgen

#pragma once

#include <cstdint>

#include "core/portable.h"

namespace fastgen {

// No op takes the types from kFloat64 on; they are here so that an error can name them.
enum class DType : int {
  kFloat32,
  kFloat16,
  kBFloat16,
  kInt64,
  kInt32,
  kBool,
  kUInt8,
  kFloat64,
  kInt8,
  kInt16,
  kUInt16,
  kUInt32,
  kUInt64,
  kOther,
};

inline constexpr const char* kDTypeNames[] = {
    "float32", "float16", "bfloat16", "int64",  "int32",  "bool",   "uint8",
    "float64", "int8",    "int16",    "uint16", "uint32", "uint64", "another dtype"};

FASTGEN_INLINE constexpr int64_t size_of(DType dtype) {
  switch (dtype) {
    case DType::kInt64:
      return 8;
    case DType::kFloat32:
    case DType::kInt32:
      return 4;
    case DType::kFloat16:
    case DType::kBFloat16:
      return 2;
    default:
      return 1;
  }
}

struct Float16 {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};
// A byte, since a caller's bool array may hold values that a C++ bool must not.
struct Bool {
  uint8_t byte;
  Bool() = default;
  FASTGEN_INLINE constexpr Bool(bool value) : byte(value) {}
  FASTGEN_INLINE constexpr operator bool() const { return byte != 0; }
};

template <class T>
inline constexpr DType kDTypeOf = DType::kOther;
template <class T>
inline constexpr DType kDTypeOf<const T> = kDTypeOf<T>;
template <>
inline constexpr DType kDTypeOf<float> = DType::kFloat32;
template <>
inline constexpr DType kDTypeOf<int64_t> = DType::kInt64;
template <>
inline constexpr DType kDTypeOf<int32_t> = DType::kInt32;
template <>
inline constexpr DType kDTypeOf<Bool> = DType::kBool;
template <>
inline constexpr DType kDTypeOf<uint8_t> = DType::kUInt8;

// Calls `body` with a value of the C++ type of a floating dtype.
template <class Body>
inline void with_float_type(DType dtype, Body&& body) {
  if (dtype == DType::kFloat32) {
    body(float{});
  } else if (dtype == DType::kFloat16) {
    body(Float16{});
  } else {
    body(BFloat16{});
  }
}

}  // namespace fastgen

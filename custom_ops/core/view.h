// A pointer and a shape: all that a kernel sees of an array. Always dense and row-major.
#pragma once

#include <cstdint>

#include "core/dtype.h"

namespace fastgen {

inline constexpr int kMaxRank = 4;

struct Tensor {
  void* data = nullptr;
  DType dtype = DType::kOther;
  int rank = -1;  // -1 for an optional argument that was left out
  int64_t shape[kMaxRank] = {};

  FASTGEN_INLINE bool present() const { return rank >= 0; }
  // Axes past the rank have length 1, and an absent tensor has no elements.
  FASTGEN_INLINE int64_t dim(int axis) const { return axis < rank ? shape[axis] : present(); }
  FASTGEN_INLINE int64_t row_size() const { return dim(1) * dim(2) * dim(3); }
  FASTGEN_INLINE int64_t size() const { return dim(0) * row_size(); }
  template <class T>
  FASTGEN_INLINE T* row_as(int64_t index) const {
    return static_cast<T*>(data) + index * row_size();
  }
};

// A tensor of one fixed dtype.
template <class T>
struct View : Tensor {
  FASTGEN_INLINE T& operator[](int64_t index) const { return static_cast<T*>(data)[index]; }
  FASTGEN_INLINE T* row(int64_t index) const { return row_as<T>(index); }
};

// A setting given as one scalar for all rows, or as a vector.
template <class T>
struct PerRow {
  T scalar = T();
  View<const T> values = {};

  FASTGEN_INLINE T operator[](int64_t row) const { return values.present() ? values[row] : scalar; }
};

// A per-row switch: its vector is bool or int64.
struct PerRowFlag {
  bool scalar = false;
  Tensor values = {};

  FASTGEN_INLINE bool operator[](int64_t row) const {
    if (!values.present()) return scalar;
    if (values.dtype == DType::kBool) return *values.row_as<const Bool>(row);
    return *values.row_as<const int64_t>(row) != 0;
  }
};

}  // namespace fastgen

// How a schema is laid out as a Paddle custom op. paddle.cc reads this layout and
// paddle_arguments.cc writes it; neither needs the other's framework.
//
// Inputs:  the named tensors in field order, then one list of the optional inputs that were given.
// Attrs:   `given`, a bit per field that is in that list; `ints` and `floats`, the scalars in field
//          order.
// Outputs: the new tensors, then the in-place ones.
//
// Each op is registered twice. In `fastgen_<op>_into` the caller supplies the outputs.
#pragma once

#include <string>

#include "core/schema.h"

namespace fastgen {

inline bool is_listed_input(const Field& field) {
  return field.has_tensor() && field.role == Role::kIn && field.is_optional;
}

inline bool is_named_input(const Field& field, bool into) {
  return field.has_tensor() && !is_listed_input(field) && (into || field.role != Role::kOut);
}

inline std::string paddle_name(const Schema& schema, bool into) {
  return std::string("fastgen_") + schema.name + (into ? "_into" : "");
}

}  // namespace fastgen

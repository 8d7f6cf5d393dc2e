// Registers every op with Paddle, from its schema.
// It avoids paddle/extension.h, which brings in a second pybind11.
#include <utility>

#include "bindings/paddle_call.h"
#include "bindings/paddle_schema.h"
#include "core/validate.h"
#include "ops/all.h"
#include "ops/schemas.h"
#include "paddle/common/enforce.h"
#include "paddle/phi/api/ext/op_meta_info.h"

namespace fastgen {
namespace {

using Attrs = std::vector<paddle::any>;
using Shape = std::vector<int64_t>;
using paddle::DataType;

// Any other exception that leaves a custom op aborts the interpreter.
template <class Body>
auto with_paddle_errors(Body&& body) {
  try {
    return body();
  } catch (const common::enforce::EnforceNotMet&) {
    throw;
  } catch (const std::invalid_argument& error) {
    PADDLE_THROW(common::errors::InvalidArgument("%s", error.what()));
  } catch (const std::bad_alloc&) {
    PADDLE_THROW(common::errors::ResourceExhausted("fastgen: out of memory"));
  } catch (const std::exception& error) {
    PADDLE_THROW(common::errors::PreconditionNotMet("%s", error.what()));
  }
}

// One registered form of an op.
struct Form {
  const Schema& schema;
  bool into;

  bool is_new(const Field& field) const { return field.role == Role::kOut && !into; }
  bool is_in_place(const Field& field) const {
    return field.role != Role::kIn && is_named_input(field, into);
  }

  // Sets the op's scalars, and calls named(field, index) or listed(field, index) for each input.
  template <class Named, class Listed>
  void read(void* op, const Attrs& attrs, Named&& named, Listed&& listed) const {
    const auto given = paddle::any_cast<int64_t>(attrs.at(0));
    const auto& ints = paddle::any_cast<const std::vector<int64_t>&>(attrs.at(1));
    const auto& floats = paddle::any_cast<const std::vector<float>&>(attrs.at(2));
    schema.construct(op);
    size_t bit = 0, next_named = 0, next_listed = 0, next_int = 0, next_float = 0;
    for (const Field& field : schema.fields) {
      if (field.scalar == Scalar::kInt) field.value<int64_t>(op) = ints.at(next_int++);
      if (field.scalar == Scalar::kBool) field.value<bool>(op) = ints.at(next_int++) != 0;
      if (field.scalar == Scalar::kFloat) field.value<float>(op) = floats.at(next_float++);
      if (is_named_input(field, into)) named(field, next_named++);
      if (given >> bit++ & 1) listed(field, next_listed++);
    }
  }

  // Calls visit(field) for each output, in Paddle's order.
  template <class Visit>
  void each_output(Visit&& visit) const {
    for (const Field& field : schema.fields) {
      if (is_new(field)) visit(field);
    }
    for (const Field& field : schema.fields) {
      if (is_in_place(field)) visit(field);
    }
  }

  size_t named_count() const {
    return std::count_if(schema.fields.begin(), schema.fields.end(),
                         [&](const Field& field) { return is_named_input(field, into); });
  }
};

void run_registered(Form form, paddle::CustomOpKernelContext& context) {
  const auto& inputs = *context.AllMutableInput();
  const size_t first_listed = form.named_count();
  OpStorage op;
  PaddleCall call(form.schema, op, form.into);
  form.read(
      &op, context.Attrs(),
      [&](const Field& field, size_t index) { call.bind(field, inputs.at(index)); },
      [&](const Field& field, size_t index) { call.bind(field, inputs.at(first_listed + index)); });
  size_t index = 0;
  for (const paddle::Tensor& output : call.prepare()) {
    paddle::AssignTensorImpl(output, context.MutableOutputAt(index++));
  }
  call.run();
}

// Static graphs infer shapes and dtypes apart. `describe` notes one input's; `result` reads one
// output's, once `infer` has run.
template <class Property, class Describe, class Result>
std::vector<Property> infer_statically(Form form, const std::vector<Property>& named,
                                       const std::vector<std::vector<Property>>& lists,
                                       const Attrs& attrs, void (*infer)(const Schema&, void*),
                                       Describe&& describe, Result&& result) {
  return with_paddle_errors([&] {
    OpStorage op;
    form.read(
        &op, attrs,
        [&](const Field& field, size_t index) {
          // An optional tensor that was left out cannot be told from a 0-D one here.
          if (!field.is_optional && field.role != Role::kOut) describe(field, &op, named.at(index));
        },
        [&](const Field& field, size_t index) { describe(field, &op, lists.at(0).at(index)); });
    infer(form.schema, &op);
    std::vector<Property> outputs;
    for (const Field& field : form.schema.fields) {
      if (form.is_new(field)) outputs.push_back(result(field.tensor(&op)));
    }
    return outputs;
  });
}

std::vector<Shape> static_shapes(Form form, const std::vector<Shape>& named,
                                 const std::vector<std::vector<Shape>>& lists, const Attrs& attrs) {
  return infer_statically(
      form, named, lists, attrs, &infer_shapes,
      [&](const Field& field, void* op, const Shape& shape) {
        set_shape(form.schema, field, op, shape.data(), shape.size());
      },
      [](const Tensor& tensor) { return Shape(tensor.shape, tensor.shape + tensor.rank); });
}

std::vector<DataType> static_dtypes(Form form, const std::vector<DataType>& named,
                                    const std::vector<std::vector<DataType>>& lists,
                                    const Attrs& attrs) {
  return infer_statically(
      form, named, lists, attrs, &infer_dtypes,
      [](const Field& field, void* op, DataType dtype) {
        field.tensor(op).rank = 0;
        field.tensor(op).dtype = from_paddle(dtype);
      },
      [](const Tensor& tensor) { return to_paddle(tensor.dtype); });
}

// Paddle takes plain function pointers, so each form needs functions of its own.
template <size_t kIndex, bool kInto>
struct Entry {
  static Form form() { return {all_schemas()[kIndex], kInto}; }

  static void run(paddle::CustomOpKernelContext* context) {
    with_paddle_errors([&] { run_registered(form(), *context); });
  }
  static std::vector<Shape> shapes(const std::vector<Shape>& named,
                                   const std::vector<std::vector<Shape>>& lists,
                                   const Attrs& attrs) {
    return static_shapes(form(), named, lists, attrs);
  }
  static std::vector<DataType> dtypes(const std::vector<DataType>& named,
                                      const std::vector<std::vector<DataType>>& lists,
                                      const Attrs& attrs) {
    return static_dtypes(form(), named, lists, attrs);
  }
};

void register_form(Form form, paddle::KernelFunc run, paddle::InferShapeFunc shapes,
                   paddle::InferDtypeFunc dtypes) {
  const auto name_of = [&](const Field& field, const char* suffix) {
    const std::string name =
        std::string(field.name) + (field.role == Role::kOut ? "_" : "") + suffix;
    const bool optional = field.is_optional || (field.role == Role::kOut && form.into);
    return optional ? paddle::Optional(name) : name;
  };
  std::vector<std::string> inputs, outputs;
  std::unordered_map<std::string, std::string> in_place;
  for (const Field& field : form.schema.fields) {
    if (is_named_input(field, form.into)) inputs.push_back(name_of(field, ""));
  }
  inputs.push_back(paddle::Optional(paddle::Vec("optional_inputs")));
  form.each_output([&](const Field& field) {
    outputs.push_back(name_of(field, "_out"));
    if (form.is_in_place(field)) in_place[name_of(field, "")] = outputs.back();
  });
  paddle::OpMetaInfoBuilder builder(paddle_name(form.schema, form.into), 0);
  builder.Inputs(std::move(inputs))
      .Outputs(std::move(outputs))
      .Attrs({"given: int64_t", "ints: std::vector<int64_t>", "floats: std::vector<float>"})
      .SetKernelFn(run)
      .SetInferShapeFn(shapes)
      .SetInferDtypeFn(dtypes);
  if (!in_place.empty()) builder.SetInplaceMap(std::move(in_place));
}

template <class... Entries>
void register_entries() {
  (register_form(Entries::form(), &Entries::run, &Entries::shapes, &Entries::dtypes), ...);
}

template <size_t... kIndex>
bool register_all(std::index_sequence<kIndex...>) {
  register_entries<Entry<kIndex, false>..., Entry<kIndex, true>...>();
  return true;
}

[[maybe_unused]] const bool registered = register_all(std::make_index_sequence<AllOps::kCount>());

}  // namespace
}  // namespace fastgen

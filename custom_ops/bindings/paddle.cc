// Registers every op with Paddle, from its schema.
// It avoids paddle/extension.h, which brings in a second pybind11 and a link to libpaddle.
#include <utility>

#include "bindings/paddle_recording.h"
#include "bindings/paddle_schema.h"
#include "core/backend.h"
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

// In the order of DType.
constexpr DataType kPaddleTypes[] = {
    DataType::FLOAT32, DataType::FLOAT16, DataType::BFLOAT16, DataType::INT64,    DataType::INT32,
    DataType::BOOL,    DataType::UINT8,   DataType::FLOAT64,  DataType::INT8,     DataType::INT16,
    DataType::UINT16,  DataType::UINT32,  DataType::UINT64,   DataType::UNDEFINED};

DataType to_paddle(DType dtype) { return kPaddleTypes[static_cast<int>(dtype)]; }

DType from_paddle(DataType dtype) {
  return DType(std::find(kPaddleTypes, std::end(kPaddleTypes) - 1, dtype) - kPaddleTypes);
}

Device device_of(const phi::Place& place) {
  switch (place.GetType()) {
    case phi::AllocationType::CPU:
    case phi::AllocationType::GPUPINNED:
      return Device::kCpu;
    case phi::AllocationType::GPU:
      return Device::kCuda;
    case phi::AllocationType::XPU:
      return Device::kXpu;
    default:
      return Device::kOther;
  }
}

void* stream_of([[maybe_unused]] const paddle::Tensor& tensor) {
#ifdef PADDLE_WITH_CUDA
  if (tensor.is_gpu()) return tensor.stream();
#endif
  return nullptr;
}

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

thread_local Recording* recording = nullptr;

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

// One eager call, and the tensors that it must keep alive.
class Call {
 public:
  explicit Call(Form form) : form_(form), schema_(form.schema) {}

  void run(paddle::CustomOpKernelContext& paddle_context) {
    const auto& inputs = *paddle_context.AllMutableInput();
    const size_t first_listed = form_.named_count();
    form_.read(
        &op_, paddle_context.Attrs(),
        [&](const Field& field, size_t index) { bind(field, inputs.at(index)); },
        [&](const Field& field, size_t index) { bind(field, inputs.at(first_listed + index)); });
    std::vector<Tensor> supplied;
    for (const Field& field : schema_.fields) {
      if (field.role == Role::kOut) supplied.push_back(field.tensor(&op_));
    }
    validate(schema_, &op_);
    const Device device = device_of(lead_->place());
    const KernelFunction kernel = kernel_for(schema_, device);
    if (recording && device != Device::kCpu) fail(schema_.name, "only CPU calls can be recorded");

    size_t index = 0;
    for (const Field& field : schema_.fields) {
      if (field.role != Role::kOut) continue;
      Tensor& view = field.tensor(&op_);
      if (form_.into) {
        check_output(schema_, field, view, supplied[index++]);
        continue;
      }
      const paddle::Tensor tensor = allocate(Shape(view.shape, view.shape + view.rank), view.dtype);
      view.data = view.size() ? const_cast<void*>(tensor.data()) : nullptr;
      paddle::AssignTensorImpl(tensor, paddle_context.MutableOutputAt(index++));
    }
    kernel(&op_, Context{stream_of(*lead_), lead_->place().GetDeviceId(), &scratch, this});
    if (recording) recording->add(kernel, op_);
  }

 private:
  void bind(const Field& field, const paddle::Tensor& given) {
    if (!given.defined()) return;
    if (!given.is_dense_tensor() || (!given.initialized() && given.numel() != 0)) {
      fail(schema_.name, "%s must be a dense tensor that holds data", field.name);
    }
    check_place(field, given);
    const paddle::Tensor* tensor = &given;
    if (!static_cast<const phi::DenseTensor*>(given.impl().get())->meta().is_contiguous()) {
      if (field.role != Role::kIn) fail(schema_.name, "%s must be contiguous", field.name);
      tensor = &held_.emplace_back(paddle::Tensor(given).contiguous());
    }
    set_shape(schema_, field, &op_, tensor->dims().Get(), tensor->dims().size());
    Tensor& view = field.tensor(&op_);
    view.dtype = from_paddle(tensor->dtype());
    view.data = view.size() ? const_cast<void*>(tensor->data()) : nullptr;
    if (recording) recording->keep(*tensor);
  }

  void check_place(const Field& field, const paddle::Tensor& tensor) {
    if (field.on_host) {
      if (device_of(tensor.place()) != Device::kCpu) {
        fail(schema_.name, "%s must be on the CPU, got %s", field.name,
             tensor.place().DebugString().c_str());
      }
    } else if (!lead_) {
      lead_ = &tensor;
      lead_name_ = field.name;
    } else if (tensor.place() != lead_->place()) {
      fail(schema_.name, "%s must be on %s, as %s is, got %s", field.name,
           lead_->place().DebugString().c_str(), lead_name_, tensor.place().DebugString().c_str());
    }
  }

  paddle::Tensor allocate(const Shape& shape, DType dtype) const {
    return recording ? recording->output(shape, to_paddle(dtype))
                     : paddle::experimental::empty(shape, to_paddle(dtype), lead_->place());
  }

  // Paddle's allocator orders reuse on the stream, so the memory may be released on return.
  static void* scratch(void* owner, size_t bytes) {
    Call& call = *static_cast<Call*>(owner);
    const Shape shape{static_cast<int64_t>(std::max<size_t>(bytes, 1))};
    return call.held_.emplace_back(call.allocate(shape, DType::kUInt8)).data();
  }

  Form form_;
  const Schema& schema_;
  OpStorage op_;
  const paddle::Tensor* lead_ = nullptr;  // the first tensor that is not bound to the host
  const char* lead_name_ = nullptr;
  std::vector<paddle::Tensor> held_;
};

// Static graphs infer shapes and dtypes apart. `describe` notes one input's; `result` reads one
// output's, once `infer` has run.
template <class Property, class Describe, class Result>
std::vector<Property> infer_statically(Form form, const std::vector<Property>& named,
                                       const std::vector<std::vector<Property>>& lists,
                                       const Attrs& attrs, void (*infer)(const Schema&, void*),
                                       Describe&& describe, Result&& result) {
  return with_paddle_errors([&] {
    OpStorage op;
    std::vector<Property> in_place;
    form.read(
        &op, attrs,
        [&](const Field& field, size_t index) {
          if (form.is_in_place(field)) in_place.push_back(named.at(index));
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
    with_paddle_errors([&] { Call(form()).run(*context); });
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

// Called through ctypes, which releases the GIL.
extern "C" {

void fastgen_begin_recording() { fastgen::recording = new fastgen::Recording; }

void* fastgen_end_recording() { return std::exchange(fastgen::recording, nullptr); }

// Null, or the reason for a failure.
const char* fastgen_replay(const void* recording) {
  static thread_local std::string reason;
  try {
    static_cast<const fastgen::Recording*>(recording)->replay();
    return nullptr;
  } catch (const std::exception& error) {
    return (reason = error.what()).c_str();
  }
}

void fastgen_free_recording(void* recording) { delete static_cast<fastgen::Recording*>(recording); }
}

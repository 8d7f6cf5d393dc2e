#include "bindings/arguments.h"

namespace fastgen {
namespace {

[[noreturn]] void fail_type(const Schema& schema, const Field& field, py::handle value,
                            const char* kind) {
  const char* const scalars[] = {"", "an int", "a float", "a bool"};
  std::string expected = scalars[static_cast<int>(field.scalar)];
  if (field.has_tensor()) expected += (expected.empty() ? "" : " or ") + std::string(kind);
  throw py::type_error(std::string(schema.name) + ": " + field.name + " must be " + expected +
                       ", got " + (value.is_none() ? "None" : Py_TYPE(value.ptr())->tp_name));
}

// NumPy's scalars count as the Python numbers that they hold.
py::object as_python_number(py::handle value) {
  if (!PyLong_Check(value.ptr()) && !PyFloat_Check(value.ptr()) &&
      py::isinstance(value, py::module_::import("numpy").attr("generic"))) {
    return value.attr("item")();
  }
  return py::reinterpret_borrow<py::object>(value);
}

bool store_scalar(const Schema& schema, const Field& field, py::handle given, void* op) {
  const py::object number = as_python_number(given);
  PyObject* const value = number.ptr();
  if (field.scalar == Scalar::kFloat && PyFloat_Check(value)) {
    field.value<float>(op) = static_cast<float>(PyFloat_AS_DOUBLE(value));
    return true;
  }
  if (field.scalar == Scalar::kNone || !PyLong_Check(value)) return false;
  int overflow = 0;
  const int64_t integer = PyLong_AsLongLongAndOverflow(value, &overflow);
  if (overflow) fail(schema.name, "%s must fit in int64, got a larger number", field.name);
  if (field.scalar == Scalar::kBool) {
    field.value<bool>(op) = integer != 0;
    return integer == 0 || integer == 1;
  }
  if (field.scalar == Scalar::kInt) field.value<int64_t>(op) = integer;
  if (field.scalar == Scalar::kFloat) field.value<float>(op) = static_cast<float>(integer);
  return !PyBool_Check(value);
}

}  // namespace

py::object scalar_of(const Field& field, OpStorage& op) {
  switch (field.scalar) {
    case Scalar::kInt:
      return py::int_(field.value<int64_t>(&op));
    case Scalar::kFloat:
      return py::float_(field.value<float>(&op));
    case Scalar::kBool:
      return py::bool_(field.value<bool>(&op));
    default:
      return py::none();
  }
}

PyOp::PyOp(const Schema& op_schema) : schema(op_schema) {
  for (size_t index = 0; index < schema.fields.size(); ++index) {
    if (schema.fields[index].role != Role::kOut) index_of[schema.fields[index].name] = index;
  }
}

Arguments::Arguments(const PyOp& py_op, const py::dict& given, py::handle out,
                     py::handle tensor_type, const char* kind)
    : tensors(py_op.schema.fields.size()) {
  const Schema& schema = py_op.schema;
  schema.construct(&op);
  for (const auto [name, value] : given) {
    PyObject* const found = PyDict_GetItem(py_op.index_of.ptr(), name.ptr());
    if (!found) {
      throw py::type_error(std::string(schema.name) + ": unknown argument " +
                           py::repr(name).cast<std::string>());
    }
    if (value.is_none()) continue;
    const size_t index = PyLong_AsSize_t(found);
    const Field& field = schema.fields[index];
    const bool is_number = PyLong_Check(value.ptr()) || PyFloat_Check(value.ptr());
    if (!is_number && field.has_tensor() && py::isinstance(value, tensor_type)) {
      tensors[index] = value;
    } else if (!store_scalar(schema, field, value, &op)) {
      fail_type(schema, field, value, kind);
    }
  }
  size_t outputs = 0;
  for (size_t index = 0; index < tensors.size(); ++index) {
    const Field& field = schema.fields[index];
    if (field.role != Role::kOut) {
      if (field.has_tensor() && !field.is_optional && !tensors[index]) {
        fail_type(schema, field, py::none(), kind);
      }
    } else if (!out.is_none()) {
      if (!PyTuple_Check(out.ptr()) || outputs >= py::len(out)) {
        throw py::type_error(std::string(schema.name) + ": out must be a tuple of all the outputs");
      }
      const py::handle value = PyTuple_GET_ITEM(out.ptr(), outputs++);
      if (value.is_none()) continue;
      if (!py::isinstance(value, tensor_type)) fail_type(schema, field, value, kind);
      tensors[index] = value;
    }
  }
}

}  // namespace fastgen

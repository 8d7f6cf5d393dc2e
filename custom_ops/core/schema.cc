#include "core/schema.h"

#include <algorithm>
#include <cctype>
#include <sstream>
#include <stdexcept>

namespace fastgen {
namespace {

Axis parse_axis(std::string text, std::vector<std::string>& names) {
  if (text == "*") return {Axis::kAny, 0, false};
  if (std::isdigit(text[0])) return {Axis::kFixed, std::stoll(text), false};
  const bool at_least = text.back() == '+';
  if (at_least) text.pop_back();
  const auto index = std::find(names.begin(), names.end(), text) - names.begin();
  if (index == Dims::kCapacity) throw std::logic_error("too many named dimensions");
  if (index == static_cast<std::ptrdiff_t>(names.size())) names.push_back(text);
  return {static_cast<int>(index), 0, at_least};
}

}  // namespace

Dims::Dims(const std::vector<std::string>& names) : names_(names) {
  std::fill_n(lengths_, kCapacity, kUnknown);
}

int64_t& Dims::operator[](const char* name) {
  const auto found = std::find(names_.begin(), names_.end(), name);
  if (found == names_.end()) throw std::logic_error(std::string("no dimension named ") + name);
  return lengths_[found - names_.begin()];
}

Field& Fields::add_tensor(const char* name, Role role, Tensor& tensor, const char* shape,
                          TypeRule type) {
  Field field{name, role};
  field.tensor_offset = offset_of(&tensor);
  field.type = type;
  std::istringstream axes(shape);
  for (std::string axis; std::getline(axes, axis, ',');) {
    field.axes.push_back(parse_axis(axis, schema_.dim_names));
  }
  return schema_.fields.emplace_back(std::move(field));
}

}  // namespace fastgen

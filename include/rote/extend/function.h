// The schemas of Rote's public functions: calls by name, and overrides for a device type.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <typeinfo>
#include <variant>
#include <vector>

#include "rote/indexing.h"

#pragma GCC visibility push(default)
namespace rote {

/// An argument or result. An absent argument is `std::monostate`, and an enum its lowercase name.
using Value = std::variant<std::monostate, Tensor, Scalar, std::string, Dtype, std::vector<int64_t>,
                           std::vector<double>, std::vector<Tensor>,
                           std::vector<indexing::TensorIndex>, TensorOptions>;
using NamedValues = std::vector<std::pair<std::string, Value>>;

struct FunctionParameter {
  std::string name;
  std::string type;  ///< The C++ type, without `const` and `&`.
  std::optional<Value> default_value;
};

/// One overload of a public function. A method takes `self` first.
struct FunctionSchema {
  std::string section;  ///< The heading in the reference.
  std::string name;
  std::string declaration;  ///< The C++ parameter list.
  std::string description;
  bool is_method = false;
  bool has_in_place = false;
  bool has_out = false;
  std::vector<FunctionParameter> parameters = {};
};

/// Returns every overload, grouped by section.
std::vector<FunctionSchema> all_functions();

/// Calls the first overload of `name` that accepts the arguments. An in-place form's name ends in
/// an underscore. Multiple results are returned as a list.
Value invoke(std::string_view name, const std::vector<Value>& arguments,
             const NamedValues& keywords = {});

namespace detail {
void set_function_override(std::string_view name, DeviceType device, const std::type_info& type,
                           void (*implementation)());
}

/// Runs `implementation` instead of Rote's decomposition of the function `name`, for calls whose
/// first tensor is on `device`. Its parameter types select the overload. It returns `std::nullopt`
/// to decline a call, and a null pointer removes the override.
template <class Result, class... Parameters>
void override_function(std::string_view name, DeviceType device,
                       std::optional<Result> (*implementation)(Parameters...)) {
  detail::set_function_override(name, device, typeid(Result(Parameters...)),
                                reinterpret_cast<void (*)()>(implementation));
}

}  // namespace rote
#pragma GCC visibility pop

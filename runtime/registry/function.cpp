// Parses function schemas, and binds arguments to them by position and by name.
#include "runtime/registry/function.h"

#include <cctype>
#include <deque>
#include <ranges>
#include <span>

#include "base/threads.h"
#include "runtime/registry/attribute_text.h"
#include "runtime/registry/boxing.h"
#include "runtime/registry/registry.h"

namespace rote {
namespace {

using detail::Overload;
using Values = std::vector<Value>;

// In the order of registration, which ends before `main`.
std::deque<Overload>& get_all_overloads() {
  static auto* const overloads = new std::deque<Overload>;
  return *overloads;
}

template <class T>
std::optional<T> parse_as(std::string_view text) {
  T value{};
  return detail::Text<T>::read(text, {}, value) ? std::optional(value) : std::nullopt;
}

// Parses a C++ default argument.
Value parse_default(std::string_view text) {
  if (text == "{}") return {};
  if (text.starts_with('"')) return std::string(text.substr(1, text.size() - 2));
  if (const std::optional<Scalar> scalar = parse_as<Scalar>(text)) return *scalar;
  std::string enumerator(text.substr(text.rfind(':') + 1));
  std::ranges::transform(enumerator, enumerator.begin(),
                         [](unsigned char c) { return std::tolower(c); });
  return enumerator;
}

// Parses "const Type& name = default".
FunctionParameter parse_parameter(std::string_view text) {
  const std::size_t equals = text.find('=');
  const std::string_view declaration = detail::trim_whitespace(text.substr(0, equals));
  const std::size_t space = declaration.rfind(' ');
  std::string_view type = declaration.substr(0, space);
  if (type.starts_with("const ")) type.remove_prefix(type.find(' ') + 1);
  if (type.ends_with('&')) type.remove_suffix(1);
  FunctionParameter parameter = {std::string(declaration.substr(space + 1)), std::string(type), {}};
  if (equals != std::string_view::npos)
    parameter.default_value = parse_default(detail::trim_whitespace(text.substr(equals + 1)));
  return parameter;
}

// Parses the value of an attribute of `call` for `parameter`.
Value parse_attribute(const FunctionParameter& parameter, std::string_view text) {
  const bool is_none = text == "none" || text == "None";
  if (is_none && parameter.type.starts_with("std::optional")) return {};
  if (parameter.type == "bool" && (text == "0" || text == "1")) return Scalar(text == "1");
  if (const std::optional<Scalar> scalar = parse_as<Scalar>(text)) return *scalar;
  if (parameter.type.contains("string_view")) return std::string(text);
  if (const std::optional<Dims> list = parse_as<Dims>(text)) return IntArrayRef(*list).vec();
  if (const std::optional<Dtype> dtype = parse_as<Dtype>(text)) return *dtype;
  return std::string(text);
}

// Returns one coerced value per parameter, or nullopt if the arguments do not match.
std::optional<Values> bind_arguments(const Overload& overload, const Values& arguments,
                                     const NamedValues& keywords) {
  const std::vector<FunctionParameter>& parameters = overload.schema.parameters;
  if (arguments.size() + keywords.size() > parameters.size()) return std::nullopt;
  Values values;
  values.reserve(parameters.size());
  std::size_t keyword_count = 0;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const FunctionParameter& parameter = parameters[i];
    const auto keyword =
        std::ranges::find(keywords, parameter.name, &NamedValues::value_type::first);
    if (i < arguments.size()) {
      values.push_back(arguments[i]);
    } else if (keyword != keywords.end()) {
      values.push_back(keyword->second);
      ++keyword_count;
    } else if (parameter.default_value) {
      values.push_back(*parameter.default_value);
    } else {
      return std::nullopt;
    }
    if (!overload.type.coercions[i](values.back())) return std::nullopt;
  }
  return keyword_count == keywords.size() ? std::optional(std::move(values)) : std::nullopt;
}

// Returns nullopt if an input or attribute has no parameter.
std::optional<NamedValues> name_arguments(const FunctionSchema& schema, TensorList inputs,
                                          const AttributeStrings& attributes) {
  NamedValues named;
  for (const auto& [name, text] : attributes) {
    const auto parameter = std::ranges::find(schema.parameters, name, &FunctionParameter::name);
    if (parameter == schema.parameters.end()) return std::nullopt;
    named.emplace_back(name, parse_attribute(*parameter, detail::trim_whitespace(text)));
  }
  for (const auto& [name, type, default_value] : schema.parameters) {
    if (inputs.empty() || std::ranges::contains(named, name, &NamedValues::value_type::first))
      continue;
    if (type == "TensorList") {
      named.emplace_back(name, std::exchange(inputs, {}).vec());
    } else if (type == "Tensor" || type == "Operand") {
      named.emplace_back(name, inputs[0]);
      inputs = inputs.slice(1);
    }
  }
  return inputs.empty() ? std::optional(std::move(named)) : std::nullopt;
}

// The overloads of `name`, which ends in an underscore for the in-place forms.
auto find_overloads(std::string_view name) {
  const bool is_in_place = name.ends_with('_');
  auto overloads =
      std::span(detail::get_overloads(name.substr(0, name.size() - (is_in_place ? 1 : 0)))) |
      std::views::filter(
          [is_in_place](const Overload* overload) { return overload->is_in_place == is_in_place; });
  if (overloads.empty()) fail("there is no function named '{}'", name);
  return overloads;
}

[[noreturn]] void fail_no_overload(std::string_view name, std::string_view subject) {
  std::string candidates;
  for (const Overload* overload : find_overloads(name))
    candidates += formatted("\n  {}{}", name, overload->schema.declaration);
  fail("{}: {} match no overload; candidates are:{}", name, subject, candidates);
}

template <class Bind>
Value call_first_match(std::string_view name, const Bind& bind) {
  for (const Overload* overload : find_overloads(name)) {
    if (const std::optional<Values> values = bind(*overload))
      return overload->type.call_boxed(*overload, *values);
  }
  fail_no_overload(name, "the arguments");
}

}  // namespace

const Overload& detail::register_overload(FunctionSchema schema, bool is_in_place,
                                          bool is_dispatched, const FunctionType& type,
                                          ErasedFunction implementation) {
  const std::string_view list =
      std::string_view(schema.declaration).substr(1, schema.declaration.size() - 2);
  for (const auto parameter : std::views::split(list, ','))
    schema.parameters.push_back(parse_parameter(std::string_view(parameter)));
  if (schema.parameters.size() != type.coercions.size())
    fail("{}: no type or default in {} may contain a comma", schema.name, schema.declaration);
  Overload& overload = get_all_overloads().emplace_back(std::move(schema), is_in_place,
                                                        is_dispatched, type, implementation);
  attach_overload(overload);
  return overload;
}

std::vector<FunctionSchema> all_functions() {
  std::vector<FunctionSchema> schemas;
  for (const Overload& overload : get_all_overloads()) {
    if (overload.is_in_place) continue;
    FunctionSchema& schema = schemas.emplace_back(overload.schema);
    if (schema.description.empty()) schema.description = overload.op->description();
  }
  return schemas;
}

Value invoke(std::string_view name, const Values& arguments, const NamedValues& keywords) {
  return call_first_match(name, [&](const Overload& overload) {
    return bind_arguments(overload, arguments, keywords);
  });
}

std::vector<Tensor> detail::call_composite(const Op& op, TensorList inputs,
                                           const AttributeStrings& attributes) {
  Value result = call_first_match(op.name(), [&](const Overload& overload) {
    return name_arguments(overload.schema, inputs, attributes)
        .and_then([&](const NamedValues& named) { return bind_arguments(overload, {}, named); });
  });
  if (auto* tensors = std::get_if<std::vector<Tensor>>(&result)) return std::move(*tensors);
  Boxed<Operand>::coerce(result);
  return {std::get<Tensor>(std::move(result))};
}

void detail::set_function_override(std::string_view name, DeviceType device,
                                   const std::type_info& type, ErasedFunction implementation) {
  auto overloads = find_overloads(name);
  if (!overloads.front()->is_dispatched)
    fail("{}: an element-wise function has no decomposition; add a kernel to its op", name);
  const auto found = std::ranges::find_if(
      overloads, [&](const Overload* overload) { return overload->type.id == type; });
  if (found == overloads.end()) fail_no_overload(name, "the override's parameter and result types");
  const StopTheWorldGuard world_guard("overriding a function");
  Overload& overload = **found;
  overload.overrides.at(static_cast<std::size_t>(device)) = implementation;
  overload.has_override = std::ranges::any_of(
      overload.overrides, [](ErasedFunction function) { return function != nullptr; });
  invalidate_op_caches(world_guard, *overload.op);
}

}  // namespace rote

// Conversions between the parameter types of public functions and Value.
#pragma once

#include <algorithm>
#include <array>
#include <utility>

#include "base/fail.h"
#include "rote/extend/function.h"

namespace rote::detail {

/// `coerce` changes a value to the alternative that `unbox` reads, and returns false if it cannot.
/// `box` is the inverse of `unbox`.
template <class T, class Alternative = T>
struct StoredAs {
  static bool coerce(Value& value) { return std::holds_alternative<Alternative>(value); }
  static const Alternative& unbox(const Value& value) { return std::get<Alternative>(value); }
  static Value box(T value) { return Alternative(std::move(value)); }
};

template <class T>
struct Boxed : StoredAs<T> {};

template <class T>
using BoxedParameter = Boxed<std::remove_cvref_t<T>>;

inline bool is_absent(const Value& value) { return std::holds_alternative<std::monostate>(value); }

template <>
struct Boxed<std::string_view> : StoredAs<std::string_view, std::string> {};

template <>
struct Boxed<Tensor> : StoredAs<Tensor> {
  static bool coerce(Value& value) {
    if (is_absent(value)) value = Tensor();
    return StoredAs::coerce(value);
  }
};

template <>
struct Boxed<Operand> : StoredAs<Tensor> {
  static bool coerce(Value& value) {
    if (const Scalar* scalar = std::get_if<Scalar>(&value)) value = wrap_scalar(*scalar);
    return StoredAs::coerce(value);
  }
  static Value box(Operand operand) { return *operand; }
};

template <OneOf<bool, int64_t, double> T>
struct Boxed<T> {
  static bool coerce(Value& value) {
    const Scalar* scalar = std::get_if<Scalar>(&value);
    return scalar != nullptr && (std::same_as<T, double> || scalar->type() == dtype_of<T>());
  }
  static T unbox(const Value& value) { return std::get<Scalar>(value).to<T>(); }
  static Value box(T value) { return Scalar(value); }
};

template <class T>
struct Boxed<std::optional<T>> {
  static bool coerce(Value& value) { return is_absent(value) || Boxed<T>::coerce(value); }
  static std::optional<T> unbox(const Value& value) {
    return is_absent(value) ? std::nullopt : std::optional<T>(Boxed<T>::unbox(value));
  }
  static Value box(const std::optional<T>& value) {
    return value ? Boxed<T>::box(*value) : Value();
  }
};

template <>
struct Boxed<TensorOptions> : StoredAs<TensorOptions> {
  static bool coerce(Value& value) {
    if (is_absent(value)) value = TensorOptions();
    if (const Dtype* dtype = std::get_if<Dtype>(&value)) value = TensorOptions(*dtype);
    return StoredAs::coerce(value);
  }
};

template <class T>
struct Boxed<ArrayRef<T>> : StoredAs<std::vector<T>> {
  static bool coerce(Value& value) {
    const auto* integers = std::get_if<std::vector<int64_t>>(&value);
    if (is_absent(value) || (integers != nullptr && integers->empty())) value = std::vector<T>();
    else if constexpr (std::is_arithmetic_v<T>) {
      if (integers != nullptr) value = std::vector<T>(integers->begin(), integers->end());
      else if (Boxed<T>::coerce(value)) value = std::vector<T>{Boxed<T>::unbox(value)};
    }
    return StoredAs<std::vector<T>>::coerce(value);
  }
  static Value box(ArrayRef<T> values) { return values.vec(); }
};

// Each is indexed by the enumerator.
constexpr std::array<std::string_view, 4> get_enum_names(Reduction) {
  return {"none", "mean", "sum", "batchmean"};
}
constexpr std::array<std::string_view, 2> get_enum_names(Padding) { return {"valid", "same"}; }
constexpr std::array<std::string_view, 4> get_enum_names(MemoryFormat) {
  return {"contiguous", "preserve", "channelslast", "channelslast3d"};
}

template <OneOf<Reduction, Padding, MemoryFormat> T>
struct Boxed<T> {
  static constexpr auto kNames = get_enum_names(T());

  static bool coerce(Value& value) {
    const auto* name = std::get_if<std::string>(&value);
    return name != nullptr && std::ranges::contains(kNames, *name);
  }
  static T unbox(const Value& value) {
    return static_cast<T>(std::ranges::find(kNames, std::get<std::string>(value)) - kNames.begin());
  }
  static Value box(T value) { return std::string(kNames.at(static_cast<std::size_t>(value))); }
};

template <std::same_as<Tensor>... Parts>
struct Boxed<std::tuple<Parts...>> {
  static bool coerce(Value& value) {
    const auto* parts = std::get_if<std::vector<Tensor>>(&value);
    return parts != nullptr && parts->size() == sizeof...(Parts);
  }
  static std::tuple<Parts...> unbox(const Value& value) {
    const auto& parts = std::get<std::vector<Tensor>>(value);
    return [&]<std::size_t... I>(std::index_sequence<I...>) {
      return std::tuple(parts[I]...);
    }(std::index_sequence_for<Parts...>());
  }
  static Value box(const std::tuple<Parts...>& tuple) {
    return std::apply([](const auto&... parts) { return std::vector<Tensor>{parts...}; }, tuple);
  }
};

}  // namespace rote::detail

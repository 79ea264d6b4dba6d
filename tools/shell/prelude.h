// The prelude of code at the prompt: Rote, common standard headers, and the functions that the
// shell's wrappers call. Functions that are only declared here are defined in the shell executable.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <format>
#include <fstream>
#include <functional>
#include <iomanip>
#include <iostream>
#include <iterator>
#include <map>
#include <numeric>
#include <set>
#include <sstream>
#include <thread>
#include <unordered_map>

// These must come last, or cling fails to find std::function while it compiles the module.
#include <rote/extend.h>
#include <rote/interrupt.h>

#pragma GCC visibility push(default)
namespace rote_shell {

std::string demangled(const char* name);

std::string quoted_text(std::string_view text);
std::string number_text(float value);
std::string number_text(double value);
std::string opaque_text(const std::type_info& type);
/// On one line if the items are short, and otherwise on a line each.
std::string list_text(std::string_view brackets, const std::vector<std::string>& items);
std::string written_text(void (*write)(std::ostream&, const void*), const void* value);
void print_line(const std::string& text);

template <class T>
std::string streamed(const T& value) {
  return written_text([](std::ostream& out, const void* p) { out << *static_cast<const T*>(p); },
                      std::addressof(value));
}

template <class T>
std::string value_text(const T& value) {
  if constexpr (std::is_same_v<T, bool>) {
    return value ? "true" : "false";
  } else if constexpr (std::is_same_v<T, char>) {
    return {'\'', value, '\''};
  } else if constexpr (std::is_integral_v<T>) {
    return std::to_string(+value);
  } else if constexpr (std::is_same_v<T, float> || std::is_same_v<T, double>) {
    return number_text(value);
  } else if constexpr (std::is_null_pointer_v<T>) {
    return "nullptr";
  } else if constexpr (std::is_convertible_v<T, std::string_view>) {
    if constexpr (std::is_pointer_v<T>) {
      if (value == nullptr) return "nullptr";
    }
    return quoted_text(value);
  } else if constexpr (std::is_pointer_v<T>) {
    return streamed(reinterpret_cast<const void*>(value));
  } else if constexpr (std::is_same_v<T, rote::Op>) {
    return "op " + value.name();
  } else if constexpr (std::is_function_v<T> ||
                       (std::is_class_v<T> && requires { +value == nullptr; })) {
    return "<function>";
  } else if constexpr (!std::is_array_v<T> && requires(std::ostream& out) { out << value; }) {
    return streamed(value);
  } else if constexpr (std::is_enum_v<T>) {
    return opaque_text(typeid(T)) + ' ' + std::to_string(static_cast<long long>(value));
  } else if constexpr (requires { value.value_or(*value); }) {
    return value ? value_text(*value) : "nullopt";
  } else if constexpr (requires {
                         { std::begin(value) } -> std::forward_iterator;
                       }) {
    constexpr std::size_t kMaxItems = 100;
    std::vector<std::string> items;
    for (const auto& item : value) {
      items.push_back(items.size() < kMaxItems ? value_text(item) : "...");
      if (items.size() > kMaxItems) break;
    }
    return list_text("{}", items);
  } else if constexpr (requires { std::tuple_size<T>::value; }) {
    return std::apply([](const auto&... parts) { return list_text("()", {value_text(parts)...}); },
                      value);
  } else {
    return opaque_text(typeid(T));
  }
}

/// `value, Show()` prints the value.
struct Show {};

template <class T>
void operator,(const T& value, Show /*show*/) {
  if constexpr (!std::is_base_of_v<std::ios_base, T>) print_line(value_text(value));
}

void list_contents(std::string_view name, const rote::Tensor& tensor);
void list_contents(std::string_view name, const rote::NamedTensors& tensors);

/// Throws unless `status` is zero.
void check_exit_status(int status);

void time_runs(void (*code)());

/// The numbers along one axis of a plot.
struct Series {
  Series(const rote::Tensor& tensor);
  /// Each tensor has one element, such as a loss.
  Series(const std::vector<rote::Tensor>& tensors);
  template <class Number>
    requires std::is_arithmetic_v<Number>
  Series(const std::vector<Number>& numbers) : values(numbers.begin(), numbers.end()) {}

  std::vector<double> values;
};

void plot(const Series& y);
void plot(const Series& x, const Series& y);

/// [height, width] or [1 or 3, height, width].
void show_image(const rote::Tensor& image);

}  // namespace rote_shell
#pragma GCC visibility pop

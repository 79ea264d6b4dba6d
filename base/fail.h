#pragma once

#include <fmt/base.h>

#include <cstdint>
#include <string>
#include <utility>

#include "rote/error.h"

namespace rote {

[[gnu::visibility("default")]] std::string format_erased(fmt::string_view format,
                                                         fmt::format_args args);

/// fmt::format without fmt's larger header.
template <class... Args>
std::string formatted(fmt::format_string<const Args&...> format, const Args&... args) {
  return format_erased(format.str, fmt::make_format_args(args...));
}

template <class E = Error, class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void fail(fmt::format_string<const Args&...> format,
                                                 const Args&... args) {
  throw E(formatted<Args...>(format, args...));
}

/// Returns "a, b, c", where `to_text` formats each item.
template <class Range, class ToText>
std::string joined(const Range& items, const ToText& to_text) {
  std::string result;
  const char* separator = "";
  for (const auto& item : items)
    result.append(std::exchange(separator, ", ")).append(to_text(item));
  return result;
}

template <class T>
class ArrayRef;
class Device;
class PartialShape;
class Scalar;
class TensorSpec;
enum class ScalarType : std::uint8_t;
enum class StorageType : std::uint8_t;

template <class T, class... Options>
concept OneOf = (std::is_same_v<T, Options> || ...);

}  // namespace rote

template <rote::OneOf<rote::ArrayRef<std::int64_t>, rote::Device, rote::PartialShape, rote::Scalar,
                      rote::TensorSpec, rote::ScalarType, rote::StorageType>
              T>
struct fmt::formatter<T> {
  static constexpr const char* parse(fmt::format_parse_context& context) { return context.begin(); }
  static fmt::appender format(const T& value, fmt::format_context& context) {
    return fmt::format_to(context.out(), "{}", to_string(value));
  }
};

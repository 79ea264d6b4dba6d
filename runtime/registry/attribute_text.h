// Formats and parses each attribute type. The parsers accept both C++ and Python spellings.
#pragma once

#include <algorithm>
#include <charconv>
#include <functional>
#include <string_view>

#include "base/fail.h"
#include "rote/extend/attributes.h"

namespace rote::detail {

inline std::string_view trim_whitespace(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

template <class T>
struct Text {
  static std::string name(const AttributeOptions&) {
    return std::is_integral_v<T> ? "an integer" : "a number";
  }
  static std::string write(T value, const AttributeOptions&) { return formatted("{}", value); }
  static bool read(std::string_view text, const AttributeOptions&, T& value) {
    if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
    const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
    return error == std::errc() && end == text.end();
  }
};

template <>
struct Text<bool> {
  static std::string name(const AttributeOptions&) { return "true or false"; }
  static std::string write(bool value, const AttributeOptions&) { return value ? "true" : "false"; }
  static bool read(std::string_view text, const AttributeOptions&, bool& value) {
    value = text == "true" || text == "True" || text == "1";
    return value || text == "false" || text == "False" || text == "0";
  }
};

template <>
struct Text<Scalar> {
  static std::string name(const AttributeOptions&) { return "a number"; }
  static std::string write(const Scalar& value, const AttributeOptions&) {
    return to_string(value);
  }
  static bool read(std::string_view text, const AttributeOptions& options, Scalar& value) {
    const auto read_as = [&]<class T>(T number) {
      const bool valid = Text<T>::read(text, options, number);
      value = number;
      return valid;
    };
    return read_as(std::int64_t{}) || read_as(double{}) || read_as(bool{});
  }
};

template <>
struct Text<std::string> {
  static std::string name(const AttributeOptions&) { return "text"; }
  static std::string write(const std::string& value, const AttributeOptions&) { return value; }
  static bool read(std::string_view text, const AttributeOptions&, std::string& value) {
    value = text;
    return true;
  }
};

template <>
struct Text<Choice> {
  static std::string name(const AttributeOptions& options) {
    return "one of " + joined(options.choices, std::identity());
  }
  static std::string write(Choice value, const AttributeOptions& options) {
    const auto index = static_cast<std::size_t>(value);
    return index < options.choices.size() ? options.choices[index]
                                          : std::to_string(static_cast<std::int64_t>(value));
  }
  static bool read(std::string_view text, const AttributeOptions& options, Choice& value) {
    const auto found = std::ranges::find(options.choices, text);
    value = static_cast<Choice>(found - options.choices.begin());
    return found != options.choices.end();
  }
};

template <>
struct Text<Dtype> {
  static std::string name(const AttributeOptions&) { return "a dtype"; }
  static std::string write(Dtype value, const AttributeOptions&) { return to_string(value); }
  static bool read(std::string_view text, const AttributeOptions&, Dtype& value) {
    for (std::size_t i = 0; i < kDtypeCount; ++i) {
      value = static_cast<Dtype>(i);
      if (text == to_string(value)) return true;
    }
    return false;
  }
};

template <>
struct Text<Dims> {
  static std::string name(const AttributeOptions&) { return "a list of integers"; }
  static std::string write(const Dims& value, const AttributeOptions&) {
    return to_string(IntArrayRef(value));
  }
  // "3", "1, 2", "(1,)", "[1, 2]" or "{}".
  static bool read(std::string_view text, const AttributeOptions& options, Dims& value) {
    for (const std::string_view brackets : {"()", "[]", "{}"}) {
      if (text.starts_with(brackets[0]) && text.ends_with(brackets[1])) {
        text = trim_whitespace(text.substr(1, text.size() - 2));
        break;
      }
    }
    while (!text.empty()) {
      const std::string_view element = text.substr(0, text.find(','));
      if (!Text<std::int64_t>::read(trim_whitespace(element), options, value.push_back(0)))
        return false;
      text = trim_whitespace(text.substr(std::min(element.size() + 1, text.size())));
    }
    return true;
  }
};

template <class T>
struct Text<std::optional<T>> {
  static std::string name(const AttributeOptions& options) {
    return Text<T>::name(options) + " or none";
  }
  static std::string write(const std::optional<T>& value, const AttributeOptions& options) {
    return value ? Text<T>::write(*value, options) : "none";
  }
  static bool read(std::string_view text, const AttributeOptions& options,
                   std::optional<T>& value) {
    return text == "none" || text == "None" || Text<T>::read(text, options, value.emplace());
  }
};

}  // namespace rote::detail

#pragma once

#include <bit>
#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

#include "rote/detail/small_vector.h"
#include "rote/device.h"

#pragma GCC visibility push(default)
namespace rote {

/// A cache key: a sequence of words, hashed for lookup and then compared in full. Floats are
/// compared bitwise, and lists are prefixed with their length. To support another type, define
/// `add_to_key(Key&, const T&)`.
class Key {
 public:
  template <class T>
  void add(const T& value) {
    if constexpr (std::is_floating_point_v<T>) {
      words_.push_back(std::bit_cast<std::uint64_t>(static_cast<double>(value)));
    } else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
      words_.push_back(static_cast<std::uint64_t>(value));
    } else if constexpr (std::is_convertible_v<T, std::string_view>) {
      add_text(value);
    } else if constexpr (requires { value.has_value(); }) {
      add(value.has_value());
      if (value) add(*value);
    } else if constexpr (requires { value.begin(); }) {
      add(value.size());
      for (const auto& element : value) add(element);
    } else {
      add_to_key(*this, value);
    }
  }

  /// Appends `count` uninitialized words, which the caller must fill.
  std::uint64_t* extend(std::size_t count) { return words_.extend(count); }
  ArrayRef<std::uint64_t> words() const { return words_; }

 private:
  void add_text(std::string_view text);

  SmallVector<std::uint64_t, 64> words_;
};

inline void add_to_key(Key& key, Device device) { key.add(device.bit()); }

}  // namespace rote
#pragma GCC visibility pop

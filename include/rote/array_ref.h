#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <string>
#include <vector>

#pragma GCC visibility push(default)
namespace rote {

/// A non-owning, read-only array. Unlike std::span it can be written `{2, 3}`, or `2` for one
/// element.
template <class T>
class ArrayRef {
 public:
  constexpr ArrayRef() = default;
  constexpr ArrayRef(const T& one) : data_(&one), size_(1) {}
  constexpr ArrayRef(const T* data, std::size_t size) : data_(data), size_(size) {}
  constexpr ArrayRef(const std::initializer_list<T>& list)
      : data_(std::data(list)), size_(list.size()) {}
  template <class List>
    requires requires(const List& list) {
      { list.data() } -> std::convertible_to<const T*>;
      list.size();
    }
  constexpr ArrayRef(const List& list) : data_(list.data()), size_(list.size()) {}

  constexpr const T* data() const { return data_; }
  constexpr std::size_t size() const { return size_; }
  constexpr bool empty() const { return size_ == 0; }
  constexpr const T* begin() const { return data_; }
  constexpr const T* end() const { return data_ + size_; }
  constexpr const T& operator[](std::size_t i) const { return data_[i]; }
  constexpr const T& front() const { return data_[0]; }
  constexpr const T& back() const { return data_[size_ - 1]; }
  constexpr ArrayRef slice(std::size_t start, std::size_t count) const {
    return {data_ + start, count};
  }
  constexpr ArrayRef slice(std::size_t start) const { return slice(start, size_ - start); }
  std::vector<T> vec() const { return {begin(), end()}; }

  friend constexpr bool operator==(ArrayRef a, ArrayRef b) {
    if (a.size_ != b.size_) return false;
    for (std::size_t i = 0; i < a.size_; ++i) {
      if (!(a[i] == b[i])) return false;
    }
    return true;
  }

 private:
  const T* data_ = nullptr;
  std::size_t size_ = 0;
};

using IntArrayRef = ArrayRef<std::int64_t>;

/// Formats `values` as "[2, 3]".
std::string to_string(IntArrayRef values);
std::ostream& operator<<(std::ostream& out, IntArrayRef values);

}  // namespace rote
#pragma GCC visibility pop

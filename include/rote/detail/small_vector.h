#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <new>
#include <type_traits>
#include <utility>

#include "rote/array_ref.h"

#pragma GCC visibility push(default)
namespace rote {
namespace detail {

/// Allocates 64-byte aligned host memory from Rote's pool. Pass the same `bytes` to `pool_free`.
void* pool_allocate(std::size_t bytes);
void pool_free(void* block, std::size_t bytes) noexcept;

}  // namespace detail

/// A vector that stores up to `N` elements inline and spills to the pool beyond that, so it never
/// calls malloc once the pool is warm.
template <class T, std::size_t N>
class SmallVector {
 public:
  using value_type = T;

  // Not defaulted: value-initialisation would then zero the inline buffer.
  SmallVector() noexcept {}  // NOLINT(modernize-use-equals-default)
  explicit SmallVector(std::size_t count, const T& value = T()) { resize(count, value); }
  SmallVector(ArrayRef<T> values) { append(values); }
  SmallVector(std::initializer_list<T> values) { append(values); }
  SmallVector(const SmallVector& other) { copy(other); }
  SmallVector(SmallVector&& other) noexcept { take(other); }
  ~SmallVector() { destroy(); }

  SmallVector& operator=(const SmallVector& other) {
    if (this != &other) *this = SmallVector(other);
    return *this;
  }
  SmallVector& operator=(SmallVector&& other) noexcept {
    if (this == &other) return *this;
    destroy();
    data_ = inline_data();
    capacity_ = N;
    take(other);
    return *this;
  }

  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* data() { return data_; }
  const T* data() const { return data_; }
  T* begin() { return data_; }
  T* end() { return data_ + size_; }
  const T* begin() const { return data_; }
  const T* end() const { return data_ + size_; }
  T& operator[](std::size_t i) { return data_[i]; }
  const T& operator[](std::size_t i) const { return data_[i]; }
  T& back() { return data_[size_ - 1]; }
  const T& back() const { return data_[size_ - 1]; }

  void reserve(std::size_t count) {
    if (count > capacity_) [[unlikely]]
      grow(count);
  }
  T& push_back(T value) {
    reserve(size_ + 1);
    return *new (data_ + size_++) T(std::move(value));
  }
  void pop_back() { data_[--size_].~T(); }
  void append(ArrayRef<T> values) {
    reserve(size_ + values.size());
    for (const T& value : values) {
      new (data_ + size_) T(value);
      ++size_;
    }
  }
  /// Appends `count` uninitialized elements and returns a pointer to the first.
  T* extend(std::size_t count)
    requires std::is_trivial_v<T>
  {
    reserve(size_ + count);
    return data_ + std::exchange(size_, static_cast<std::uint32_t>(size_ + count));
  }
  void resize(std::size_t count, const T& value = T()) {
    reserve(count);
    while (size_ > count) pop_back();
    for (; size_ < count; ++size_) new (data_ + size_) T(value);
  }
  void insert(std::size_t position, T value) {
    push_back(std::move(value));
    for (std::size_t i = size_ - 1; i > position; --i) std::swap(data_[i], data_[i - 1]);
  }
  void erase(std::size_t position) {
    for (std::size_t i = position + 1; i < size_; ++i) data_[i - 1] = std::move(data_[i]);
    pop_back();
  }
  void clear() {
    while (size_ > 0) pop_back();
  }

  template <std::same_as<SmallVector> Other>  // Anything else compares as an ArrayRef.
  bool operator==(const Other& other) const {
    return ArrayRef<T>(*this) == ArrayRef<T>(other);
  }

 private:
  T* inline_data() { return reinterpret_cast<T*>(inline_); }
  bool spilled() const { return capacity_ != N; }

  // A fixed-size copy is a few vector moves; a copy of `size_` elements is a call.
  bool copy_inline(const SmallVector& other) {
    if (!std::is_trivially_copyable_v<T> || other.spilled()) return false;
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"  // Unused bytes are copied, never read.
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif
    std::memcpy(inline_, other.inline_, sizeof inline_);
#pragma GCC diagnostic pop
    size_ = other.size_;
    return true;
  }
  void copy(const SmallVector& other) {
    if (!copy_inline(other)) append(other);
  }
  void take(SmallVector& other) noexcept {
    if (other.spilled()) {
      data_ = std::exchange(other.data_, other.inline_data());
      size_ = std::exchange(other.size_, 0);
      capacity_ = std::exchange(other.capacity_, N);
      return;
    }
    if (!copy_inline(other)) {
      for (size_ = 0; size_ < other.size_; ++size_) new (data_ + size_) T(std::move(other[size_]));
    }
    other.clear();
  }
  void destroy() noexcept {
    for (T& value : *this) value.~T();
    if (spilled()) detail::pool_free(data_, capacity_ * sizeof(T));
  }
  [[gnu::noinline]] void grow(std::size_t count) {
    const std::size_t capacity = count > 2UL * capacity_ ? count : 2UL * capacity_;
    if (capacity > UINT32_MAX) throw std::bad_array_new_length();
    T* grown = static_cast<T*>(detail::pool_allocate(capacity * sizeof(T)));
    for (std::size_t i = 0; i < size_; ++i) new (grown + i) T(std::move(data_[i]));
    destroy();
    data_ = grown;
    capacity_ = static_cast<std::uint32_t>(capacity);
  }

  T* data_ = inline_data();
  std::uint32_t size_ = 0;
  std::uint32_t capacity_ = N;
  alignas(T) std::byte inline_[N * sizeof(T)];
};

/// An owned list of extents, strides or axes.
using Dims = SmallVector<std::int64_t, 6>;

}  // namespace rote
#pragma GCC visibility pop

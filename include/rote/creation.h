#pragma once

#include <functional>
#include <initializer_list>
#include <span>
#include <vector>

#include "rote/functions.h"

#pragma GCC visibility push(default)
namespace rote {

Tensor empty(const TensorSpec& spec);

/// Seeds the RNG. A seed yields the same sequence at any thread count and on any device.
void manual_seed(std::uint64_t seed);

/// Wraps `data` without copying. The optional `release` runs when the last view is destroyed.
Tensor from_blob(void* data, IntArrayRef sizes, const TensorOptions& options = {});
Tensor from_blob(void* data, IntArrayRef sizes, IntArrayRef strides,
                 const TensorOptions& options = {});
Tensor from_blob(void* data, IntArrayRef sizes, std::function<void(void*)> release,
                 const TensorOptions& options = {});
Tensor from_blob(void* data, IntArrayRef sizes, IntArrayRef strides,
                 std::function<void(void*)> release, const TensorOptions& options = {});

/// The argument of `tensor`: a scalar, a vector or span of scalars, or nested braced lists.
class TensorLiteral {
 public:
  TensorLiteral() : TensorLiteral(std::vector<float>()) {}
  template <Number T>
  TensorLiteral(T value) : TensorLiteral(&value, dtype_of<Stored<T>>(), {}) {}
  template <Number T>
  TensorLiteral(ArrayRef<T> values)
      : TensorLiteral(values.data(), dtype_of<Stored<T>>(),
                      static_cast<std::int64_t>(values.size())) {}
  template <Number T>
  TensorLiteral(const std::vector<T>& values) : TensorLiteral(ArrayRef<T>(values)) {}
  template <class T, std::size_t Extent>
  TensorLiteral(std::span<T, Extent> values)
      : TensorLiteral(ArrayRef<std::remove_const_t<T>>(values.data(), values.size())) {}
  TensorLiteral(std::initializer_list<TensorLiteral> rows);

 private:
  template <class T>
  using Stored = std::conditional_t<std::same_as<T, std::size_t>, std::int64_t, T>;

  TensorLiteral(const void* values, Dtype dtype, IntArrayRef sizes);
  friend Tensor tensor(const TensorLiteral& literal, const TensorOptions& options);

  Tensor values_;
};

/// As in LibTorch, `double` maps to float32 and `int` to int64, unless `options` has a dtype.
Tensor tensor(const TensorLiteral& literal, const TensorOptions& options = {});

inline Tensor scalar_tensor(const Scalar& value, const TensorOptions& options = {}) {
  return full({}, value, options.dtype(options.dtype_or(kFloat32)));
}

}  // namespace rote
#pragma GCC visibility pop

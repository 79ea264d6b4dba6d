#pragma once

#include <cstddef>
#include <cstdint>

#pragma GCC visibility push(default)
namespace rote {

/// Unchecked `a[i][j]` access to a CPU tensor's elements. Does not keep the tensor alive.
template <class T, std::size_t Rank>
class TensorAccessor {
 public:
  TensorAccessor(T* data, const std::int64_t* sizes, const std::int64_t* strides)
      : data_(data), sizes_(sizes), strides_(strides) {}

  std::int64_t size(std::size_t dim) const { return sizes_[dim]; }
  std::int64_t stride(std::size_t dim) const { return strides_[dim]; }
  T* data() const { return data_; }

  decltype(auto) operator[](std::int64_t index) const {
    if constexpr (Rank == 1) return data_[index * *strides_];
    else return TensorAccessor<T, Rank - 1>(data_ + index * *strides_, sizes_ + 1, strides_ + 1);
  }

 private:
  T* data_;
  const std::int64_t* sizes_;
  const std::int64_t* strides_;
};

}  // namespace rote
#pragma GCC visibility pop

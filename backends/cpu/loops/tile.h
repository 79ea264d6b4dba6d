// 2-D views of tensors, and copies between dtypes and strides.
#pragma once

#include "backends/cpu/runtime/kernels.h"

namespace rote::cpu {

/// A strided 2-D view. Strides are in elements.
template <class T>
struct Matrix {
  T* data = nullptr;
  Index row_stride = 0;
  Index col_stride = 0;

  T& operator()(Index row, Index col) const { return data[row * row_stride + col * col_stride]; }
  Matrix from(Index row, Index col) const {
    return {data + row * row_stride + col * col_stride, row_stride, col_stride};
  }
  Matrix transposed() const { return {data, col_stride, row_stride}; }
  operator Matrix<const T>() const
    requires(!std::is_const_v<T>)
  {
    return {data, row_stride, col_stride};
  }
};

/// A type-erased Matrix.
struct Tile {
  void* data;
  Index row_stride;
  Index col_stride;

  template <class T>
  Matrix<T> as() const {
    return {static_cast<T*>(data), row_stride, col_stride};
  }
};

using Convert = void (*)(const Tile& to, const Tile& from, Index rows, Index cols);
Convert get_converter(Dtype to, Dtype from);

/// Converts a tile into `buffer`, with contiguous rows. A broadcast row or column is converted
/// once.
inline Tile convert_to_buffer(Convert convert, void* buffer, const Tile& from, Index rows,
                              Index cols) {
  const Index distinct_cols = from.col_stride == 0 ? 1 : cols;
  const Index distinct_rows = from.row_stride == 0 ? 1 : rows;
  const Tile to = {buffer, distinct_rows == 1 ? 0 : distinct_cols, from.col_stride == 0 ? 0 : 1};
  convert(to, from, distinct_rows, distinct_cols);
  return to;
}

}  // namespace rote::cpu

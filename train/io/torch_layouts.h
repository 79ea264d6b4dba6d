// Converts the components of PyTorch's sparse and quantized tensors to Rote's tensors.
#pragma once

#include <string_view>

#include "rote/tensor.h"

namespace rote::io {

/// `coordinates` is [sparse dimensions, count]. Returns a CSR matrix or a row-sparse tensor if one
/// has that structure, and otherwise a dense tensor.
Tensor convert_coo_tensor(const Tensor& coordinates, const Tensor& values, IntArrayRef sizes);

/// `layout` is "torch.sparse_csr", or likewise csc, bsr or bsc. The components may be batched.
Tensor convert_compressed_tensor(std::string_view layout, const Tensor& pointers,
                                 const Tensor& indices, const Tensor& values, IntArrayRef sizes);

/// Returns float32. The other operands are scalars, or have a value for each index along `axis`.
Tensor dequantize(const Tensor& values, const Tensor& scales, const Tensor& zero_points,
                  int64_t axis);

}  // namespace rote::io

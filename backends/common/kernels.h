// Helpers shared by the kernels of all backends.
#pragma once

#include "ops/attrs.h"
#include "rote/extend/kernel.h"

#pragma GCC visibility push(default)  // For the CUDA library.
namespace rote {

using Index = std::int64_t;

inline constexpr int kGeneralPriority = 1;  ///< A kernel that supports every call.
inline constexpr int kSpecialPriority = 2;  ///< A fast path that may decline a call.

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }

/// The compute dtype of element-wise ops: int32, int64, float32 or float64.
constexpr Dtype get_compute_dtype(Dtype dtype) {
  return !is_floating_point(dtype) && element_size(dtype) < 4 ? kInt32 : get_opmath_dtype(dtype);
}

/// Requests that 16-bit float inputs be converted to float32, and outputs converted back.
void request_opmath_operands(KernelSetup& setup);
TensorSpec make_opmath_contiguous(const TensorSpec& spec);
inline TensorSpec contiguous_as(const TensorSpec& spec, Dtype dtype) {
  return {dtype, spec.device(), spec.sizes()};
}
/// Returns a dense spec in `dtype`, with `axis` innermost and the other axes in their original
/// order.
TensorSpec with_axis_fastest(const TensorSpec& spec, Index axis, Dtype dtype);
inline TensorSpec with_axis_fastest(const TensorSpec& spec, Index axis) {
  return with_axis_fastest(spec, axis, get_opmath_dtype(spec.dtype()));
}

/// The compute dtype and operand specs of an element-wise kernel.
struct ElementwiseCall {
  ElementwiseCall(KernelSetup& setup, bool compares);
  ElementwiseCall(const ElementwiseCall&) = delete;
  ElementwiseCall& operator=(const ElementwiseCall&) = delete;

  Dtype compute;                               ///< int32, int64, float32 or float64.
  SmallVector<const TensorSpec*, 8> operands;  ///< The output, then the inputs.

 private:
  SmallVector<TensorSpec, 2> rounded_;
};

/// Requests and returns the input spec of a reduction that computes in `compute`.
TensorSpec request_reduction_input(KernelSetup& setup, Dtype compute);

/// Requests the operand layout of `argsort` or `searchsorted`: contiguous input rows of `length`
/// elements in `dtype`, and `count` results per row.
struct SortedRows {
  static SortedRows to_sort(KernelSetup& setup);
  static SortedRows to_search(KernelSetup& setup);

  Dtype dtype;
  Index rows, length, count;
};

/// Requests the first two inputs and the output of a sparse matmul as contiguous tensors in the
/// compute dtype, and returns that dtype.
Dtype read_sparse_operands(KernelSetup& setup);

/// A contiguous tensor as [outer, size, inner].
struct AroundAxis {
  AroundAxis(const TensorSpec& spec, Index axis);
  Index outer = 1;
  Index size = 1;
  Index inner = 1;
};

}  // namespace rote
#pragma GCC visibility pop

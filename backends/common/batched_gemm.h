// matmul and linear as a batched GEMM.
#pragma once

#include <algorithm>
#include <tuple>

#include "backends/common/loop_nest.h"

namespace rote {

/// The sizes and strides of the operand matrices. The output is contiguous.
struct BatchedGemm {
  enum class Form : std::uint8_t { Matmul, Linear };
  static constexpr std::pair<const char*, Form> kOps[] = {
      {"matmul", Form::Matmul}, {"matmul_widened", Form::Matmul}, {"linear", Form::Linear}};

  Index m = 1;
  Index n = 1;
  Index k = 1;
  Index a_row_stride = 0;
  Index a_col_stride = 1;
  Index b_row_stride = 1;
  Index b_col_stride = 0;
  LoopNest<2> batch;  ///< Strides of a and b.
  bool has_bias;
  bool adds;

  /// `a` and `b` are the specs that the kernel reads, after any conversion.
  BatchedGemm(const KernelSetup& setup, const TensorSpec& a, const TensorSpec& b, Form form)
      : has_bias(setup.has_input(2)), adds(setup.request() == WriteRequest::Add) {
    k = a.size(-1);
    a_col_stride = a.stride(-1);
    if (a.rank() > 1) std::tie(m, a_row_stride) = std::pair(a.size(-2), a.stride(-2));
    const Index inner_axis = form == Form::Linear || b.rank() == 1 ? -1 : -2;
    b_row_stride = b.stride(inner_axis);
    if (b.rank() > 1)
      std::tie(n, b_col_stride) = std::pair(b.size(-3 - inner_axis), b.stride(-3 - inner_axis));

    const Index rank = std::max(a.rank(), b.rank());
    const auto extent = [&](const TensorSpec& spec, Index axis) {
      return axis < rank - spec.rank() ? 1 : spec.size(axis - rank);
    };
    for (Index axis = rank - 3; axis >= 0; --axis) {
      batch.add({std::max(extent(a, axis), extent(b, axis)),
                 {broadcast_stride(a, rank, axis), broadcast_stride(b, rank, axis)}});
    }
    // If b is broadcast over the batch and the rows of a are evenly strided across it, the batch
    // dimension folds into m.
    if (batch.depth() > 0 && batch[0].strides[1] == 0 &&
        (m == 1 || batch[0].strides[0] == m * a_row_stride)) {
      if (m == 1) a_row_stride = batch[0].strides[0];
      m *= batch.take().size;
    }
  }
};

}  // namespace rote

// The generic element-wise and reduction kernels, for any dtypes, strides and broadcasting.
#pragma once

#include "backends/cuda/runtime/launch_sequence.h"

namespace rote::cuda {

/// Applies `formula` to `inputs` in dtype `compute`, and writes the result to `out`.
void add_map(LaunchSequence& steps, const Formula& formula, Dtype compute, const BufferRef& out,
             ArrayRef<BufferRef> inputs);

struct Reducer {
  std::string type;  ///< From device/reduce.h, with its template arguments.
  Dtype compute;
  double divisor = 1;  ///< Divides a floating-point sum, for a mean.

  static Reducer fold(std::string_view formula, Dtype compute, double divisor = 1);
  static Reducer sum(Dtype compute, double divisor = 1) {
    return fold("add_formula", compute, divisor);
  }
};

/// Reduces `formula` of `inputs` over the axes along which `out` broadcasts to `sizes`.
void add_reduction(LaunchSequence& steps, const Reducer& reducer, const Formula& formula,
                   IntArrayRef sizes, const BufferRef& out, ArrayRef<BufferRef> inputs);

}  // namespace rote::cuda

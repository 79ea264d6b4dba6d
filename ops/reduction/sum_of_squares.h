#pragma once

#include "ops/attrs.h"

#pragma GCC visibility push(default)  // For the CUDA library.
namespace rote {

/// The attributes of `sum_of_squares`. Each is documented in the op's registration.
struct SumOfSquaresAttrs {
  Dims dim = {};
  bool keepdim = false;
  double divisor = 1;
  bool takes_root = false;

  ReduceAttrs get_reduction() const { return {dim, keepdim}; }
};

}  // namespace rote
#pragma GCC visibility pop

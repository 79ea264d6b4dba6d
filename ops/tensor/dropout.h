// Definitions shared by the op `dropout` and its kernels.
#pragma once

#include "rote/extend/kernel.h"

#pragma GCC visibility push(default)  // For the CUDA library.
namespace rote {

struct DropoutAttrs {
  double p = 0.5;
};

}  // namespace rote
#pragma GCC visibility pop

namespace rote {

/// The scale factor of the elements that are kept.
inline double get_dropout_scale(double p) { return p < 1 ? 1 / (1 - p) : 0; }

/// Requests one dense layout for the input, the output and the mask, and `dtype` for the input and
/// output.
inline void lay_out_dropout(KernelSetup& setup, Dtype dtype) {
  const TensorSpec dense = setup.input(0).densified(dtype, setup.device());
  setup.read_as(0, dense);
  setup.write_as(0, dense);
  setup.write_as(1, dense.densified(kBool, setup.device()));
}

}  // namespace rote

// Definitions shared by `cat` and the kernels of the op `concatenate`.
#pragma once

#include "rote/tensor.h"

#pragma GCC visibility push(default)  // For the CUDA library.
namespace rote {

struct ConcatenateAttrs {
  std::int64_t count = 1;
  std::int64_t dim = 0;
};

}  // namespace rote
#pragma GCC visibility pop

namespace rote {

/// Copies `parts` to consecutive slices of `output` along `axis`, with one call of `copy_` for
/// each.
inline void copy_to_slices(const Tensor& output, ArrayRef<Operand> parts, std::int64_t axis) {
  std::int64_t start = 0;
  for (const Operand& part : parts) {
    output.narrow(axis, start, part->size(axis)).copy_(*part);
    start += part->size(axis);
  }
}

}  // namespace rote

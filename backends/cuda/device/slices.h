// Kernels with one thread for each index of [outer, count, inner].
#pragma once

#include "backends/cuda/device/operands.h"

namespace rote::gpu {

struct Index3d {
  long flat, outer, i, inner;

  /// The offset in [outer, size, inner] of the element at index `along` of the middle axis.
  long offset(const Slices& slices, long along) const {
    return slices.get_offset(outer, along, inner);
  }
};

template <class Body, class Index>
struct ForEachIndex {
  using Shape = Slices;
  using Args = Arrays;

  static void run(const Slices& slices, const Arrays& arrays) {
    const auto flat = static_cast<Index>(global_index());
    const auto inner = static_cast<Index>(slices.inner);
    const auto count = static_cast<Index>(slices.count);
    const Index3d coord = {flat, flat / inner / count, flat / inner % count, flat % inner};
    if (coord.outer < slices.outer) Body::run(slices, arrays, coord);
  }
};

}  // namespace rote::gpu

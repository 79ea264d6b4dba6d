#pragma once

#include "ops/attrs.h"

#pragma GCC visibility push(default)  // For the CUDA library.
namespace rote {

/// The attributes of `max_pool`, for 1 to 3 axes. Each is documented in the op's registration.
struct MaxPoolAttrs {
  Dims kernel_size = {1};
  Dims stride = {};
  Dims padding = {0};
  Dims dilation = {1};
  bool ceil_mode = false;
  Dims output_size = {};

  bool is_adaptive() const { return !output_size.empty(); }
  PoolAttrs get_sliding_attrs() const {
    return {kernel_size, stride, padding, dilation, ceil_mode};
  }
  /// Adaptive pooling ignores the sliding-window attributes.
  WindowAxis get_window_axis(std::size_t axis) const {
    return is_adaptive() ? WindowAxis{1, 1, 0, 1} : get_sliding_attrs().along(axis);
  }
};

}  // namespace rote
#pragma GCC visibility pop

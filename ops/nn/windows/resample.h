#pragma once

#include "ops/attrs.h"
#include "ops/nn/windows/resample_taps.h"

#pragma GCC visibility push(default)  // For the CUDA library.
namespace rote {

/// The attributes of `resample`, for 1 to 3 consecutive axes. Each is documented in the op's
/// registration.
struct ResampleAttrs {
  std::int64_t dim = 0;
  Dims from = {1};
  Dims to = {1};
  geometry::ResampleMethod method = geometry::ResampleMethod::Nearest;
  double step = 1;
  double step2 = 1;
  double step3 = 1;
  Dims kernel = {1};
  Dims padding = {0};
  std::int64_t divisor = 1;
  bool align_corners = false;
  bool transposed = false;

  /// `axis` counts from `dim`.
  void set_step(std::size_t axis, double value);
  geometry::ResampleAxis get_axis(std::size_t axis) const;
};

}  // namespace rote
#pragma GCC visibility pop

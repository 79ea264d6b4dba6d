// The operand layout that pooling and resampling kernels share.
#pragma once

#include <array>

#include "backends/common/kernels.h"
#include "ops/nn/windows/window_geometry.h"
#include "ops/rules.h"

namespace rote {

/// Views dense operands as [outer, windowed axes, inner].
class WindowLayout {
 public:
  static constexpr Index kMaxAxes = 3;

  /// The operands differ only along `axis_count` axes from `first_axis`.
  WindowLayout(const TensorSpec& input, const TensorSpec& output, Index first_axis,
               Index axis_count)
      : format_(first_axis >= 2 ? image_format({&input, &output}) : MemoryFormat::Contiguous) {
    for (Index axis = 0; axis < input.rank(); ++axis) {
      if (axis >= first_axis + axis_count || (axis == 1 && format_ != MemoryFormat::Contiguous))
        inner_size *= input.size(axis);
      else if (axis < first_axis) outer_size *= input.size(axis);
    }
  }

  /// Returns the spec that the kernel requires for `operand`.
  TensorSpec get_spec(const TensorSpec& operand, Dtype dtype) const {
    return {dtype, operand.device(), operand.sizes(), format_};
  }
  TensorSpec get_spec(const TensorSpec& operand) const {
    return get_spec(operand, operand.dtype());
  }

  Index outer_size = 1;
  Index inner_size = 1;

 private:
  MemoryFormat format_;
};

using SpatialWindows = std::array<geometry::AxisWindows, WindowLayout::kMaxAxes>;

/// The windows along depth, height and width, from `get_axis(i)` for axis `2 + i` of the operands.
/// A missing leading axis has one element.
template <class GetAxis>
SpatialWindows get_spatial_windows(const TensorSpec& input, const TensorSpec& output,
                                   const GetAxis& get_axis) {
  constexpr auto kCreate = geometry::Divisor::create;
  SpatialWindows windows;
  for (Index axis = 2; axis < input.rank(); ++axis) {
    const WindowAxis window = get_axis(axis - 2);
    windows[WindowLayout::kMaxAxes - input.rank() + axis] = {kCreate(input.size(axis)),
                                                             kCreate(output.size(axis)),
                                                             kCreate(window.stride),
                                                             kCreate(window.dilation),
                                                             window.kernel,
                                                             window.padding};
  }
  return windows;
}

}  // namespace rote

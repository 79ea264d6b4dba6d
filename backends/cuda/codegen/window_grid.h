// Chooses how the threads of device/window_threads.h divide a pooling or resampling kernel's work.
#pragma once

#include "backends/common/window_layout.h"
#include "backends/cuda/codegen/device_kernel.h"
#include "backends/cuda/device/nn/window_arguments.h"

namespace rote::cuda {

/// Below this element count launch overhead dominates, so one scalar variant serves every layout.
inline constexpr Index kMinVectorizedElements = 8192;

/// The widest vector of `dtype`, up to 16 bytes, whose element count divides `size`.
int get_vector_width(Dtype dtype, Index size);

/// An upper bound on the integers that the window arithmetic along `axis` produces.
Index get_max_coordinate(const geometry::AxisWindows& axis, bool is_adaptive);

/// For an input of which only the shape is used. Call it before `require_alignment`.
void avoid_input_copy(KernelSetup& setup, std::size_t i);

struct WindowWork {
  const TensorSpec& read;
  const TensorSpec& written;
  Index first_axis;
  Index axis_count;
  Index max_coordinate;
  /// About how many elements each result reads along the last axis; 1 if a team cannot share them.
  Index row_length;
};

struct WindowLaunch {
  /// Requests the alignment that its accesses need.
  WindowLaunch(KernelSetup& setup, const WindowLayout& layout, const WindowWork& work);

  gpu::WindowGrid grid = {};
  std::string thread_type;
  Index block_count;
};

}  // namespace rote::cuda

// The parameters of the pooling, resampling and convolution kernels. Arrays of three hold depth,
// height and width; a missing leading axis has size 1.
#pragma once

#include "ops/nn/windows/resample_taps.h"

namespace rote::gpu {

/// Assigns a team of threads to each group of elements of the written [outer, axes, inner].
struct WindowGrid {
  geometry::Divisor inner_groups;
  geometry::Divisor write_sizes[3];
  long read_sizes[3];
  long inner_size;
  long read_outer_stride;
  long write_outer_stride;
  long team_count;
  int team_shift;  ///< A team has `1 << team_shift` threads, which share the last axis of a window.
};

struct MaxPoolShape {
  WindowGrid grid;
  geometry::AxisWindows axes[3];
};

/// Sizes of [outer, height, width, inner]. A thread takes one tile.
struct MaxPoolTiles {
  geometry::Divisor inner_groups;
  geometry::Divisor tile_columns;
  geometry::Divisor tile_rows;
  int tile_count;
  int inner_size;
  int input_height;
  int input_width;
  int output_height;
  int output_width;
};

/// The forward kernels skip an output that is null.
struct MaxPoolArgs {
  void* destination;
  const void* source;
  void* winners;  ///< Taps as int, or indices as long.
};

struct ResampleShape {
  WindowGrid grid;
  geometry::ResampleAxis axes[3];
};

struct ResampleArgs {
  void* destination;
  const void* source;
};

/// All operands are contiguous.
struct ConvolutionShape {
  geometry::AxisWindows axes[3];
  geometry::Divisor kernel_sizes[3];
  geometry::Divisor groups;
  geometry::Divisor group_channels;
  geometry::Divisor group_filters;
  long element_count;   ///< The result's element count.
  long position_count;  ///< The batch size times the output's spatial sizes.
  long chunk_size;      ///< The positions that one warp sums for a weight's gradient.
};

/// One of the first three is computed from the other two.
struct ConvolutionArgs {
  void* input;
  void* weight;
  void* output;
  const void* bias;
};

}  // namespace rote::gpu

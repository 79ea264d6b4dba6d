// The parameters of the kernels in segmented_sum.h. The host includes this file too.
#pragma once

#include "backends/cuda/device/arguments.h"

namespace rote::gpu {

/// A segment has 32 items of the level below it.
inline constexpr int kSegmentBits = 5;
/// A run of up to this many equal keys is added in order, without partial sums.
inline constexpr int kMaxSequentialRun = 128;

struct SegmentedSumShape {
  Slices slices;  ///< `inner` counts vectors.
  long skipped_key;
  int level;  ///< The level of partial sums that a kernel writes, or the highest that it reads.
};

struct SegmentedSumArgs {
  void* target;
  const void* source;
  const long* keys;
  const long* positions;
  void* partials;  ///< For each level from 1, an array of [outer, count / 32^level, inner].
};

}  // namespace rote::gpu

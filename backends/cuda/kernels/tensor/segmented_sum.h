// Deterministic sums of the slices that share an index, however often an index repeats.
#pragma once

#include "backends/cuda/codegen/slices.h"

namespace rote::cuda {

struct SegmentedSumOptions {
  Index skipped_key = -1;   ///< Its slices are ignored.
  bool accumulates = true;  ///< Otherwise a sum overwrites its target slice.
  bool averages = false;    ///< Divides each sum by the number of its slices.
};

/// Adds slice `sorted.values[i]` of `source`, which is [outer, count, inner], to slice
/// `sorted.keys[i]` of `target`, which is [outer, size, inner]. The key `size` is ignored.
void add_segmented_sum(LaunchSequence& steps, gpu::Slices slices, const BufferRef& target,
                       const BufferRef& source, const KeyValuePairs& sorted,
                       const SegmentedSumOptions& options);

}  // namespace rote::cuda

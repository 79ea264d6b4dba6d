// Launch helpers for kernels that work along one axis and build on device/slices.h.
#pragma once

#include "backends/cuda/device/arguments.h"
#include "backends/cuda/runtime/launch_sequence.h"

namespace rote::cuda {

inline gpu::Slices make_slices(const TensorSpec& spec, Index axis, Index count) {
  const AroundAxis around(spec, axis);
  return {around.outer, around.size, around.inner, count};
}

inline Index count_indices(const gpu::Slices& slices) {
  return slices.outer * slices.count * slices.inner;
}

/// Runs `body`, a struct in `header`, for each index of [outer, count, inner].
void add_for_each_index(LaunchSequence& steps, std::string_view header, std::string_view body,
                        const gpu::Slices& slices, ArrayRef<BufferRef> arrays,
                        gpu::DeviceAssertBuffer asserts = {});

/// Arrays of int64 keys and values in the workspace.
struct KeyValuePairs {
  KeyValuePairs(LaunchSequence& steps, Index count)
      : keys(steps.temporary(kInt64, count)), values(steps.temporary(kInt64, count)) {}

  BufferRef keys;
  BufferRef values;
};

/// Stable sort by key. No key may exceed `max_key`.
void add_sort(LaunchSequence& steps, const KeyValuePairs& from, const KeyValuePairs& to,
              std::uint64_t max_key);

}  // namespace rote::cuda

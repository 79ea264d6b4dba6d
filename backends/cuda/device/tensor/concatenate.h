// Many strided copies in one launch.
#pragma once

#include "backends/cuda/device/multi_tensor.h"

namespace rote::gpu {

/// An entry's size and strides count vectors of `Width` elements.
template <class Out, class In, int Width, int Depth, int Unroll>
struct CopyMany {
  using Entry = CopyEntry<Depth>;
  using Args = EmptyArgs;
  static constexpr int kChunkSize = kThreads * Unroll;

  static int get_offset(const Entry& entry, int array, unsigned position) {
    if constexpr (Depth == 0) {
      return static_cast<int>(position);
    } else {
      int offset = 0;
      ROTE_UNROLL
      for (int level = 0; level < Depth; ++level) {
        const CopyLoop& loop = entry.loops[level];
        const unsigned rest = level + 1 < Depth ? position / loop.size : 0;
        offset += static_cast<int>(position - rest * loop.size) * loop.strides[array];
        position = rest;
      }
      return offset;
    }
  }

  static void run(const Entry& entry, const Chunk& chunk, const Args&) {
    auto* target = static_cast<Vector<Out, Width>*>(entry.arrays[0]);
    const auto* source = static_cast<const Vector<In, Width>*>(entry.arrays[1]);
    const int first = chunk.begin + thread_index();
    if (first >= chunk.end) return;

    // No branch and no store comes between the loads, so that they are all in flight at once.
    Vector<In, Width> values[Unroll];
    int target_offsets[Unroll];
    ROTE_UNROLL
    for (int step = 0; step < Unroll; ++step) {
      const int position = first + step * kThreads < chunk.end ? first + step * kThreads : first;
      values[step] = source[get_offset(entry, 1, position)];
      target_offsets[step] = get_offset(entry, 0, position);
    }
    ROTE_UNROLL
    for (int step = 0; step < Unroll; ++step) {
      Vector<Out, Width> converted;
      ROTE_UNROLL
      for (int lane = 0; lane < Width; ++lane)
        converted.lanes[lane] = cast<Out>(values[step][lane]);
      if (first + step * kThreads < chunk.end) target[target_offsets[step]] = converted;
    }
  }
};

}  // namespace rote::gpu

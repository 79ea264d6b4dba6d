// The element-wise kernel.
#pragma once

#include "backends/cuda/device/operands.h"

namespace rote::gpu {

/// Each thread takes `Unroll` vectors of `Width` elements.
template <class F, class C, class Index, int Capacity, int Width, int Unroll, class Out,
          class... In>
struct Map {
  using Shape = Nest<Capacity>;
  using Args = Operands;

  template <int Lanes>
  static Vector<Out, Lanes> evaluate(const Args& args, const Offsets<Index>& offsets) {
    const auto values = apply<F, C, Lanes>(In::template load<Lanes>(args, offsets)...);
    Vector<Out, Lanes> result;
    ROTE_UNROLL
    for (int lane = 0; lane < Lanes; ++lane) result.lanes[lane] = cast<Out>(values[lane]);
    return result;
  }

  template <int Lanes>
  static void store(const Args& args, Index offset, Vector<Out, Lanes> values) {
    *reinterpret_cast<Vector<Out, Lanes>*>(reinterpret_cast<Out*>(args.slots[0]) + offset) = values;
  }

  static void run(const Shape& shape, const Args& args) {
    const auto count = static_cast<Index>(shape.count);
    const Index first = static_cast<Index>(block_index()) * (kThreads * Unroll) + thread_index();
    if constexpr (Capacity == 1 && Width > 1) {
      if (first < shape.tail) {
        Offsets<Index> offsets;
        ROTE_UNROLL
        for (int k = 0; k < kMaxOperands; ++k)
          offsets.of[k] = shape.loops[0].strides[k] == 0 ? 0 : count * Width + first;
        store(args, offsets.of[0], evaluate<1>(args, offsets));
      }
    }
    if (first >= count) return;

    // No branch and no store comes between the loads, so that they are all in flight at once.
    Vector<Out, Width> results[Unroll];
    Index targets[Unroll];
    ROTE_UNROLL
    for (int u = 0; u < Unroll; ++u) {
      const Index position = first + u * kThreads < count ? first + u * kThreads : first;
      const auto offsets = advance_offsets<Capacity, Index>({}, shape.loops, shape.depth, position);
      results[u] = evaluate<Width>(args, offsets);
      targets[u] = offsets.of[0];
    }
    ROTE_UNROLL
    for (int u = 0; u < Unroll; ++u) {
      if (first + u * kThreads < count) store(args, targets[u], results[u]);
    }
  }
};

}  // namespace rote::gpu

#pragma once

#include "backends/cuda/device/nn/dropout_arguments.h"
#include "backends/cuda/device/operands.h"

namespace rote::gpu {

/// A thread takes 8 elements, as full vectors if `IsAligned`.
template <class T, bool IsAligned>
struct Dropout {
  using Shape = long;
  using Args = DropoutArgs;
  using C = Opmath<T>;
  static constexpr int kWidth = kDropoutWidth;

  static void run(long count, const Args& args) {
    const long first = global_index() * kWidth;
    if (first >= count) return;
    const bool is_whole = IsAligned && first + kWidth <= count;
    const T* x = static_cast<const T*>(args.x) + first;
    Vector<T, kWidth> values = {};
    if (is_whole) values = *reinterpret_cast<const Vector<T, kWidth>*>(x);
    ROTE_UNROLL
    for (int lane = 0; lane < kWidth; ++lane) {
      if (!is_whole && first + lane < count) values.lanes[lane] = x[lane];
    }

    Vector<bool, kWidth> mask;
    ROTE_UNROLL
    for (int lane = 0; lane < kWidth; lane += 4)
      args.draws.from_bits(mask.lanes + lane, args.draws.stream.block((first + lane) / 4));
    ROTE_UNROLL
    for (int lane = 0; lane < kWidth; ++lane)
      values.lanes[lane] = cast<T>(
          masked_scale_formula::value<Value<C>>(cast<C>(values[lane]), mask[lane], args.scale).raw);

    T* out = static_cast<T*>(args.out) + first;
    if (is_whole) {
      *reinterpret_cast<Vector<T, kWidth>*>(out) = values;
      *reinterpret_cast<Vector<bool, kWidth>*>(args.mask + first) = mask;
      return;
    }
    ROTE_UNROLL
    for (int lane = 0; lane < kWidth; ++lane) {
      if (first + lane < count) out[lane] = values[lane], args.mask[first + lane] = mask[lane];
    }
  }
};

}  // namespace rote::gpu

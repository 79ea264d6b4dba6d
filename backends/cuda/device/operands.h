// Operand access for the element-wise and reduction kernels.
#pragma once

#include "backends/cuda/device/values.h"

namespace rote::gpu {

/// Loaded and stored with one instruction per 16 bytes.
template <class T, int Width>
struct alignas(sizeof(T) * Width < 16 ? sizeof(T) * Width : 16) Vector {
  T lanes[Width];

  T operator[](int lane) const { return lanes[Width == 1 ? 0 : lane]; }
};

template <class Index>
struct Offsets {
  Index of[kMaxOperands];
};

/// Adds each operand's offset at iteration `position` of the loops. Unused offsets are optimized
/// away.
template <int Capacity, class Index>
Offsets<Index> advance_offsets(Offsets<Index> offsets, const Loop* loops, int depth,
                               Index position) {
  const auto run = [&](int level) {
    const Loop& loop = loops[level];
    const Index rest = Capacity > 1 && level + 1 < depth ? loop.size.divide(position) : 0;
    const Index step = position - rest * static_cast<Index>(loop.size.value);
    ROTE_UNROLL
    for (int k = 0; k < kMaxOperands; ++k)
      offsets.of[k] += step * static_cast<Index>(loop.strides[k]);
    position = rest;
  };
  if constexpr (Capacity < kMaxLoops) {
    ROTE_UNROLL
    for (int level = 0; level < Capacity; ++level) {
      if (level < depth) run(level);
    }
  } else {
    for (int level = 0; level < depth; ++level) run(level);
  }
  return offsets;
}

// The three access modes of operand K.

/// Contiguous along the vector.
template <class T, int K>
struct Dense {
  template <int Width, class Index>
  static Vector<T, Width> load(const Operands& operands, const Offsets<Index>& offsets) {
    return *reinterpret_cast<const Vector<T, Width>*>(
        reinterpret_cast<const T*>(operands.slots[K]) + offsets.of[K]);
  }
};

/// Has stride 0 along the vector.
template <class T, int K>
struct Broadcast {
  template <int Width, class Index>
  static Vector<T, 1> load(const Operands& operands, const Offsets<Index>& offsets) {
    return Dense<T, K>::template load<1>(operands, offsets);
  }
};

/// A scalar that is passed by value from the host.
template <class T, int K>
struct HostScalar {
  template <int Width, class Index>
  static Vector<T, 1> load(const Operands& operands, const Offsets<Index>&) {
    return {__builtin_bit_cast(Vector<T, 8 / sizeof(T)>, operands.slots[K])[0]};
  }
};

/// Applies formula F to each lane, in compute type C.
template <class F, class C, int Width, class... Loaded>
Vector<C, Width> apply(Loaded... inputs) {
  Vector<C, Width> result;
  ROTE_UNROLL
  for (int lane = 0; lane < Width; ++lane)
    result.lanes[lane] = F::value(Value<C>(cast<C>(inputs[lane]))...).raw;
  return result;
}

}  // namespace rote::gpu

// A fused op's program as a type, and the kernel for one with several outputs.
#pragma once

#include "backends/cuda/device/operands.h"

namespace rote::gpu {

template <class F, class Rounded, int... Operands>
struct Instruction {
  template <class C>
  static Value<C> run(const Value<C>* values) {
    return cast<C>(cast<Rounded>(F::value(values[Operands]...).raw));
  }
};

/// The values are the inputs, then each instruction's result. The last values are the outputs.
template <int Inputs, class... Instructions>
struct Program {
  static constexpr int kValues = Inputs + sizeof...(Instructions);

  template <class C>
  static void run(Value<C>* values) {
    int next = Inputs;
    ((values[next++] = Instructions::run(values)), ...);
  }

  template <class V, class... Rest>
  static V value(V first, Rest... rest) {
    V values[kValues] = {first, rest...};
    run(values);
    return values[kValues - 1];
  }
};

/// Each thread takes one vector. The first `Outputs` operands are written, and the rest read.
template <class P, class C, class Index, int Capacity, int Width, int Outputs, class Out,
          class... Rest>
struct MultiOutputMap {
  using Shape = Nest<Capacity>;
  using Args = Operands;
  using Lanes = Value<C>[Width][P::kValues];

  template <template <class, int> class Access, class T, int K>
  static void read(Access<T, K>, Lanes& values, const Args& args, const Offsets<Index>& offsets) {
    if constexpr (K >= Outputs) {
      const auto loaded = Access<T, K>::template load<Width>(args, offsets);
      ROTE_UNROLL
      for (int lane = 0; lane < Width; ++lane) values[lane][K - Outputs] = cast<C>(loaded[lane]);
    }
  }

  template <template <class, int> class Access, class T, int K>
  static void write(Access<T, K>, const Lanes& values, const Args& args,
                    const Offsets<Index>& offsets) {
    if constexpr (K < Outputs) {
      Vector<T, Width> result;
      ROTE_UNROLL
      for (int lane = 0; lane < Width; ++lane)
        result.lanes[lane] = cast<T>(values[lane][P::kValues - Outputs + K].raw);
      *reinterpret_cast<Vector<T, Width>*>(reinterpret_cast<T*>(args.slots[K]) + offsets.of[K]) =
          result;
    }
  }

  static void run(const Shape& shape, const Args& args) {
    if (global_index() >= shape.count) return;
    const auto offsets = advance_offsets<Capacity, Index>({}, shape.loops, shape.depth,
                                                          static_cast<Index>(global_index()));
    Lanes values;
    (read(Rest(), values, args, offsets), ...);
    ROTE_UNROLL
    for (int lane = 0; lane < Width; ++lane) P::run(values[lane]);
    write(Dense<Out, 0>(), values, args, offsets);
    (write(Rest(), values, args, offsets), ...);
  }
};

}  // namespace rote::gpu

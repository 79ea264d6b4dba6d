// Average pooling and interpolation along all axes at once. The transpose gathers too, so it needs
// no atomics.
#pragma once

#include "backends/cuda/device/nn/window_threads.h"

namespace rote::gpu {

template <class T, int Method, bool IsTransposed, class Thread>
struct Resample {
  using Shape = ResampleShape;
  using Args = ResampleArgs;

  static void run(const Shape& shape, const Args& args) {
    const Thread thread(shape.grid);
    const Taps taps[] = {{shape.axes[0], thread.position[0]},
                         {shape.axes[1], thread.position[1]},
                         {shape.axes[2], thread.position[2]}};
    const Sums sums = sum_axis<Thread::kFirstAxis>(shape, args, thread, taps, 0);
    thread.store(args.destination, thread.sum_over_team(sums).template convert<T>());
  }

 private:
  using I = typename Thread::Index;
  using Real = Opmath<T>;
  using Sums = Packet<Real, Thread::kWidth>;
  static constexpr auto kMethod = static_cast<geometry::ResampleMethod>(Method);
  using Taps = If<IsTransposed, geometry::InputTaps<kMethod, I, Real>,
                  geometry::OutputTaps<kMethod, I, Real>>;

  // `prefix` is the flat position along the earlier axes.
  template <int Axis>
  static Sums sum_axis(const Shape& shape, const Args& args, const Thread& thread, const Taps* taps,
                       I prefix) {
    Sums sums = Sums::fill(0);
    const auto add_tap = [&](I tap, I coordinate) {
      const I position = thread.append_coordinate(prefix, Axis, coordinate);
      Sums terms;
      if constexpr (Axis == 2)
        terms = thread.template load<T>(args.source, position).template convert<Real>();
      else terms = sum_axis<Axis + 1>(shape, args, thread, taps, position);
      // A weight of 0 must not turn an infinity into NaN.
      const Real weight = taps[Axis].get_weight(tap);
      ROTE_UNROLL
      for (int lane = 0; lane < Thread::kWidth; ++lane)
        sums.lanes[lane] =
            weight != 0 ? ::fma(weight, terms.lanes[lane], sums.lanes[lane]) : sums.lanes[lane];
    };
    const I begin = taps[Axis].begin;
    if constexpr (Taps::kCount > 0) {
      ROTE_UNROLL
      for (int tap = 0; tap < Taps::kCount; ++tap)
        add_tap(tap, geometry::clamp_to_input<I>(shape.axes[Axis], begin + tap));
    } else {
      for (I tap = Axis == 2 ? thread.get_team_rank() : 0; tap < taps[Axis].end - begin;
           tap += Axis == 2 ? thread.get_team_size() : 1)
        add_tap(tap, begin + tap);
    }
    return sums;
  }
};

}  // namespace rote::gpu

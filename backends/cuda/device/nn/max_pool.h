// Max pooling over any windows, in one to three axes. `Winner` is int for the winning tap of each
// window, or long for the winner's flat position in the input.
#pragma once

#include "backends/cuda/device/nn/window_threads.h"

namespace rote::gpu {

/// For values in the order of their positions: the first of equal values wins, and the last NaN.
template <class Real>
bool replaces_maximum(Real value, Real maximum) {
  return value > maximum || is_nan_scalar(value);
}

template <class T, class Winner, bool IsAdaptive, class Thread>
struct MaxPool {
  using Shape = MaxPoolShape;
  using Args = MaxPoolArgs;
  using I = typename Thread::Index;
  using Real = Opmath<T>;

  static void run(const Shape& shape, const Args& args) {
    const Thread thread(shape.grid);
    geometry::Window<I> windows[3];
    bool is_empty = false;
    I first_winner = 0;
    const auto get_coordinate = [&](int axis, I tap) -> I {
      return windows[axis].origin + tap * static_cast<I>(shape.axes[axis].dilation.value);
    };
    const auto append_tap = [&](I prefix, int axis, I tap) -> I {
      if constexpr (kSame<Winner, int>)
        return prefix * static_cast<I>(shape.axes[axis].kernel_size) + tap;
      else return thread.append_coordinate(prefix, axis, get_coordinate(axis, tap));
    };
    ROTE_UNROLL
    for (int axis = Thread::kFirstAxis; axis < 3; ++axis) {
      windows[axis] = shape.axes[axis].template get_window<IsAdaptive>(thread.position[axis]);
      is_empty = is_empty || windows[axis].end <= windows[axis].begin;
      first_winner = is_empty ? -1 : append_tap(first_winner, axis, windows[axis].begin);
    }

    auto maxima = Packet<Real, Thread::kWidth>::fill(-infinity<Real>());
    auto winners = Packet<I, Thread::kWidth>::fill(first_winner);
    for (I z = windows[0].begin; z < windows[0].end; ++z) {
      for (I y = windows[1].begin; y < windows[1].end; ++y) {
        const I row = thread.append_coordinate(get_coordinate(0, z), 1, get_coordinate(1, y));
        const I row_winner = append_tap(append_tap(0, 0, z), 1, y);
        for (I x = windows[2].begin + thread.get_team_rank(); x < windows[2].end;
             x += thread.get_team_size()) {
          const auto values = thread.template load<T>(
              args.source, thread.append_coordinate(row, 2, get_coordinate(2, x)));
          const I winner = append_tap(row_winner, 2, x);
          ROTE_UNROLL
          for (int lane = 0; lane < Thread::kWidth; ++lane) {
            const Real value = cast<Real>(values.lanes[lane]);
            const bool wins = replaces_maximum(value, maxima.lanes[lane]);
            maxima.lanes[lane] = wins ? value : maxima.lanes[lane];
            winners.lanes[lane] = wins ? winner : winners.lanes[lane];
          }
        }
      }
    }
    for (int mask = thread.get_team_size() / 2; mask > 0; mask /= 2) {
      ROTE_UNROLL
      for (int lane = 0; lane < Thread::kWidth; ++lane)
        merge_with_lane(maxima.lanes[lane], winners.lanes[lane], mask);
    }
    thread.store(args.destination, maxima.template convert<T>());
    thread.store(args.winners, winners.template convert<Winner>());
  }

 private:
  static void merge_with_lane(Real& maximum, I& winner, int mask) {
    const Real other = shuffle_xor(maximum, mask);
    const I other_winner = shuffle_xor(winner, mask);
    const bool other_wins = other_winner > winner ? replaces_maximum(other, maximum)
                                                  : !replaces_maximum(maximum, other);
    maximum = other_wins ? other : maximum;
    winner = other_wins ? other_winner : winner;
  }
};

/// Each input element sums the gradients of the windows that it won.
template <class T, class Winner, bool IsAdaptive, class Thread>
struct MaxPoolGradient {
  using Shape = MaxPoolShape;
  using Args = MaxPoolArgs;
  using I = typename Thread::Index;
  using Real = Opmath<T>;

  static void run(const Shape& shape, const Args& args) {
    const Thread thread(shape.grid);
    geometry::Range<I> outputs[3];
    ROTE_UNROLL
    for (int axis = Thread::kFirstAxis; axis < 3; ++axis)
      outputs[axis] =
          shape.axes[axis].template get_covering_windows<IsAdaptive>(thread.position[axis]);
    // Extends the value that a window's winner has if it is this element, or returns -1.
    const auto append_tap = [&](I prefix, int axis, I output) -> I {
      if constexpr (kSame<Winner, int>) {
        if (axis < Thread::kFirstAxis) return 0;
        const I tap = shape.axes[axis].find_tap(output, thread.position[axis]);
        return prefix < 0 || tap < 0 ? -1
                                     : prefix * static_cast<I>(shape.axes[axis].kernel_size) + tap;
      } else {
        return thread.flat_position;
      }
    };

    auto sums = Packet<Real, Thread::kWidth>::fill(0);
    for (I z = outputs[0].begin; z < outputs[0].end; ++z) {
      for (I y = outputs[1].begin; y < outputs[1].end; ++y) {
        const I row = thread.append_coordinate(z, 1, y);
        const I row_winner = append_tap(append_tap(0, 0, z), 1, y);
        for (I x = outputs[2].begin + thread.get_team_rank(); x < outputs[2].end && row_winner >= 0;
             x += thread.get_team_size()) {
          const I winner = append_tap(row_winner, 2, x);
          if (winner < 0) continue;
          const I position = thread.append_coordinate(row, 2, x);
          const auto winners = thread.template load<Winner>(args.winners, position);
          const auto grads = thread.template load<T>(args.source, position);
          ROTE_UNROLL
          for (int lane = 0; lane < Thread::kWidth; ++lane)
            sums.lanes[lane] += winners.lanes[lane] == winner ? cast<Real>(grads.lanes[lane]) : 0;
        }
      }
    }
    thread.store(args.destination, thread.sum_over_team(sums).template convert<T>());
  }
};

}  // namespace rote::gpu

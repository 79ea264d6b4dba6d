// The reduction kernel. The order in which it combines elements depends on the plan alone.
#pragma once

#include "backends/cuda/device/operands.h"
// After operands.h, which provides the maths functions.
#include "backends/common/square_sum.h"

namespace rote::gpu {

/// Folds with the binary formula F: small groups of elements in C, and their results in `Total`.
template <class F, class C>
struct Fold {
  using Partial = C;
  using Total = If<kIsReal<C>, If<kSame<F, add_formula> || kSame<F, mul_formula>, double, C>, long>;

  static Total get_identity() {
    if constexpr (kSame<F, add_formula>) return 0;
    else if constexpr (kSame<F, mul_formula>) return 1;
    else if constexpr (kIsReal<C>)
      return kSame<F, maximum_formula> ? -infinity<C>() : infinity<C>();
    else return static_cast<long>((1UL << 63) - (kSame<F, maximum_formula> ? 0 : 1));
  }
  static Partial start(C value, long) { return value; }
  template <class T>
  static T combine(T a, T b) {
    return F::value(Value<T>(a), Value<T>(b)).raw;
  }
  static Total finish(Total total, double divisor) {
    if constexpr (kIsReal<C> && kSame<F, add_formula>) return total / divisor;
    else return total;
  }
};

/// The sum of squares over the divisor, or with `TakesRoot` the root of that.
template <bool TakesRoot>
struct SumOfSquares {
  using Total = SquareSum;
  using Partial = Total;

  static Total get_identity() { return {0}; }
  static Partial start(double value, long) { return SquareSum::from_value(value); }
  static Total combine(Total a, Total b) { return a + b; }
  static double finish(Total total, double divisor) {
    return total.compute_quotient(divisor, TakesRoot);
  }
};

/// Argmax or argmin, as F selects: finds the first extreme element, or the first NaN.
template <class F, class C>
struct ArgReduce {
  struct Total {
    C value;
    long position;
  };
  using Partial = Total;

  static Total get_identity() { return {Fold<F, C>::get_identity(), ~0UL >> 1}; }
  static Partial start(C value, long position) { return {value, position}; }
  static Total combine(Total a, Total b) {
    const bool a_is_nan = is_nan_scalar(a.value);
    const bool ties = a.value == b.value || (a_is_nan && is_nan_scalar(b.value));
    const bool a_is_better = kSame<F, maximum_formula> ? a.value > b.value : a.value < b.value;
    return (ties ? a.position < b.position : a_is_nan || a_is_better) ? a : b;
  }
  static long finish(Total total, double) { return total.position; }
};

/// Reduces formula F of the inputs. Vectorizes across outputs if `VectorOfOutputs`, and otherwise
/// along the reduced axis.
template <class Reducer, class F, class C, class Index, int Capacity, int Width,
          bool VectorOfOutputs, class Out, class... In>
struct Reduce {
  using Shape = Nest<Capacity>;
  using Args = ReduceOperands;
  using Total = typename Reducer::Total;
  static constexpr int kOutputs = VectorOfOutputs ? Width : 1;
  static constexpr int kUnroll = 4;

  struct Totals {
    Total of[kOutputs];
  };

  // Accumulates `Count` vectors, `step` apart, with all their loads in flight at once.
  template <int Count>
  static void fold(Totals& totals, const Shape& shape, const Args& args,
                   const Offsets<Index>& start, Index first, Index step) {
    Vector<C, Width> values[Count];
    ROTE_UNROLL
    for (int u = 0; u < Count; ++u) {
      const auto offsets = advance_offsets<Capacity>(start, shape.loops + shape.depth,
                                                     shape.reduced_depth, first + u * step);
      values[u] = apply<F, C, Width>(In::template load<Width>(args, offsets)...);
    }
    constexpr int kAlong = Width / kOutputs;
    ROTE_UNROLL
    for (int o = 0; o < kOutputs; ++o) {
      auto partial = Reducer::start(values[0][o], static_cast<long>(first) * kAlong);
      ROTE_UNROLL
      for (int i = 1; i < Count * kAlong; ++i) {
        const long position = static_cast<long>(first + i / kAlong * step) * kAlong + i % kAlong;
        partial =
            Reducer::combine(partial, Reducer::start(values[i / kAlong][o + i % kAlong], position));
      }
      totals.of[o] = Reducer::combine(totals.of[o], static_cast<Total>(partial));
    }
  }

  // Reduces across the lanes of one output. Lane 0 gets the result.
  static Total reduce_lanes(Total total, int lane, int lanes, int distance) {
    ROTE_SHARED Total shared[kThreads];
    Total* own = shared + thread_index();
    for (int half = lanes / 2; half > 0; half /= 2) {
      if (lane >= half && lane < 2 * half) *own = total;
      sync_block();
      if (lane < half) total = Reducer::combine(total, own[half * distance]);
    }
    sync_block();
    return total;
  }

  static void run(const Shape& shape, const Args& args) {
    const int lanes = shape.lanes;
    const int per_block = kThreads / lanes;
    const int lane = shape.across ? thread_index() / per_block : thread_index() % lanes;
    const int slot = shape.across ? thread_index() % per_block : thread_index() / lanes;
    const unsigned chunks = args.merges ? 1 : shape.chunks;
    const int chunk = block_index() % chunks;
    const Index kept = static_cast<Index>(block_index() / chunks) * per_block + slot;
    const bool is_inside = kept < shape.count;
    const auto start =
        advance_offsets<Capacity, Index>({}, shape.loops, shape.depth, is_inside ? kept : 0);
    auto* partials = static_cast<Totals*>(args.partials);

    Totals totals;
    ROTE_UNROLL
    for (int o = 0; o < kOutputs; ++o) totals.of[o] = Reducer::get_identity();
    if (is_inside && args.merges) {
      for (int other = lane; other < shape.chunks; other += lanes) {
        ROTE_UNROLL
        for (int o = 0; o < kOutputs; ++o)
          totals.of[o] = Reducer::combine(totals.of[o], partials[other * shape.count + kept].of[o]);
      }
    } else if (is_inside) {
      const auto count = static_cast<Index>(shape.reduced_count);
      const Index step = static_cast<Index>(lanes) * shape.chunks;
      Index position = chunk * lanes + lane;
      for (; position + (kUnroll - 1) * step < count; position += kUnroll * step)
        fold<kUnroll>(totals, shape, args, start, position, step);
      for (; position < count; position += step)
        fold<1>(totals, shape, args, start, position, step);
    }

    ROTE_UNROLL
    for (int o = 0; o < kOutputs; ++o) {
      const Total total = reduce_lanes(totals.of[o], lane, lanes, shape.across ? per_block : 1);
      if (!is_inside || lane != 0) continue;
      if (chunks > 1) {
        partials[chunk * shape.count + kept].of[o] = total;
      } else {
        const Index offset = start.of[0] + (o == 0 ? 0 : o * (shape.loops[0].strides[0] / Width));
        reinterpret_cast<Out*>(args.slots[0])[offset] =
            cast<Out>(Reducer::finish(total, args.divisor));
      }
    }
  }
};

}  // namespace rote::gpu

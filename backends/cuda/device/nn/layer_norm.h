// Layer norm, and without `Centers` RMS norm. Activations are in T, and parameters in P.
#pragma once

#include "backends/cuda/device/rows.h"
// After rows.h, which provides the maths functions.
#include "backends/common/square_sum.h"

namespace rote::gpu {

template <class T, class P, bool Centers, class R>
struct LayerNorm {
  using Shape = Rows;
  using Args = NormArgs;
  using C = Opmath<T>;

  static void run(const Rows& rows, const Args& args) {
    const R row(rows, block_index());
    const auto x = row.cache(read_row<T>(row, args.x));
    // Two passes, since E[x^2] - E[x]^2 suffers cancellation for values far from zero.
    const C mean = Centers ? row.sum([](C value) { return value; }, x) / row.length : 0;
    const C inverse_std = compute_inverse_std(row, x, mean, static_cast<C>(args.eps));
    row.write(
        locate_row<T>(row, args.out),
        [&](C value, C weight, C bias) {
          return ::fma((value - mean) * inverse_std, weight, bias);
        },
        x, ColumnSource<P>{args.weight, 1}, ColumnSource<P>{args.bias, 0});
    if (!row.is_leader()) return;
    static_cast<C*>(args.mean)[row.index] = mean;
    static_cast<C*>(args.inverse_std)[row.index] = inverse_std;
  }

  // A thread whose squares approach overflow sums those of downscaled deviations instead, and marks
  // that sum by negating it.
  static C compute_inverse_std(const R& row, const auto& x, C mean, C eps) {
    using Sum = typename R::Sum;
    constexpr C kDownscale = kSquareDownscale<C>;
    const auto sum_squares = [&](C scale) {
      Sum sum = 0;
      const auto square = [&](C value) {
        return (value - mean) * scale * ((value - mean) * scale);
      };
      row.for_each_batch([&](const auto& batch) { sum += R::sum_batch(batch, square, x); });
      return sum;
    };
    Sum total = sum_squares(1);
    if (total > kMaxSquareSum<C>) total = -sum_squares(kDownscale);
    total = reduce_group<R::kRowThreads>(total, [](Sum a, Sum b) {
      if ((a < 0) == (b < 0)) return a + b;
      return a < 0 ? a - b * kDownscale * kDownscale : b - a * kDownscale * kDownscale;
    });
    const C scale = total < 0 ? kDownscale : 1;
    const C variance = ::fabs(total) / row.length;
    return scale / ::sqrt(variance + eps * scale * scale);
  }
};

/// A cooperative kernel. Each block loops over rows, and sums their terms of the parameters'
/// gradients into its part of `partial_sums`, which is [blocks, 2, length]. Phase 1 adds those up.
template <class T, class P, bool Centers, class R>
struct LayerNormGradient {
  using Shape = Rows;
  using Args = NormArgs;
  using C = Opmath<T>;
  using Sums = Vector<C, R::kWidth>[2][R::kSteps > 0 ? R::kSteps : 1];
  // Each step also takes registers for its addresses.
  static constexpr int kMinResidentBlocks =
      sizeof(Sums) <= 2 * 16 * sizeof(float) && R::kSteps <= 8 ? 2 : 1;

  static void run(const Rows& rows, const Args& args) {
    if (enter_phase(0)) differentiate_rows(rows, args);
    if (enter_phase(1)) add_partial_sums(rows, args);
  }

  static C* locate_partial_sums(const Rows& rows, const Args& args, long block, int parameter) {
    return static_cast<C*>(args.partial_sums) + (2 * block + parameter) * rows.length;
  }

  static void differentiate_rows(const Rows& rows, const Args& args) {
    if (static_cast<long>(block_index()) * R::kRowsPerBlock >= rows.count) return;
    Sums sums = {};
    for (long block = block_index(); block * R::kRowsPerBlock < rows.count; block += block_count())
      differentiate_row(R(rows, block), rows, args, sums, block == block_index());
    if constexpr (R::kSteps > 0) {
      ROTE_UNROLL
      for (int parameter = 0; parameter < 2; ++parameter) {
        if (args.parameter_grads[parameter] != nullptr)
          store_sums(sums[parameter], locate_partial_sums(rows, args, block_index(), parameter),
                     rows.length);
      }
    }
  }

  static void differentiate_row(const R& row, const Rows& rows, const Args& args, Sums& sums,
                                bool is_first) {
    const C mean = Centers ? static_cast<const C*>(args.mean)[row.index] : 0;
    const C inverse_std = static_cast<const C*>(args.inverse_std)[row.index];
    const auto normalize = [&](C value) { return (value - mean) * inverse_std; };
    const auto x = row.cache(read_row<T>(row, args.x));
    const auto grads = row.cache(read_row<T>(row, args.grad));
    if constexpr (R::kSteps > 0) {
      row.for_each_batch([&](const auto& batch) {
        if (!row.is_active) return;
        for_each_element<C>(
            batch,
            [&](int step, int lane, C value, C grad) {
              sums[0][step].lanes[lane] = ::fma(grad, normalize(value), sums[0][step][lane]);
              sums[1][step].lanes[lane] += grad;
            },
            x, grads);
      });
    } else {
      for (int parameter = 0; parameter < 2; ++parameter) {
        if (args.parameter_grads[parameter] == nullptr) continue;
        C* partial = locate_partial_sums(rows, args, block_index(), parameter);
        row.write(
            partial,
            [&](C value, C grad, C sum) {
              return sum + (parameter == 0 ? grad * normalize(value) : grad);
            },
            x, grads, ColumnSource<C>{is_first ? nullptr : partial, 0});
      }
    }
    if (args.out == nullptr) return;

    const ColumnSource<P> weights = {args.weight, 1};
    const C share = C(1) / row.length;
    const C shift =
        Centers ? row.sum([](C grad, C weight) { return grad * weight; }, grads, weights) * share
                : 0;
    const C slope =
        row.sum([&](C value, C grad, C weight) { return grad * weight * normalize(value); }, x,
                grads, weights) *
        share;
    T* out = locate_row<T>(row, args.out);
    row.write(
        out,
        [&](C value, C grad, C weight, C previous) {
          return ::fma(grad * weight - ::fma(normalize(value), slope, shift), inverse_std,
                       previous);
        },
        x, grads, weights, ColumnSource<T>{args.accumulates[0] ? out : nullptr, 0});
  }

  // Adds up the sums of the block's groups of threads.
  static void store_sums(const Vector<C, R::kWidth>* sums, C* partial, long length) {
    ROTE_SHARED Vector<C, R::kWidth> shared[kThreads];
    ROTE_UNROLL
    for (int step = 0; step < R::kSteps; ++step) {
      shared[thread_index()] = sums[step];
      sync_block();
      for (int i = thread_index(); i < R::kRowThreads * R::kWidth; i += kThreads) {
        C total = 0;
        for (int group = 0; group < R::kRowsPerBlock; ++group)
          total += shared[group * R::kRowThreads + i / R::kWidth].lanes[i % R::kWidth];
        const int column = step * R::kRowThreads * R::kWidth + i;
        if (column < length) partial[column] = total;
      }
      sync_block();
    }
  }

  static void add_partial_sums(const Rows& rows, const Args& args) {
    const long row_blocks = (rows.count + R::kRowsPerBlock - 1) / R::kRowsPerBlock;
    const unsigned blocks = row_blocks < block_count() ? row_blocks : block_count();
    for_each_item_by_warp(2 * rows.length, [&](long item, int lane) {
      const int parameter = item < rows.length ? 0 : 1;
      if (args.parameter_grads[parameter] == nullptr) return;
      const long column = item - parameter * rows.length;
      double total = 0;
      for (unsigned block = lane; block < blocks; block += kWarp)
        total += locate_partial_sums(rows, args, block, parameter)[column];
      total = sum_group<kWarp>(total);
      P& out = static_cast<P*>(args.parameter_grads[parameter])[column];
      if (lane == 0) out = cast<P>(args.accumulates[1 + parameter] ? cast<C>(out) + total : total);
    });
  }
};

}  // namespace rote::gpu

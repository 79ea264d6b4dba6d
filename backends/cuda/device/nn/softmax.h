// An output may be its input: each thread writes only what it has read itself.
#pragma once

#include "backends/cuda/device/rows.h"

namespace rote::gpu {

template <class T, bool Log, class R>
struct Softmax {
  using Shape = Rows;
  using Args = SoftmaxArgs;
  using C = Opmath<T>;

  static void run(const Rows& rows, const Args& args) {
    const R row(rows, block_index());
    const auto x = row.cache(read_row<T>(row, args.x));
    const auto [maximum, sum] = find_normalizer(row, x);
    const C factor = Log ? ::log(sum) : 1 / sum;
    row.write(
        locate_row<T>(row, args.out),
        [&](C value) { return Log ? (value - maximum) - factor : ::exp(value - maximum) * factor; },
        x);
  }
};

template <class T, bool Log, class R>
struct SoftmaxGradient {
  using Shape = Rows;
  using Args = SoftmaxArgs;
  using C = Opmath<T>;

  static void run(const Rows& rows, const Args& args) {
    const R row(rows, block_index());
    const auto grads = row.cache(read_row<T>(row, args.x));
    const auto results = row.cache(read_row<T>(row, args.y));
    const C total = row.sum([](C grad, C y) { return Log ? grad : grad * y; }, grads, results);
    row.write(
        locate_row<T>(row, args.out),
        [&](C grad, C y) { return Log ? grad - ::exp(y) * total : y * (grad - total); }, grads,
        results);
  }
};

}  // namespace rote::gpu

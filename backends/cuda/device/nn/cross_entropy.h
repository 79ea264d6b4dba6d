// A row's loss is -(hit * log p[target] + spread * sum over classes of weight * log p). The logits
// and their gradient are in T, and everything else is in the opmath type.
#pragma once

#include "backends/cuda/device/rows.h"

namespace rote::gpu {

/// A row whose target is out of range is reported, and then counts as ignored.
template <class C>
struct Target {
  Target(const CrossEntropyArgs& args, long row, long classes)
      : index(args.targets[row]),
        counts(index != args.ignore_index && args.asserts.check_index(index, classes)),
        weight(!counts                   ? 0
               : args.weights != nullptr ? static_cast<const C*>(args.weights)[index]
                                         : 1),
        hit(static_cast<C>(1 - args.label_smoothing) * weight),
        spread(static_cast<C>(args.label_smoothing) / static_cast<C>(classes)) {}

  long index;
  bool counts;
  C weight;
  C hit;
  C spread;
};

template <class T, class R>
struct RowLoss {
  using Shape = Rows;
  using Args = CrossEntropyArgs;
  using C = Opmath<T>;

  static void run(const Rows& rows, const Args& args) {
    R row(rows, block_index());
    const bool is_leader = row.is_leader();
    const Target<C> target(args, row.index, row.length);
    row.is_active &= target.counts;
    const RowSource<T> logits = read_row<T>(row, args.logits);
    const auto x = row.cache(logits);
    const auto [maximum, sum] = find_normalizer(row, x);
    const C log_sum = ::log(sum);
    const auto get_log_probability = [&](C value) { return (value - maximum) - log_sum; };
    C loss = 0;
    if (target.spread > 0) {
      loss -= target.spread *
              row.sum([&](C value, C weight) { return weight * get_log_probability(value); }, x,
                      ColumnSource<C>{args.weights, 1});
    }
    if (!is_leader) return;
    if (target.counts) loss -= target.hit * get_log_probability(cast<C>(logits.data[target.index]));
    static_cast<C*>(args.statistics)[2 * row.index] = target.counts ? maximum : 0;
    static_cast<C*>(args.statistics)[2 * row.index + 1] = target.counts ? log_sum : 0;
    static_cast<C*>(args.reduces ? args.row_terms : args.out)[row.index] = loss;
    if (args.averages) static_cast<C*>(args.row_terms)[rows.count + row.index] = target.weight;
    if (!args.reduces && row.index == 0) *static_cast<C*>(args.divisor) = 1;
  }
};

/// Reduces the row losses, in a single block.
template <class C>
struct LossTotal {
  using Shape = Rows;
  using Args = CrossEntropyArgs;

  static void run(const Rows& rows, const Args& args) {
    const Row<C, kThreads, 0, 1, false> batch({1, rows.count}, 0);
    const auto add_up = [&](long offset) {
      return batch.sum([](C term) { return term; },
                       RowSource<C>{static_cast<const C*>(args.row_terms) + offset});
    };
    const double total = add_up(0);
    const double divisor = args.averages ? add_up(rows.count) : 1;
    if (!batch.is_leader()) return;
    *static_cast<C*>(args.out) = static_cast<C>(total / divisor);
    *static_cast<C*>(args.divisor) = static_cast<C>(divisor);
  }
};

template <class T, class R>
struct RowLossGradient {
  using Shape = Rows;
  using Args = CrossEntropyArgs;
  using C = Opmath<T>;

  static void run(const Rows& rows, const Args& args) {
    const R row(rows, block_index());
    const Target<C> target(args, row.index, row.length);
    const ColumnSource<C> weights = {args.weights, 1};
    C mass = target.hit;
    if (target.spread > 0)
      mass += target.spread * row.sum([](C weight) { return weight; }, weights);
    T* out = locate_row<T>(row, args.out);
    if (!target.counts) return row.write(out, [] { return C(0); });

    const C maximum = static_cast<const C*>(args.statistics)[2 * row.index];
    const C log_sum = static_cast<const C*>(args.statistics)[2 * row.index + 1];
    const C grad = static_cast<const C*>(args.grad)[args.reduces ? 0 : row.index] /
                   *static_cast<const C*>(args.divisor);
    const C factor = mass * ::exp(-log_sum);
    const auto differentiate = [&](C value, C is_target) {
      return ::fma(::exp(value - maximum), factor, -target.hit * is_target);
    };
    const RowSource<T> logits = read_row<T>(row, args.logits);
    const OneHotSource targets = {target.index};
    if (target.spread > 0) {
      row.write(
          out,
          [&](C value, C is_target, C weight) {
            return grad * (differentiate(value, is_target) - target.spread * weight);
          },
          logits, targets, weights);
    } else {
      row.write(
          out, [&](C value, C is_target) { return grad * differentiate(value, is_target); }, logits,
          targets);
    }
  }
};

}  // namespace rote::gpu

// Sums the slices that share a key, given the keys in ascending order with their slices' positions.
//
// The items of level 0 are the slices in that order. Item i of each higher level is the sum of
// items [32 i, 32 i + 32) of the level below, and is computed only if all of these have one key. A
// long run of equal keys is then covered by a few items of each level, in an order that depends on
// the keys alone.
#pragma once

#include "backends/cuda/device/operands.h"
#include "backends/cuda/device/tensor/segmented_sum_arguments.h"

namespace rote::gpu {

/// One vector of each item, at fixed outer and inner coordinates. Sums are computed in C.
template <class T, class C, int Width, class Index>
struct SortedColumn {
  using Sum = Vector<C, Width>;
  static constexpr int kUnroll = 8;

  /// Assigns the threads to the elements of [outer, item_count, inner].
  SortedColumn(const SegmentedSumShape& all_shape, const SegmentedSumArgs& all_args,
               long item_count)
      : shape(all_shape), args(all_args) {
    const auto flat = static_cast<Index>(global_index());
    const Index row = flat / static_cast<Index>(shape.slices.inner);
    inner = flat - row * static_cast<Index>(shape.slices.inner);
    outer = row / static_cast<Index>(item_count);
    item = row - outer * static_cast<Index>(item_count);
  }

  bool is_in_range() const { return outer < shape.slices.outer; }
  /// An out-of-range index has the key `size`.
  bool is_skipped(long key) const { return key == shape.slices.size || key == shape.skipped_key; }

  /// Item 0 of a level above 0. Consecutive items are `slices.inner` apart.
  Sum* get_partials(int level) const {
    const Slices& slices = shape.slices;
    long rows = outer * (slices.count >> kSegmentBits * level);
    for (int below = 1; below < level; ++below)
      rows += slices.outer * (slices.count >> kSegmentBits * below);
    return static_cast<Sum*>(args.partials) + rows * slices.inner + inner;
  }

  template <class Item>
  static void add_item(Sum& sum, const Item& values) {
    ROTE_UNROLL
    for (int lane = 0; lane < Width; ++lane)
      sum.lanes[lane] = (Value<C>(sum[lane]) + Value<C>(cast<C>(values[lane]))).raw;
  }

  template <class Load>
  static void add_in_order(Sum& sum, Index begin, Index end, const Load& load) {
    for (; begin + kUnroll <= end; begin += kUnroll) {
      decltype(load(begin)) items[kUnroll];
      ROTE_UNROLL
      for (int step = 0; step < kUnroll; ++step) items[step] = load(begin + step);
      ROTE_UNROLL
      for (const auto& values : items) add_item(sum, values);
    }
    for (; begin < end; ++begin) add_item(sum, load(begin));
  }

  void add_items(Sum& sum, int level, Index begin, Index end) const {
    const auto stride = static_cast<Index>(shape.slices.inner);
    if (level == 0) {
      const auto* slices = static_cast<const Vector<T, Width>*>(args.source) +
                           outer * static_cast<Index>(shape.slices.count) * stride + inner;
      add_in_order(sum, begin, end,
                   [&](Index i) { return slices[static_cast<Index>(args.positions[i]) * stride]; });
    } else {
      const Sum* partials = get_partials(level);
      add_in_order(sum, begin, end, [&](Index i) { return partials[i * stride]; });
    }
  }

  const SegmentedSumShape& shape;
  const SegmentedSumArgs& args;
  Index outer, item, inner;
};

/// Writes the items of one level.
template <class T, class C, int Width, class Index>
struct SumSegments {
  using Shape = SegmentedSumShape;
  using Args = SegmentedSumArgs;

  static void run(const Shape& shape, const Args& args) {
    const int shift = kSegmentBits * shape.level;
    const SortedColumn<T, C, Width, Index> column(shape, args, shape.slices.count >> shift);
    if (!column.is_in_range()) return;
    const long key = args.keys[column.item << shift];
    if (key != args.keys[((column.item + 1) << shift) - 1] || column.is_skipped(key)) return;
    Vector<C, Width> sum = {};
    column.add_items(sum, shape.level - 1, column.item << kSegmentBits,
                     (column.item + 1) << kSegmentBits);
    column.get_partials(shape.level)[column.item * shape.slices.inner] = sum;
  }
};

/// The threads of the first slice of each run write its sum, or with `Averages` its mean, to the
/// target slice. With `Accumulates` they add it to that slice.
template <class T, class C, int Width, class Index, class Target, bool Accumulates, bool Averages>
struct SumRuns {
  using Shape = SegmentedSumShape;
  using Args = SegmentedSumArgs;
  using Column = SortedColumn<T, C, Width, Index>;
  // Left to itself, the compiler limits the kernel to 40 registers on sm_100, and spills. Sums
  // of int64 need more than the 64 that four blocks allow.
  static constexpr int kMinResidentBlocks = kSame<C, long> ? 3 : 4;

  /// An exponential search, so that a run of one key takes one load.
  static Index find_run_end(const long* keys, Index count, Index begin, long key) {
    Index last = begin;
    Index step = 1;
    for (; step < count - last && keys[last + step] == key; step *= 2) last += step;
    for (step /= 2; step > 0; step /= 2) {
      if (step < count - last && keys[last + step] == key) last += step;
    }
    return last + 1;
  }

  static void add_run(const Column& column, typename Column::Sum& sum, Index begin, Index end) {
    const int top_level = end - begin > kMaxSequentialRun ? column.shape.level : 0;
    for (int level = 0; begin < end; ++level) {
      const Index first_segment = (begin + (1 << kSegmentBits) - 1) >> kSegmentBits;
      const Index end_segment = end >> kSegmentBits;
      if (level == top_level || first_segment >= end_segment)
        return column.add_items(sum, level, begin, end);
      column.add_items(sum, level, begin, first_segment << kSegmentBits);
      column.add_items(sum, level, end_segment << kSegmentBits, end);
      begin = first_segment;
      end = end_segment;
    }
  }

  static void run(const Shape& shape, const Args& args) {
    const Slices& slices = shape.slices;
    const Column column(shape, args, slices.count);
    if (!column.is_in_range()) return;
    const Index begin = column.item;
    const long key = args.keys[begin];
    const long previous_key = begin > 0 ? args.keys[begin - 1] : -1;
    if (key == previous_key || column.is_skipped(key)) return;

    Vector<Target, Width>& target = static_cast<Vector<Target, Width>*>(
        args.target)[slices.get_offset(column.outer, key, column.inner)];
    Vector<Target, Width> result = {};
    if constexpr (Accumulates) result = target;
    const Index end = find_run_end(args.keys, static_cast<Index>(slices.count), begin, key);
    typename Column::Sum sum = {};
    ROTE_UNROLL
    for (int lane = 0; lane < Width; ++lane)
      sum.lanes[lane] = Averages ? C() : cast<C>(result[lane]);
    add_run(column, sum, begin, end);
    ROTE_UNROLL
    for (int lane = 0; lane < Width; ++lane) {
      result.lanes[lane] = cast<Target>(
          Averages ? cast<C>(result[lane]) + sum[lane] / static_cast<C>(end - begin) : sum[lane]);
    }
    target = result;
  }
};

}  // namespace rote::gpu

// Row-wise primitives. A group of threads shares each contiguous row, with vectorized accesses.
#pragma once

#include "backends/cuda/device/operands.h"
#include "backends/cuda/device/row_arguments.h"

namespace rote::gpu {

/// Combines the values of each aligned group of `Threads` threads, and gives all of them the
/// result. The whole block must call it.
template <int Threads, class T, class Combine>
T reduce_group(T value, const Combine& combine) {
  ROTE_UNROLL
  for (int mask = (Threads < kWarp ? Threads : kWarp) / 2; mask > 0; mask /= 2)
    value = combine(value, shuffle_xor(value, mask));
  if constexpr (Threads > kWarp) {
    ROTE_SHARED T warp_values[kThreads / kWarp];
    if (thread_index() % kWarp == 0) warp_values[thread_index() / kWarp] = value;
    sync_block();
    const T* group = warp_values + thread_index() / Threads * (Threads / kWarp);
    value = group[0];
    ROTE_UNROLL
    for (int warp = 1; warp < Threads / kWarp; ++warp) value = combine(value, group[warp]);
    sync_block();
  }
  return value;
}

template <int Threads, class T>
T sum_group(T value) {
  return reduce_group<Threads>(value, [](T a, T b) { return a + b; });
}

/// May drop a NaN, which still propagates through the sum of the exponentials.
template <int Threads, class T>
T max_group(T value) {
  return reduce_group<Threads>(value, [](T a, T b) { return ::fmax(a, b); });
}

/// Calls `visit(item, lane)` on one whole warp for each of `count` items.
template <class Visit>
void for_each_item_by_warp(long count, const Visit& visit) {
  constexpr int kWarps = kThreads / kWarp;
  for (long item = static_cast<long>(thread_index() / kWarp) * block_count() + block_index();
       item < count; item += static_cast<long>(block_count()) * kWarps)
    visit(item, thread_index() % kWarp);
}

/// The `Count` vectors that one thread has in flight at once. Those past the row's end alias a
/// valid position and are computed too, since a branch would keep the loads from overlapping.
template <class Index, int Stride, int Count, int Width, bool IsRagged>
struct Batch {
  static constexpr int kCount = Count;
  static constexpr int kWidth = Width;
  /// Whether the positions may be unaligned to `Width`.
  static constexpr bool kIsRagged = IsRagged;

  Index first;
  Index end;
  Index valid_position;

  bool is_inside(int step) const { return step * Stride < end - first; }
  Index get_position(int step) const {
    return is_inside(step) ? first + step * Stride : valid_position;
  }
};

// A source has `fetch(batch)`, which starts the loads, and `get(batch, step)` on the result of
// that.

/// A batch of a source, in registers.
template <class T, int Count, int Width>
struct Fetched {
  Vector<T, Width> vectors[Count];

  const Fetched& fetch(const auto&) const { return *this; }
  Vector<T, Width> get(const auto&, int step) const { return vectors[step]; }
};

/// One row of an array whose vectors are aligned like those of the other operands.
template <class T>
struct RowSource {
  const T* data;

  template <class B>
  auto fetch(const B& batch) const {
    Fetched<T, B::kCount, B::kWidth> fetched;
    ROTE_UNROLL
    for (int step = 0; step < B::kCount; ++step)
      fetched.vectors[step] =
          *reinterpret_cast<const Vector<T, B::kWidth>*>(data + batch.get_position(step));
    return fetched;
  }
};

/// An optional vector with a value for each column. It stays in the L1 cache, so it is loaded late.
template <class T>
struct ColumnSource {
  const void* data;
  Opmath<T> fallback;

  const ColumnSource& fetch(const auto&) const { return *this; }

  template <class B>
  auto get(const B& batch, int step) const {
    Vector<T, B::kWidth> values;
    const T* first = static_cast<const T*>(data) + batch.get_position(step);
    ROTE_UNROLL
    for (int lane = 0; lane < B::kWidth; ++lane)
      values.lanes[lane] = B::kIsRagged && data != nullptr ? first[lane] : cast<T>(fallback);
    if (!B::kIsRagged && data != nullptr)
      values = *reinterpret_cast<const Vector<T, B::kWidth>*>(first);
    return values;
  }
};

/// 1 in the column `index`, and 0 in the others.
struct OneHotSource {
  long index;

  const OneHotSource& fetch(const auto&) const { return *this; }

  template <class B>
  auto get(const B& batch, int step) const {
    const long distance = index - batch.get_position(step);
    const int hot_lane = distance >= 0 && distance < B::kWidth ? static_cast<int>(distance) : -1;
    Vector<float, B::kWidth> values;
    ROTE_UNROLL
    for (int lane = 0; lane < B::kWidth; ++lane) values.lanes[lane] = lane == hot_lane ? 1 : 0;
    return values;
  }
};

/// Calls `visit(step, lane, value...)` for each element of a batch, with the values in C.
template <class C, class B, class Visit, class... Sources>
void for_each_element(const B& batch, const Visit& visit, const Sources&... sources) {
  [&](const auto&... fetched) {
    ROTE_UNROLL
    for (int step = 0; step < B::kCount; ++step) {
      [&](const auto&... vectors) {
        ROTE_UNROLL
        for (int lane = 0; lane < B::kWidth; ++lane) visit(step, lane, cast<C>(vectors[lane])...);
      }(fetched.get(batch, step)...);
    }
  }(sources.fetch(batch)...);
}

/// One thread's part of a row, computed in `Compute`: `Steps` vectors, or with 0 any number of
/// them. With `IsRagged`, which needs 0 steps, the length is not a multiple of `Width`.
template <class Compute, int Threads, int Steps, int Width, bool IsRagged>
struct Row {
  using C = Compute;
  using Sum = If<Steps == 0, double, C>;
  static constexpr int kRowThreads = Threads;
  static constexpr int kRowsPerBlock = kThreads / Threads;
  static constexpr int kSteps = Steps;
  static constexpr int kWidth = Width;

  /// Threads past the last row read the first one, and write nothing.
  Row(const Rows& rows, long block)
      : index(block * kRowsPerBlock + thread_index() / Threads),
        length(rows.length),
        is_active(index < rows.count) {
    if (!is_active) index = 0;
  }

  bool is_leader() const { return is_active && thread_index() % Threads == 0; }

  template <class Visit>
  void for_each_batch(const Visit& visit) const {
    constexpr int kStride = Threads * Width;
    const int lane = thread_index() % Threads;
    if constexpr (Steps > 0) {
      visit(Batch<int, kStride, Steps, Width, false>{lane * Width,
                                                     is_active ? static_cast<int>(length) : 0, 0});
    } else if (is_active) {
      constexpr int kCount = 4;
      const long head = IsRagged ? -(index * length) & (Width - 1) : 0;
      const long tail = head + (length - head) / Width * Width;
      for (long first = head + lane * Width; first < tail; first += kCount * kStride)
        visit(Batch<long, kStride, kCount, Width, IsRagged>{first, tail, first});
      const long edge = lane < head ? lane : tail + (lane - head);
      if (IsRagged && edge < length) visit(Batch<long, 1, 1, 1, false>{edge, length, edge});
    }
  }

  /// The same source, but kept in registers if the row fits there.
  template <class T>
  auto cache(const RowSource<T>& source) const {
    if constexpr (Steps == 0) {
      return source;
    } else {
      Fetched<T, Steps, Width> fetched;
      for_each_batch([&](const auto& batch) { fetched = source.fetch(batch); });
      return fetched;
    }
  }

  /// Writes `term(value...)` for each column. `out` may be one of the sources.
  template <class T, class Term, class... Sources>
  void write(T* out, const Term& term, const Sources&... sources) const {
    for_each_batch([&]<class B>(const B& batch) {
      Vector<T, B::kWidth> results[B::kCount];
      for_each_element<C>(
          batch,
          [&](int step, int lane, auto... x) { results[step].lanes[lane] = cast<T>(term(x...)); },
          sources...);
      ROTE_UNROLL
      for (int step = 0; step < B::kCount; ++step) {
        if (batch.is_inside(step))
          *reinterpret_cast<Vector<T, B::kWidth>*>(out + batch.get_position(step)) = results[step];
      }
    });
  }

  /// The sum of `term(value...)` over the row. The whole block must call it.
  template <class Term, class... Sources>
  Sum sum(const Term& term, const Sources&... sources) const {
    Sum total = 0;
    for_each_batch([&](const auto& batch) { total += sum_batch(batch, term, sources...); });
    return sum_group<Threads>(total);
  }

  template <class B, class Term, class... Sources>
  static C sum_batch(const B& batch, const Term& term, const Sources&... sources) {
    C sums[B::kCount];
    for_each_element<C>(
        batch,
        [&](int step, int lane, auto... x) {
          sums[step] = lane == 0 ? term(x...) : sums[step] + term(x...);
        },
        sources...);
    C total = 0;
    ROTE_UNROLL
    for (int step = 0; step < B::kCount; ++step) total += batch.is_inside(step) ? sums[step] : 0;
    return total;
  }

  long index;
  long length;
  bool is_active;
};

template <class T>
RowSource<T> read_row(const auto& row, const void* matrix) {
  return {static_cast<const T*>(matrix) + row.index * row.length};
}

template <class T>
T* locate_row(const auto& row, void* matrix) {
  return static_cast<T*>(matrix) + row.index * row.length;
}

/// The shift to subtract before `exp`, given the running maximum of the arguments.
template <class C>
C get_softmax_shift(C maximum) {
  return maximum == -infinity<C>() ? 0 : maximum;
}

/// The softmax of a row is exp(x - maximum) / sum. Adding log(sum) to `maximum` would round it
/// away.
template <class C>
struct Normalizer {
  C maximum;
  C sum;
};

/// Online softmax: in a single pass, each thread rescales its sum whenever its maximum grows.
template <class R>
auto find_normalizer(const R& row, const auto& source) {
  using C = typename R::C;
  C maximum = -infinity<C>();
  typename R::Sum sum = 0;
  row.for_each_batch([&](const auto& batch) {
    const auto& x = source.fetch(batch);
    const C previous = maximum;
    // Steps past the end repeat elements of the same row, which cannot change its maximum.
    for_each_element<C>(batch, [&](int, int, C value) { maximum = ::fmax(maximum, value); }, x);
    const C shift = get_softmax_shift(maximum);
    sum = sum * ::exp(previous - shift) +
          R::sum_batch(batch, [&](C value) { return ::exp(value - shift); }, x);
  });
  const C overall = max_group<R::kRowThreads>(maximum);
  sum *= ::exp(maximum - get_softmax_shift(overall));
  return Normalizer<C>{overall, static_cast<C>(sum_group<R::kRowThreads>(sum))};
}

}  // namespace rote::gpu

// Norms and in-place rules over lists of tensors.
#pragma once

#include "backends/cuda/device/multi_tensor.h"
// After multi_tensor.h, which provides the maths functions.
#include "backends/common/square_sum.h"

namespace rote::gpu {

#include "ops/optim/multi_tensor_rules.h"

/// Combines the values of a block's threads. Only thread 0 gets the result.
template <class Norm>
Value<double> reduce_norm_in_block(Value<double> total) {
  ROTE_SHARED double warp_totals[kThreads / kWarp];
  ROTE_UNROLL
  for (int mask = kWarp / 2; mask > 0; mask /= 2)
    total = Norm::Combine::value(total, Value<double>(shuffle_xor(total.raw, mask)));
  if (thread_index() % kWarp == 0) warp_totals[thread_index() / kWarp] = total.raw;
  sync_block();
  for (int warp = 1; thread_index() == 0 && warp < kThreads / kWarp; ++warp)
    total = Norm::Combine::value(total, Value<double>(warp_totals[warp]));
  return total;
}

/// Writes one partial result for each chunk.
template <class Norm, class T, int Width, int Unroll>
struct PartialNorm {
  using Entry = TensorEntry<1>;
  using Args = TotalNormArgs;
  static constexpr int kChunkSize = kThreads * Width * Unroll;

  template <class V, int Lanes>
  static V reduce_batch(const void* array, const VectorBatch<Lanes, Unroll>& batch, V norm_type) {
    Vector<T, Lanes> values[Unroll];
    ROTE_UNROLL
    for (int step = 0; step < Unroll; ++step) values[step] = batch.template load<T>(array, step);
    V total = Norm::get_identity();
    ROTE_UNROLL
    for (int step = 0; step < Unroll; ++step) {
      V next = total;
      ROTE_UNROLL
      for (int lane = 0; lane < Lanes; ++lane)
        next = Norm::Combine::value(next, Norm::get_term(V(values[step][lane]), norm_type));
      total = batch.contains(step) ? next : total;
    }
    return total;
  }

  template <class V>
  static double reduce_in_thread(const Entry& entry, const Chunk& chunk, const Args& args) {
    V total = Norm::get_identity();
    for_each_batch<Width, Unroll>(entry, chunk, [&](const auto& batch) {
      total = Norm::Combine::value(total, reduce_batch(entry.arrays[0], batch, V(args.norm_type)));
    });
    return total.raw;
  }

  static void run(const Entry& entry, const Chunk& chunk, const Args& args) {
    double total = reduce_in_thread<Value<Opmath<T>>>(entry, chunk, args);
    // Reduces again in float64 if terms may have left float32's range.
    if (sizeof(T) < sizeof(double) && !is_square_sum_in_range<float>(total))
      total = reduce_in_thread<Value<double>>(entry, chunk, args);
    const Value<double> block_total = reduce_norm_in_block<Norm>(total);
    if (thread_index() == 0) args.partials[chunk.index] = block_total.raw;
  }
};

/// One block combines the partial results, and writes the norm as `Out`.
template <class Norm, class Out>
struct FinishNorm {
  using Shape = long;
  using Args = TotalNormArgs;
  using V = Value<double>;
  static constexpr int kUnroll = 16;

  static void run(long partial_count, const Args& args) {
    V total = Norm::get_identity();
    for (long first = thread_index(); first < partial_count; first += kUnroll * kThreads) {
      V partials[kUnroll];
      ROTE_UNROLL
      for (int step = 0; step < kUnroll; ++step) {
        const long index = first + step * kThreads;
        partials[step] = index < partial_count ? args.partials[index] : Norm::get_identity();
      }
      ROTE_UNROLL
      for (const V partial : partials) total = Norm::Combine::value(total, partial);
    }
    total = reduce_norm_in_block<Norm>(total);
    if (thread_index() == 0)
      *static_cast<Out*>(args.out) = cast<Out>(Norm::finish(total, V(args.norm_type)).raw);
  }
};

template <class Rule, class T, int Width, int Unroll>
struct ApplyInPlace {
  using Entry = TensorEntry<1>;
  using Args = InPlaceArgs;
  using C = Opmath<T>;
  using V = Value<C>;
  static constexpr int kChunkSize = kThreads * Width * Unroll;

  /// Returns whether all results are finite.
  template <int Lanes>
  static bool apply_to_batch(void* array, const VectorBatch<Lanes, Unroll>& batch, V coefficient) {
    Vector<T, Lanes> values[Unroll];
    ROTE_UNROLL
    for (int step = 0; step < Unroll; ++step) values[step] = batch.template load<T>(array, step);
    bool is_finite = true;
    ROTE_UNROLL
    for (int step = 0; step < Unroll; ++step) {
      if (!batch.contains(step)) continue;
      ROTE_UNROLL
      for (int lane = 0; lane < Lanes; ++lane) {
        T& element = values[step].lanes[lane];
        element = cast<T>(Rule::apply(V(element), coefficient).raw);
        is_finite &= ::fabs(cast<C>(element)) < infinity<C>();
      }
      if (!Rule::is_identity(coefficient)) batch.store(array, step, values[step]);
    }
    return is_finite;
  }

  static void run(const Entry& entry, const Chunk& chunk, const Args& args) {
    const V coefficient = Rule::get_coefficient(
        V(args.value), V(Rule::kReadsNorm ? *static_cast<const C*>(args.scalar) : C()));
    if (Rule::is_identity(coefficient) && !Rule::kChecksFinite) return;
    bool is_finite = true;
    for_each_batch<Width, Unroll>(entry, chunk, [&](const auto& batch) {
      is_finite &= apply_to_batch(entry.arrays[0], batch, coefficient);
    });
    // All threads that write the flag write the same value.
    if (Rule::kChecksFinite && !is_finite) *static_cast<bool*>(args.scalar) = true;
  }
};

}  // namespace rote::gpu

// Batch norm and group norm, each pass as one cooperative kernel. Phase 0 sums each chunk of each
// channel, phase 1 turns those sums into statistics, and phase 2 writes the result. Activations
// are in T, and parameters and running statistics in P.
#pragma once

#include "backends/cuda/device/rows.h"

namespace rote::gpu {

/// One thread's channels and positions in a work item, which is one chunk of one tile of one
/// sample. A vector runs along the channels if `IsChannelsLast`, and otherwise along `inner`.
template <class Index, int Width, bool IsChannelsLast>
class ChannelSlice {
 public:
  static constexpr int kWidth = Width;
  static constexpr int kChannels = IsChannelsLast ? Width : 1;

  /// Calls `visit(slice)` for each of this block's work items.
  template <class Visit>
  static void for_each(const ChannelShape& shape, const Visit& visit) {
    const auto count = static_cast<Index>(shape.samples * shape.tiles * shape.chunks);
    for (Index item = block_index(); item < count; item += block_count())
      visit(ChannelSlice(shape, item));
  }

  /// Calls `visit(offsets, count)` for groups of `Count` offsets. Those from `count` on repeat the
  /// first. Passes in opposite directions find the end of the previous one in the L2 cache.
  template <int Count, class Visit>
  void for_each_batch(bool is_descending, const Visit& visit) const {
    const Index batch_count = (step_count_ + Count - 1) / Count;
    for (Index i = 0; i < batch_count; ++i) {
      const Index first = (is_descending ? batch_count - 1 - i : i) * Count;
      const int count = step_count_ - first < Count ? static_cast<int>(step_count_ - first) : Count;
      Index offsets[Count];
      ROTE_UNROLL
      for (int k = 0; k < Count; ++k) offsets[k] = get_offset(first + (k < count ? k : 0));
      visit(offsets, count);
    }
  }

  Index get_offset(Index step) const {
    const Index position = first_position_ + step * position_stride_;
    if constexpr (IsChannelsLast) return base_ + position * outer_stride_;
    const Index vectors = static_cast<Index>(shape_.inner) / Width;
    return base_ + position / vectors * outer_stride_ + position % vectors * Width;
  }

  Index get_step_count() const { return step_count_; }
  /// Whether this is the first thread of its channels.
  bool is_first() const { return is_inside && first_position_ == 0; }
  /// The index of the statistic of this thread's channel `c`.
  Index get_statistic(int c) const {
    return (sample_ * static_cast<Index>(shape_.channels) + channel + c) /
           static_cast<Index>(shape_.group_size);
  }

  /// Adds up the block's sums into `partial_sums`, which is [samples, channels, chunks, 2].
  void store_sums(double (&sums)[kChannels], int which, void* partial_sums) const {
    ROTE_SHARED double shared[kChannels][kThreads];
    const int position_bits =
        (shape_.position_threads - 1) * (IsChannelsLast ? kThreads / shape_.position_threads : 1);
    ROTE_UNROLL
    for (int c = 0; c < kChannels; ++c) {
      for (int mask = 1; mask < kWarp; mask *= 2) {
        if ((position_bits & mask) != 0) sums[c] += shuffle_xor(sums[c], mask);
      }
      shared[c][thread_index()] = sums[c];
    }
    sync_block();
    if (is_inside && (thread_index() & position_bits) == 0) {
      for (int c = 0; c < kChannels; ++c) {
        double total = 0;
        for (int warp = 0; warp < kThreads; warp += kWarp) {
          if ((warp & ~position_bits) == 0) total += shared[c][thread_index() + warp];
        }
        const long plane = sample_ * shape_.channels + channel + c;
        static_cast<double*>(partial_sums)[(plane * shape_.chunks + chunk_) * 2 + which] = total;
      }
    }
    sync_block();
  }

  Index channel;
  bool is_inside;

 private:
  ChannelSlice(const ChannelShape& shape, Index item) : shape_(shape) {
    const int position_threads = shape.position_threads;
    const int channel_threads = kThreads / position_threads;
    const int t = thread_index();
    const auto tiles = static_cast<Index>(shape.tiles);
    chunk_ = item / tiles % shape.chunks;
    sample_ = item / tiles / shape.chunks;
    channel = (item % tiles * channel_threads +
               (IsChannelsLast ? t % channel_threads : t / position_threads)) *
              kChannels;
    is_inside = channel < shape.channels;
    if (!is_inside) channel = 0;
    first_position_ =
        chunk_ * position_threads + (IsChannelsLast ? t / channel_threads : t % position_threads);
    position_stride_ = shape.chunks * position_threads;
    const Index remaining = static_cast<Index>(shape.positions) - first_position_;
    step_count_ = is_inside && remaining > 0 ? (remaining - 1) / position_stride_ + 1 : 0;
    outer_stride_ = static_cast<Index>(shape.channels * shape.inner);
    base_ = static_cast<Index>(sample_ * shape.outer * outer_stride_ + channel * shape.inner);
  }

  const ChannelShape& shape_;
  Index sample_, chunk_, first_position_, position_stride_, step_count_, outer_stride_, base_;
};

template <class T, class P, class Slice>
struct ChannelKernel {
  using Shape = ChannelShape;
  using Args = NormArgs;
  using C = Opmath<T>;
  using Values = Vector<T, Slice::kWidth>;
  using Pair = Vector<double, 2>;
  static constexpr int kChannels = Slice::kChannels;
  static constexpr int kMinResidentBlocks = 2;

  template <int Count, class Index>
  static auto load(const void* array, const Index (&offsets)[Count]) {
    Fetched<T, Count, Slice::kWidth> fetched;
    ROTE_UNROLL
    for (int k = 0; k < Count; ++k)
      fetched.vectors[k] =
          *reinterpret_cast<const Values*>(static_cast<const T*>(array) + offsets[k]);
    return fetched;
  }

  /// Writes `compute(k, lane)` to each lane of the first `count` offsets.
  template <int Count, class Index, class Compute>
  static void store(void* array, const Index (&offsets)[Count], int count, const Compute& compute) {
    ROTE_UNROLL
    for (int k = 0; k < Count; ++k) {
      Values result;
      ROTE_UNROLL
      for (int lane = 0; lane < Slice::kWidth; ++lane)
        result.lanes[lane] = cast<T>(compute(k, lane));
      if (k < count) *reinterpret_cast<Values*>(static_cast<T*>(array) + offsets[k]) = result;
    }
  }

  static C get_parameter(const void* vector, long channel, C fallback) {
    return vector != nullptr ? cast<C>(static_cast<const P*>(vector)[channel]) : fallback;
  }
  static long count_statistics(const Shape& shape) {
    return shape.samples * (shape.channels / shape.group_size);
  }
  static double count_terms(const Shape& shape) {
    return static_cast<double>(shape.outer * shape.group_size * shape.inner);
  }

  /// The sum of `get_pair(i)` for `count` values of i, for a whole warp.
  template <class GetPair>
  static Pair sum_pairs(long count, int lane, const GetPair& get_pair) {
    Pair total = {};
    for (long i = lane; i < count; i += kWarp) {
      const Pair pair = get_pair(i);
      total = {total[0] + pair[0], total[1] + pair[1]};
    }
    return {sum_group<kWarp>(total[0]), sum_group<kWarp>(total[1])};
  }
};

/// Without `ComputesStatistics`, the kernel uses the running statistics and has one phase.
template <class T, class P, class Slice, bool ComputesStatistics>
struct ChannelNorm : ChannelKernel<T, P, Slice> {
  using Base = ChannelKernel<T, P, Slice>;
  using Base::get_parameter;
  using Base::kChannels;
  using typename Base::C;
  using typename Base::Pair;
  static constexpr int kBatch = 8;

  static void run(const ChannelShape& shape, const NormArgs& args) {
    if constexpr (ComputesStatistics) {
      if (enter_phase(0)) Slice::for_each(shape, [&](const Slice& s) { measure(s, shape, args); });
      if (enter_phase(1)) finish_statistics(shape, args);
    }
    if (enter_phase(ComputesStatistics ? 2 : 0))
      Slice::for_each(shape, [&](const Slice& slice) { normalize(slice, args); });
  }

  // The first element of a statistic. The sums are of differences from it, so they do not cancel.
  template <class Index>
  static C get_pivot(const ChannelShape& shape, const NormArgs& args, Index statistic) {
    const auto channels = static_cast<Index>(shape.channels);
    const Index plane = statistic * static_cast<Index>(shape.group_size);
    const long offset =
        (plane / channels * shape.outer * channels + plane % channels) * shape.inner;
    return shape.positions > 0 ? cast<C>(static_cast<const T*>(args.x)[offset]) : 0;
  }

  static void measure(const Slice& slice, const ChannelShape& shape, const NormArgs& args) {
    double moments[2][kChannels];
    sum_moments<C, kBatch>(moments, slice, shape, args);
    bool has_overflowed = false;
    ROTE_UNROLL
    for (int c = 0; c < kChannels; ++c) has_overflowed |= moments[1][c] == infinity<double>();
    if (kSame<C, float> && has_overflowed) sum_moments<double, 1>(moments, slice, shape, args);
    slice.store_sums(moments[0], 0, args.partial_sums);
    slice.store_sums(moments[1], 1, args.partial_sums);
  }

  // A thread sums in `Sum` the differences from its own first element, as the pivot may be an
  // outlier, and converts the sums in double precision.
  template <class Sum, int Count>
  static void sum_moments(double (&moments)[2][kChannels], const Slice& slice,
                          const ChannelShape& shape, const NormArgs& args) {
    C origins[kChannels] = {};
    Sum sums[kChannels] = {}, squares[kChannels] = {};
    if (slice.get_step_count() > 0) {
      const auto first = Base::load(args.x, {slice.get_offset(slice.get_step_count() - 1)});
      ROTE_UNROLL
      for (int c = 0; c < kChannels; ++c) origins[c] = cast<C>(first.vectors[0][c]);
    }
    slice.template for_each_batch<Count>(true, [&](const auto& offsets, int count) {
      const auto x = Base::load(args.x, offsets);
      ROTE_UNROLL
      for (int lane = 0; lane < Slice::kWidth; ++lane) {
        const int c = lane % kChannels;
        Sum sum = 0, square = 0;
        ROTE_UNROLL
        for (int k = 0; k < Count; ++k) {
          const Sum difference = k < count ? cast<C>(x.vectors[k][lane]) - origins[c] : 0;
          sum += difference;
          square = ::fma(difference, difference, square);
        }
        sums[c] += sum;
        squares[c] += square;
      }
    });
    const auto n = static_cast<double>(slice.get_step_count()) * (Slice::kWidth / kChannels);
    ROTE_UNROLL
    for (int c = 0; c < kChannels; ++c) {
      const double shift =
          static_cast<double>(origins[c]) - get_pivot(shape, args, slice.get_statistic(c));
      moments[0][c] = sums[c] + n * shift;
      moments[1][c] = squares[c] + shift * (sums[c] + moments[0][c]);
    }
  }

  static void finish_statistics(const ChannelShape& shape, const NormArgs& args) {
    const long pairs = shape.group_size * shape.chunks;
    const double n = Base::count_terms(shape);
    for_each_item_by_warp(Base::count_statistics(shape), [&](long statistic, int lane) {
      const C pivot = get_pivot(shape, args, statistic);
      const Pair moments = Base::sum_pairs(pairs, lane, [&](long i) {
        return static_cast<const Pair*>(args.partial_sums)[statistic * pairs + i];
      });
      if (lane != 0) return;
      const double offset = n > 0 ? moments[0] / n : 0;
      const double deviations = moments[1] - offset * moments[0];
      const double variance = n == 0 || deviations < 0 ? 0 : deviations / n;
      static_cast<C*>(args.mean)[statistic] = static_cast<C>(pivot + offset);
      static_cast<C*>(args.inverse_std)[statistic] =
          static_cast<C>(1 / ::sqrt(variance + args.eps));
      if (args.running_mean == nullptr || n == 0) return;
      const auto blend = [&](void* vector, double latest) {
        P& running = static_cast<P*>(vector)[statistic];
        running = cast<P>((1 - args.momentum) * cast<C>(running) + args.momentum * latest);
      };
      blend(args.running_mean, pivot + offset);
      blend(args.running_variance, variance * n / (n - 1));
    });
  }

  static void normalize(const Slice& slice, const NormArgs& args) {
    C means[kChannels], scales[kChannels], shifts[kChannels];
    ROTE_UNROLL
    for (int c = 0; c < kChannels; ++c) {
      const auto channel = slice.channel + c;
      C& mean = static_cast<C*>(args.mean)[slice.get_statistic(c)];
      C& inverse_std = static_cast<C*>(args.inverse_std)[slice.get_statistic(c)];
      means[c] = ComputesStatistics ? mean : get_parameter(args.running_mean, channel, 0);
      scales[c] = ComputesStatistics ? inverse_std
                                     : 1 / ::sqrt(get_parameter(args.running_variance, channel, 0) +
                                                  static_cast<C>(args.eps));
      if (!ComputesStatistics && slice.is_first()) mean = means[c], inverse_std = scales[c];
      scales[c] *= get_parameter(args.weight, channel, 1);
      shifts[c] = get_parameter(args.bias, channel, 0);
    }
    slice.template for_each_batch<kBatch>(false, [&](const auto& offsets, int count) {
      const auto x = Base::load(args.x, offsets);
      Base::store(args.out, offsets, count, [&](int k, int lane) {
        const int c = lane % kChannels;
        return ::fma(cast<C>(x.vectors[k][lane]) - means[c], scales[c], shifts[c]);
      });
    });
  }
};

/// The input's gradient is grad * scale - ((x - mean) * slope + shift). `coefficients` holds the
/// signed root of each statistic's slope, which is of the order of 1 / variance and may underflow,
/// and its shift. Both are zero without `ComputesStatistics`.
template <class T, class P, class Slice, bool ComputesStatistics>
struct ChannelNormGradient : ChannelKernel<T, P, Slice> {
  using Base = ChannelKernel<T, P, Slice>;
  using Base::get_parameter;
  using Base::kChannels;
  using typename Base::C;
  using typename Base::Pair;
  static constexpr int kBatch = 4;

  static void run(const ChannelShape& shape, const NormArgs& args) {
    const bool needs_sums = ComputesStatistics || args.parameter_grads[0] != nullptr ||
                            args.parameter_grads[1] != nullptr;
    if (enter_phase(0) && needs_sums)
      Slice::for_each(shape, [&](const Slice& slice) { measure(slice, args); });
    if (enter_phase(1) && needs_sums) finish_sums(shape, args);
    if (enter_phase(2) && args.out != nullptr)
      Slice::for_each(shape, [&](const Slice& slice) { differentiate(slice, args); });
  }

  // The sums of grad * (x - mean) and of grad.
  static void measure(const Slice& slice, const NormArgs& args) {
    C means[kChannels], sums[2][kChannels] = {};
    ROTE_UNROLL
    for (int c = 0; c < kChannels; ++c)
      means[c] = static_cast<const C*>(args.mean)[slice.get_statistic(c)];
    slice.template for_each_batch<kBatch>(true, [&](const auto& offsets, int count) {
      const auto x = Base::load(args.x, offsets);
      const auto grads = Base::load(args.grad, offsets);
      ROTE_UNROLL
      for (int lane = 0; lane < Slice::kWidth; ++lane) {
        const int c = lane % kChannels;
        C products = 0, total = 0;
        ROTE_UNROLL
        for (int k = 0; k < kBatch; ++k) {
          const C grad = k < count ? cast<C>(grads.vectors[k][lane]) : 0;
          products = ::fma(grad, cast<C>(x.vectors[k][lane]) - means[c], products);
          total += grad;
        }
        sums[0][c] += products;
        sums[1][c] += total;
      }
    });
    ROTE_UNROLL
    for (int which = 0; which < 2; ++which) {
      double widened[kChannels];
      ROTE_UNROLL
      for (int c = 0; c < kChannels; ++c) widened[c] = sums[which][c];
      slice.store_sums(widened, which, args.partial_sums);
    }
  }

  static void finish_sums(const ChannelShape& shape, const NormArgs& args) {
    const long statistics = ComputesStatistics ? Base::count_statistics(shape) : 0;
    for_each_item_by_warp(statistics + shape.channels, [&](long item, int lane) {
      if (item < statistics) find_coefficients(shape, args, item, lane);
      else find_parameter_gradients(shape, args, item - statistics, lane);
    });
  }

  static void find_coefficients(const ChannelShape& shape, const NormArgs& args, long statistic,
                                int lane) {
    const long pairs = shape.group_size * shape.chunks;
    const long first_channel = statistic * shape.group_size % shape.channels;
    const double inverse_std = static_cast<const C*>(args.inverse_std)[statistic];
    const Pair sums = Base::sum_pairs(pairs, lane, [&](long i) {
      const Pair pair = static_cast<const Pair*>(args.partial_sums)[statistic * pairs + i];
      const double weight = get_parameter(args.weight, first_channel + i / shape.chunks, 1);
      return Pair{pair[0] * weight, pair[1] * weight};
    });
    if (lane != 0) return;
    const double factor = inverse_std / Base::count_terms(shape);
    C* coefficients = static_cast<C*>(args.coefficients) + 2 * statistic;
    const double slope = sums[0] * inverse_std * inverse_std * factor;
    coefficients[0] = static_cast<C>(::copysign(::sqrt(::fabs(slope)), slope));
    coefficients[1] = static_cast<C>(sums[1] * factor);
  }

  static void find_parameter_gradients(const ChannelShape& shape, const NormArgs& args,
                                       long channel, int lane) {
    const Pair sums = Base::sum_pairs(shape.samples * shape.chunks, lane, [&](long i) {
      const long plane = i / shape.chunks * shape.channels + channel;
      const Pair pair =
          static_cast<const Pair*>(args.partial_sums)[plane * shape.chunks + i % shape.chunks];
      return Pair{pair[0] * static_cast<const C*>(args.inverse_std)[plane / shape.group_size],
                  pair[1]};
    });
    if (lane < 2 && args.parameter_grads[lane] != nullptr)
      static_cast<P*>(args.parameter_grads[lane])[channel] = cast<P>(lane == 0 ? sums[0] : sums[1]);
  }

  static void differentiate(const Slice& slice, const NormArgs& args) {
    C means[kChannels], scales[kChannels], slope_roots[kChannels], shifts[kChannels];
    ROTE_UNROLL
    for (int c = 0; c < kChannels; ++c) {
      const auto statistic = slice.get_statistic(c);
      means[c] = static_cast<const C*>(args.mean)[statistic];
      scales[c] = static_cast<const C*>(args.inverse_std)[statistic] *
                  get_parameter(args.weight, slice.channel + c, 1);
      slope_roots[c] =
          ComputesStatistics ? static_cast<const C*>(args.coefficients)[2 * statistic] : 0;
      shifts[c] =
          ComputesStatistics ? static_cast<const C*>(args.coefficients)[2 * statistic + 1] : 0;
    }
    slice.template for_each_batch<kBatch>(false, [&](const auto& offsets, int count) {
      const auto grads = Base::load(args.grad, offsets);
      const auto x = ComputesStatistics ? Base::load(args.x, offsets) : grads;
      Base::store(args.out, offsets, count, [&](int k, int lane) {
        const int c = lane % kChannels;
        const C grad = cast<C>(grads.vectors[k][lane]);
        if (!ComputesStatistics) return grad * scales[c];
        return ::fma(grad, scales[c],
                     -::fma((cast<C>(x.vectors[k][lane]) - means[c]) * slope_roots[c],
                            ::fabs(slope_roots[c]), shifts[c]));
      });
    });
  }
};

}  // namespace rote::gpu

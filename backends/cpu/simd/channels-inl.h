// Per-channel reductions and maps over activations, for batch norm and group norm.
#if defined(ROTE_CPU_CHANNELS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROTE_CPU_CHANNELS_INL_H
#undef ROTE_CPU_CHANNELS_INL_H
#else
#define ROTE_CPU_CHANNELS_INL_H
#endif

#include "backends/cpu/simd/pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rote::cpu::HWY_NAMESPACE {

/// Requests the `activations` inputs and the first output as dense tensors in the memory format of
/// `activations.back()`. Returns true if that is channels-last.
inline bool request_channel_layout(KernelSetup& setup, ArrayRef<std::size_t> activations) {
  const TensorSpec& input = setup.input(activations.back());
  const bool is_channels_last = !input.is_contiguous() && input.stride(1) == 1;
  const TensorSpec spec =
      is_channels_last ? with_axis_fastest(input, 1) : make_opmath_contiguous(input);
  for (const std::size_t i : activations) setup.read_as(i, spec);
  setup.write_as(0, spec);
  return is_channels_last;
}

// Addresses a pack of activations, and the matching pack of any per-channel array.
template <class Offset, bool ChannelsLast>
struct ChannelOffset {
  Offset at;
  Index start;    // Offset of the row or plane.
  Index channel;  // The plane's channel.

  template <class T>
  HWY_INLINE Pack<T> load(const T* activations) const {
    return at.load(activations + start);
  }
  template <class T>
  HWY_INLINE void store(T* activations, Pack<T> values) const {
    at.store(activations + start, values);
  }
  /// `per_channel` must be padded so that a full pack can be loaded at every channel.
  template <class T>
  HWY_INLINE Pack<T> of(const T* per_channel) const {
    return ChannelsLast ? Pack<T>::load(per_channel + at.offset) : Pack<T>(per_channel[channel]);
  }
};

// Activations as [outer, channels, inner]; channels last means that inner is 1.
template <class T>
class Channels {
 public:
  Channels(Index outer, Index count, Index inner)
      : count_(count), outer_(outer), inner_(inner), chunks_(outer, count * inner) {}

  Index count() const { return count_; }
  Index padded_count() const { return count_ + kLanes<T>; }
  double per_channel() const { return static_cast<double>(outer_ * inner_); }

  /// Sums each of the `terms(cursor)` for each channel, into `totals[term * count() + channel]`.
  template <class... Term>
  void sum(Cost& cost, double* totals, Term... terms) const {
    const Index size = static_cast<Index>(sizeof...(Term)) * count_;
    const detail::Scratch<double> partials(chunks_.size() * size);
    std::fill_n(partials.data(), chunks_.size() * size, 0.0);
    // A task takes all channels of some rows, or one channel of some images.
    const Index tasks_per_chunk = inner_ == 1 ? 1 : count_;
    parallel_for(cost, chunks_.size() * tasks_per_chunk,
                 chunks_.max_size() * (inner_ == 1 ? count_ : inner_), [&](Index begin, Index end) {
                   for (Index task = begin; task < end; ++task) {
                     const Index chunk = task / tasks_per_chunk;
                     if (inner_ == 1) sum_rows(chunk, partials.data() + chunk * size, terms...);
                     else
                       sum_planes(chunk, task % tasks_per_chunk, partials.data() + chunk * size,
                                  terms...);
                   }
                 });
    for (Index i = 0; i < size; ++i)
      totals[i] = sum_partials(partials.data() + i, chunks_.size(), size);
  }

  /// Sums the squared deviations of `x` from `means`, each deviation times its channel's entry in
  /// `scales` unless that is null.
  void sum_squared_deviations(Cost& cost, double* totals, const T* x, const T* means,
                              const T* scales) const {
    const auto sum_squares = [&](auto get_deviation) {
      sum(cost, totals, [=](auto cursor) ROTE_INLINE_LAMBDA {
        const Pack<T> deviation = get_deviation(cursor);
        return deviation * deviation;
      });
    };
    const auto get_deviation = [=](auto cursor)
                                   ROTE_INLINE_LAMBDA { return cursor.load(x) - cursor.of(means); };
    if (scales == nullptr) sum_squares(get_deviation);
    else
      sum_squares([=](auto cursor)
                      ROTE_INLINE_LAMBDA { return get_deviation(cursor) * cursor.of(scales); });
  }

  template <class Value>
  void map(Cost& cost, T* out, Value value) const {
    const Index length = inner_ == 1 ? count_ : inner_;
    parallel_for(cost, inner_ == 1 ? outer_ : outer_ * count_, length, [&](Index begin, Index end) {
      if (inner_ == 1) map_lines<true>(out, value, begin, end, length);
      else map_lines<false>(out, value, begin, end, length);
    });
  }

 private:
  template <bool ChannelsLast, class Value>
  void map_lines(T* out, Value value, Index begin, Index end, Index length) const {
    for (Index line = begin; line < end; ++line) {
      for_each_pack<T>(
          length, [=, channel = ChannelsLast ? 0 : line % count_](auto at) ROTE_INLINE_LAMBDA {
            const ChannelOffset<decltype(at), ChannelsLast> cursor = {at, line * length, channel};
            cursor.store(out, value(cursor));
          });
    }
  }

  template <class... Term>
  void sum_planes(Index chunk, Index channel, double* totals, Term... terms) const {
    for (Index image = chunks_.begin(chunk); image < chunks_.end(chunk); ++image) {
      const Index start = (image * count_ + channel) * inner_;
      const auto sum_plane = [&](auto term) ROTE_INLINE_LAMBDA {
        return sum_over<T>(inner_, [=](auto at) ROTE_INLINE_LAMBDA {
          return term(ChannelOffset<decltype(at), false>{at, start, channel});
        });
      };
      Index term = 0;
      ((totals[term++ * count_ + channel] += sum_plane(terms)), ...);
    }
  }

  // Sums kRows rows at a time, so that memory is read almost sequentially.
  template <class... Term>
  void sum_rows(Index chunk, double* totals, Term... terms) const {
    constexpr Index kRows = 4;
    constexpr Index kRowsInT = 32 * kRows;
    constexpr Index kTerms = sizeof...(Term);
    const Index count = count_;
    const Index stride = round_up_to_lanes<T>(count);
    const detail::Scratch<T> sums(kTerms * stride);
    const auto add_rows = [=, sums = sums.data()](Index first, auto rows) ROTE_INLINE_LAMBDA {
      for_each_pack<T>(count, [=](auto at) ROTE_INLINE_LAMBDA {
        const auto add = [=](auto term, T* to) ROTE_INLINE_LAMBDA {
          Pack<T> sum = term(ChannelOffset<decltype(at), true>{at, first * count, 0});
          for (Index row = 1; row < rows; ++row)
            sum = sum + term(ChannelOffset<decltype(at), true>{at, (first + row) * count, 0});
          (Pack<T>::load(to) + sum).store(to);
        };
        Index term = 0;
        (add(terms, sums + term++ * stride + at.offset), ...);
      });
    };
    for (Index row = chunks_.begin(chunk); row < chunks_.end(chunk);) {
      const Index last = std::min(row + kRowsInT, chunks_.end(chunk));
      clear(sums.data(), kTerms * stride);
      for (; row + kRows <= last; row += kRows)
        add_rows(row, std::integral_constant<Index, kRows>());
      if (row < last) add_rows(row, last - row);
      row = last;
      for (Index term = 0; term < kTerms; ++term) {
        for (Index c = 0; c < count; ++c) totals[term * count + c] += sums[term * stride + c];
      }
    }
  }

  Index count_;
  Index outer_;
  Index inner_;
  Chunks chunks_;
};

// Zeroed arrays with one value for each channel.
template <class T, std::size_t Count>
class PerChannel {
 public:
  explicit PerChannel(const Channels<T>& channels)
      : length_(channels.padded_count()), values_(Count * length_) {
    std::fill_n(values_.data(), Count * length_, T{0});
  }
  T* operator[](Index array) const { return values_.data() + array * length_; }

 private:
  Index length_;
  detail::Scratch<T> values_;
};

}  // namespace rote::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

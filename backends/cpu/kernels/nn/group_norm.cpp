#include "backends/cpu/simd/targets.h"
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/nn/group_norm.cpp"
#include <hwy/foreach_target.h>

#include <numeric>

#include "backends/cpu/kernels/nn/variance.h"
#include "backends/cpu/simd/channels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rote::cpu::HWY_NAMESPACE {
namespace {

// A slab's offsets into the activations, the channels and the statistics.
struct Slab {
  Index element;
  Index channel;
  Index group;
};

// Splits the input into slabs: contiguous ranges of complete groups, each processed while it is in
// the cache.
template <class T>
class Slabs {
 public:
  Slabs(KernelSetup& setup, ArrayRef<std::size_t> activations) {
    constexpr Index kCachedElements = 1 << 15;
    const TensorSpec& input = setup.input(activations.back());
    const bool is_channels_last = request_channel_layout(setup, activations);
    const Index all_groups = setup.attrs<GroupNormAttrs>().groups;
    const Index positions = AroundAxis(input, 1).inner;
    width = input.size(1) / all_groups;
    slabs_per_sample_ =
        is_channels_last || input.size(1) * positions <= kCachedElements ? 1 : all_groups;
    groups = all_groups / slabs_per_sample_;
    count_ = input.size(0) * slabs_per_sample_;
    size_ = groups * width * positions;
    channels = is_channels_last || positions == 0 ? Channels<T>(positions, groups * width, 1)
                                                  : Channels<T>(1, groups * width, positions);
  }

  // With fewer slabs than threads, the loops inside each slab are parallelized instead.
  template <class Visit>
  void for_each(Cost& cost, const Visit& visit) const {
    const auto visit_range = [&](Index begin, Index end) {
      for (Index slab = begin; slab < end; ++slab)
        visit(Slab{slab * size_, slab % slabs_per_sample_ * channels.count(), slab * groups});
    };
    if (count_ < get_available_threads()) visit_range(0, count_);
    else parallel_for(cost, count_, size_, visit_range);
  }

  /// Returns the mean over a group's elements, from per-channel sums.
  double compute_group_mean(const double* sums, Index group) const {
    const double count = static_cast<double>(width) * channels.per_channel();
    return std::accumulate(sums + group * width, sums + (group + 1) * width, 0.0) /
           std::max(count, 1.0);
  }
  void fill_group(T* per_channel, Index group, double value) const {
    std::fill_n(per_channel + group * width, width, static_cast<T>(value));
  }

  Channels<T> channels = {0, 0, 1};  // Per slab, as is `groups`.
  Index groups;
  Index width;  // Channels per group.

 private:
  Index slabs_per_sample_;
  Index count_;
  Index size_;
};

template <class T>
T value_or(const T* array, Index i, T fallback) {
  return array != nullptr ? array[i] : fallback;
}

template <class T>
class Forward {
 public:
  explicit Forward(KernelSetup& setup) : slabs_(setup, 0) {}

  void operator()(const KernelArgs& args) const {
    static constinit Cost cost("group_norm", dtype_of<T>());
    slabs_.for_each(cost, [&](const Slab& slab) { run(args, slab); });
  }

 private:
  // Two passes, since E[x^2] - E[x]^2 suffers catastrophic cancellation when the mean is large.
  void run(const KernelArgs& args, const Slab& slab) const {
    static constinit Cost cost("group_norm pass", dtype_of<T>());
    const Channels<T>& channels = slabs_.channels;
    const T* x = args.in<T>(0) + slab.element;
    const PerChannel<T, 3> arrays(channels);
    T* mean = arrays[0];
    T* scale = arrays[1];
    T* shift = arrays[2];
    const detail::Scratch<double> sums(channels.count());
    channels.sum(cost, sums.data(), [=](auto cursor) ROTE_INLINE_LAMBDA { return cursor.load(x); });
    for (Index g = 0; g < slabs_.groups; ++g) {
      const double average = slabs_.compute_group_mean(sums.data(), g);
      slabs_.fill_group(mean, g, average);
      if (T* means = args.out<T>(1)) means[slab.group + g] = static_cast<T>(average);
    }
    const double eps = args.attrs<GroupNormAttrs>().eps;
    channels.sum_squared_deviations(cost, sums.data(), x, mean, nullptr);
    bool is_rescaled = false;
    for (Index g = 0; g < slabs_.groups; ++g) {
      const T deviation_scale =
          choose_deviation_scale<T>(slabs_.compute_group_mean(sums.data(), g), eps);
      slabs_.fill_group(scale, g, deviation_scale);
      is_rescaled |= deviation_scale != 1;
    }
    if (is_rescaled) channels.sum_squared_deviations(cost, sums.data(), x, mean, scale);
    for (Index g = 0; g < slabs_.groups; ++g) {
      const double inverse_std =
          compute_inverse_std(slabs_.compute_group_mean(sums.data(), g),
                              slabs_.width > 0 ? scale[g * slabs_.width] : 1, eps);
      slabs_.fill_group(scale, g, inverse_std);
      if (T* inverse_stds = args.out<T>(2))
        inverse_stds[slab.group + g] = static_cast<T>(inverse_std);
    }
    if (args.out<T>() == nullptr) return;
    for (Index c = 0; c < channels.count(); ++c) {
      scale[c] *= value_or<T>(args.in<T>(1), slab.channel + c, 1);
      shift[c] = value_or<T>(args.in<T>(2), slab.channel + c, 0);
    }
    channels.map(cost, args.out<T>() + slab.element, [=](auto cursor) ROTE_INLINE_LAMBDA {
      return fma(cursor.load(x) - cursor.of(mean), cursor.of(scale), cursor.of(shift));
    });
  }

  Slabs<T> slabs_;
};

template <class T>
class Gradients {
 public:
  explicit Gradients(KernelSetup& setup)
      : slabs_(setup, {0, 1}), samples_(setup.input(1).size(0)), channels_(setup.input(1).size(1)) {
    setup.reserve_workspace(2 * samples_ * channels_ * sizeof(double));
  }

  void operator()(const KernelArgs& args) const {
    static constinit Cost cost("group_norm_backward", dtype_of<T>());
    slabs_.for_each(cost, [&](const Slab& slab) { run(args, slab); });
    for (const std::size_t o : {1, 2}) {
      for (Index c = 0; c < channels_ && args.out<T>(o) != nullptr; ++c)
        args.out<T>(o)[c] =
            static_cast<T>(sum_partials(get_partials(args, o) + c, samples_, channels_));
    }
  }

 private:
  // Returns the per-sample partial sums of a parameter's gradient.
  double* get_partials(const KernelArgs& args, std::size_t output) const {
    return args.workspace<double>() + (output - 1) * samples_ * channels_;
  }

  void run(const KernelArgs& args, const Slab& slab) const {
    static constinit Cost cost("group_norm_backward pass", dtype_of<T>());
    const Channels<T>& channels = slabs_.channels;
    const Index count = channels.count();
    const T* grad = args.in<T>(0) + slab.element;
    const T* x = args.in<T>(1) + slab.element;
    const T* inverse_stds = args.in<T>(3) + slab.group;
    const PerChannel<T, 5> arrays(channels);
    T* mean = arrays[0];
    T* scale = arrays[1];
    T* slope = arrays[2];
    T* shift = arrays[3];
    T* weight = arrays[4];
    for (Index g = 0; g < slabs_.groups; ++g) {
      slabs_.fill_group(mean, g, args.in<T>(2)[slab.group + g]);
      slabs_.fill_group(scale, g, inverse_stds[g]);
    }
    const detail::Scratch<double> sums(2 * count);
    channels.sum(
        cost, sums.data(), [=](auto cursor) ROTE_INLINE_LAMBDA { return cursor.load(grad); },
        [=](auto cursor)
            ROTE_INLINE_LAMBDA { return cursor.load(grad) * (cursor.load(x) - cursor.of(mean)); });
    for (Index c = 0; c < count; ++c) {
      get_partials(args, 1)[slab.group * slabs_.width + c] = sums[count + c] * scale[c];
      get_partials(args, 2)[slab.group * slabs_.width + c] = sums[c];
      weight[c] = value_or<T>(args.in<T>(4), slab.channel + c, 1);
      sums[c] *= weight[c];
      sums[count + c] *= weight[c];
    }
    if (args.out<T>() == nullptr) return;
    for (Index g = 0; g < slabs_.groups; ++g) {
      slabs_.fill_group(shift, g, slabs_.compute_group_mean(sums.data(), g));
      slabs_.fill_group(
          slope, g,
          slabs_.compute_group_mean(sums.data() + count, g) * inverse_stds[g] * inverse_stds[g]);
    }
    channels.map(cost, args.out<T>() + slab.element, [=](auto cursor) ROTE_INLINE_LAMBDA {
      return (cursor.load(grad) * cursor.of(weight) -
              fma(cursor.load(x) - cursor.of(mean), cursor.of(slope), cursor.of(shift))) *
             cursor.of(scale);
    });
  }

  Slabs<T> slabs_;
  Index samples_;
  Index channels_;
};

void attach_kernels() {
  attach_floating<Forward>("group_norm", "channels", {.skip = true});
  attach_floating<Gradients>("group_norm_backward", "channels", {.skip = true});
}

}  // namespace
}  // namespace rote::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
ROTE_ATTACH_KERNELS
#endif

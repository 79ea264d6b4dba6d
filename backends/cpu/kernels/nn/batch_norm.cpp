#include "backends/cpu/simd/targets.h"
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/nn/batch_norm.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/nn/variance.h"
#include "backends/cpu/simd/channels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rote::cpu::HWY_NAMESPACE {
namespace {

template <class T>
Channels<T> make_channels(KernelSetup& setup, ArrayRef<std::size_t> activations) {
  const TensorSpec& input = setup.input(activations.back());
  const Index count = input.size(1);
  const Index per_channel = count > 0 ? input.numel() / count : 0;
  const Index inner = request_channel_layout(setup, activations) || per_channel == 0
                          ? 1
                          : per_channel / input.size(0);
  return {per_channel / inner, count, inner};
}

template <class T>
class Forward {
 public:
  explicit Forward(KernelSetup& setup) : channels_(make_channels<T>(setup, 0)) {}

  void operator()(const KernelArgs& args) const {
    static constinit Cost cost("batch_norm", dtype_of<T>());
    const auto& attrs = args.attrs<BatchNormAttrs>();
    const Index count = channels_.count();
    const PerChannel<T, 3> arrays(channels_);
    T* mean = arrays[0];
    T* scale = arrays[1];
    T* shift = arrays[2];
    const detail::Scratch<double> variance(count);
    std::fill_n(scale, count, T{1});
    if (attrs.training) {
      compute_statistics(args, mean, variance.data(), scale);
    } else {
      std::copy_n(args.in<T>(3), count, mean);
      std::copy_n(args.in<T>(4), count, variance.data());
    }
    for (Index c = 0; c < count; ++c) {
      const double inverse_std = compute_inverse_std(variance[c], scale[c], attrs.eps);
      scale[c] = static_cast<T>(inverse_std * (args.in<T>(1) != nullptr ? args.in<T>(1)[c] : 1));
      if (args.in<T>(2) != nullptr) shift[c] = args.in<T>(2)[c];
      if (T* means = args.out<T>(1)) means[c] = mean[c];
      if (T* inverse_stds = args.out<T>(2)) inverse_stds[c] = static_cast<T>(inverse_std);
    }
    if (args.out<T>() == nullptr) return;
    channels_.map(cost, args.out<T>(), [=, x = args.in<T>(0)](auto cursor) ROTE_INLINE_LAMBDA {
      return fma(cursor.load(x) - cursor.of(mean), cursor.of(scale), cursor.of(shift));
    });
  }

 private:
  // Two passes, since E[x^2] - E[x]^2 suffers catastrophic cancellation when the mean is large.
  // `variance` is that of the deviations times `scale`.
  void compute_statistics(const KernelArgs& args, T* mean, double* variance, T* scale) const {
    static constinit Cost cost("batch_norm statistics", dtype_of<T>());
    const T* x = args.in<T>(0);
    const double n = channels_.per_channel();
    channels_.sum(cost, variance, [=](auto cursor) ROTE_INLINE_LAMBDA { return cursor.load(x); });
    if (n == 0) return;
    for (Index c = 0; c < channels_.count(); ++c) mean[c] = static_cast<T>(variance[c] / n);
    channels_.sum_squared_deviations(cost, variance, x, mean, nullptr);
    bool is_rescaled = false;
    for (Index c = 0; c < channels_.count(); ++c) {
      scale[c] = choose_deviation_scale<T>(variance[c] / n, args.attrs<BatchNormAttrs>().eps);
      is_rescaled |= scale[c] != 1;
    }
    if (is_rescaled) channels_.sum_squared_deviations(cost, variance, x, mean, scale);
    const double momentum = args.attrs<BatchNormAttrs>().momentum;
    const auto update_running = [&](T& running, double value) {
      running = static_cast<T>((1 - momentum) * running + momentum * value);
    };
    for (Index c = 0; c < channels_.count(); ++c) {
      if (args.in<T>(3) != nullptr) {
        update_running(args.mutated<T>(3)[c], mean[c]);
        update_running(args.mutated<T>(4)[c], variance[c] / (n - 1) / scale[c] / scale[c]);
      }
      variance[c] /= n;
    }
  }

  Channels<T> channels_;
};

template <class T>
class Gradients {
 public:
  explicit Gradients(KernelSetup& setup) : channels_(make_channels<T>(setup, {0, 1})) {}

  void operator()(const KernelArgs& args) const {
    static constinit Cost cost("batch_norm_backward", dtype_of<T>());
    const Index count = channels_.count();
    const T* grad = args.in<T>(0);
    const T* x = args.in<T>(1);
    const PerChannel<T, 4> arrays(channels_);
    T* mean = arrays[0];
    T* scale = arrays[1];
    T* slope = arrays[2];
    T* shift = arrays[3];
    std::copy_n(args.in<T>(2), count, mean);
    const detail::Scratch<double> sums(2 * count);
    channels_.sum(
        cost, sums.data(), [=](auto cursor) ROTE_INLINE_LAMBDA { return cursor.load(grad); },
        [=](auto cursor)
            ROTE_INLINE_LAMBDA { return cursor.load(grad) * (cursor.load(x) - cursor.of(mean)); });
    for (Index c = 0; c < count; ++c) {
      const double inverse_std = args.in<T>(3)[c];
      if (T* grad_weight = args.out<T>(1))
        grad_weight[c] = static_cast<T>(sums[count + c] * inverse_std);
      if (T* grad_bias = args.out<T>(2)) grad_bias[c] = static_cast<T>(sums[c]);
      scale[c] = static_cast<T>(inverse_std * (args.in<T>(4) != nullptr ? args.in<T>(4)[c] : 1));
      slope[c] =
          static_cast<T>(sums[count + c] * inverse_std * inverse_std / channels_.per_channel());
      shift[c] = static_cast<T>(sums[c] / channels_.per_channel());
    }
    if (args.out<T>() == nullptr) return;
    if (!args.attrs<BatchNormAttrs>().training) {
      channels_.map(cost, args.out<T>(), [=](auto cursor) ROTE_INLINE_LAMBDA {
        return cursor.load(grad) * cursor.of(scale);
      });
      return;
    }
    channels_.map(cost, args.out<T>(), [=](auto cursor) ROTE_INLINE_LAMBDA {
      return (cursor.load(grad) -
              fma(cursor.load(x) - cursor.of(mean), cursor.of(slope), cursor.of(shift))) *
             cursor.of(scale);
    });
  }

 private:
  Channels<T> channels_;
};

void attach_kernels() {
  attach_floating<Forward>("batch_norm", "channels", {.skip = true});
  attach_floating<Gradients>("batch_norm_backward", "channels", {.skip = true});
}

}  // namespace
}  // namespace rote::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
ROTE_ATTACH_KERNELS
#endif

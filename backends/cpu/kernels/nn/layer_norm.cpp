// Layer norm, or RMS norm if `Centers` is false.
#include "backends/cpu/simd/targets.h"
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/nn/layer_norm.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/nn/variance.h"
#include "backends/cpu/simd/pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rote::cpu::HWY_NAMESPACE {
namespace {

Index normalized_length(const KernelSetup& setup) {
  Index length = 1;
  for (const Index size : setup.attrs<LayerNormAttrs>().normalized_shape) length *= size;
  return length;
}

template <class T, class Offset>
HWY_INLINE Pack<T> load_or(Offset at, const T* array, T fallback) {
  return array != nullptr ? at.load(array) : Pack<T>(fallback);
}

template <class T, bool Centers>
class Forward {
 public:
  explicit Forward(KernelSetup& setup)
      : length_(normalized_length(setup)), rows_(setup.output(1).numel()) {}

  void operator()(const KernelArgs& args) const {
    static constinit Cost cost(Centers ? "layer_norm" : "rms_norm", dtype_of<T>());
    parallel_for(cost, rows_, length_, [&](Index begin, Index end) {
      for (Index row = begin; row < end; ++row) run_row(args, row);
    });
  }

 private:
  void run_row(const KernelArgs& args, Index row) const {
    const auto count = static_cast<double>(length_);
    const T* x = args.in<T>(0) + row * length_;
    const auto mean = static_cast<T>(Centers ? sum_array(x, length_) / count : 0);
    const auto compute_variance = [&](T scale) ROTE_INLINE_LAMBDA {
      return sum_over<T>(length_,
                         [=](auto at) ROTE_INLINE_LAMBDA {
                           const Pack<T> deviation = (at.load(x) - mean) * scale;
                           return deviation * deviation;
                         }) /
             count;
    };
    const double eps = args.attrs<LayerNormAttrs>().eps;
    const double variance = compute_variance(1);
    const T scale = choose_deviation_scale<T>(variance, eps);
    const auto inverse_std =
        static_cast<T>(scale == 1 ? compute_inverse_std(variance, 1, eps)
                                  : compute_inverse_std(compute_variance(scale), scale, eps));
    if (T* means = args.out<T>(1)) means[row] = mean;
    if (T* inverse_stds = args.out<T>(2)) inverse_stds[row] = inverse_std;
    if (args.out<T>() == nullptr) return;
    for_each_pack<T>(length_, [=, y = args.out<T>() + row * length_, weight = args.in<T>(1),
                               bias = args.in<T>(2)](auto at) ROTE_INLINE_LAMBDA {
      at.store(y, fma((at.load(x) - mean) * inverse_std, load_or<T>(at, weight, 1),
                      load_or<T>(at, bias, 0)));
    });
  }

  Index length_;
  Index rows_;
};

template <class T, bool Centers>
class Gradients {
 public:
  explicit Gradients(KernelSetup& setup)
      : length_(normalized_length(setup)), chunks_(setup.input(2).numel(), length_) {
    setup.reserve_workspace(chunks_.size() * 2 * length_ * sizeof(T));
  }

  void operator()(const KernelArgs& args) const {
    static constinit Cost cost(Centers ? "layer_norm_backward" : "rms_norm_backward",
                               dtype_of<T>());
    parallel_for(cost, chunks_.size(), chunks_.max_size() * length_, [&](Index begin, Index end) {
      for (Index chunk = begin; chunk < end; ++chunk) {
        T* partials = args.workspace<T>() + chunk * 2 * length_;
        std::fill_n(partials, 2 * length_, T{0});
        for (Index row = chunks_.begin(chunk); row < chunks_.end(chunk); ++row)
          run_row(args, row, partials, partials + length_);
      }
    });
    for (const std::size_t o : {1, 2}) {
      T* out = args.out<T>(o);
      const T* partials = args.workspace<T>() + (o - 1) * length_;
      for (Index i = 0; i < length_ && out != nullptr; ++i) {
        out[i] = static_cast<T>(sum_partials(partials + i, chunks_.size(), 2 * length_) +
                                (args.adds(o) ? out[i] : 0));
      }
    }
  }

 private:
  void run_row(const KernelArgs& args, Index row, T* grad_weight, T* grad_bias) const {
    const T* grad = args.in<T>(0) + row * length_;
    const T* x = args.in<T>(1) + row * length_;
    const T mean = args.in<T>(2)[row];
    const T inverse_std = args.in<T>(3)[row];
    const T* weight = args.in<T>(4);
    const auto normalized = [=](auto at)
                                ROTE_INLINE_LAMBDA { return (at.load(x) - mean) * inverse_std; };
    const auto weighted = [=](auto at) ROTE_INLINE_LAMBDA {
      return at.load(grad) * load_or<T>(at, weight, 1);
    };
    for_each_pack<T>(length_, [=](auto at) ROTE_INLINE_LAMBDA {
      at.store(grad_weight, fma(at.load(grad), normalized(at), at.load(grad_weight)));
      at.store(grad_bias, at.load(grad) + at.load(grad_bias));
    });
    if (args.out<T>() == nullptr) return;
    const auto count = static_cast<double>(length_);
    const Pack<T> shift = Centers ? sum_over<T>(length_, weighted) / count : 0;
    const Pack<T> slope =
        sum_over<T>(length_,
                    [=](auto at) ROTE_INLINE_LAMBDA { return weighted(at) * normalized(at); }) /
        count;
    for_each_pack<T>(length_, [=, out = args.out<T>() + row * length_,
                               adds = args.adds()](auto at) ROTE_INLINE_LAMBDA {
      const Pack<T> value = (weighted(at) - fma(normalized(at), slope, shift)) * inverse_std;
      at.store(out, adds ? value + at.load(out) : value);
    });
  }

  Index length_;
  Chunks chunks_;
};

template <bool Centers>
struct Launchers {
  template <class T>
  using ForwardPass = Forward<T, Centers>;
  template <class T>
  using BackwardPass = Gradients<T, Centers>;

  static void attach_to(const std::string& op) {
    attach_floating<ForwardPass>(op, "rows", {.skip = true});
    attach_floating<BackwardPass>(op + "_backward", "rows", {.skip = true, .add = true});
  }
};

void attach_kernels() {
  Launchers<true>::attach_to("layer_norm");
  Launchers<false>::attach_to("rms_norm");
}

}  // namespace
}  // namespace rote::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
ROTE_ATTACH_KERNELS
#endif

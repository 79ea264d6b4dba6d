#include "backends/cpu/simd/targets.h"
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/nn/cross_entropy.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/softmax-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rote::cpu::HWY_NAMESPACE {
namespace {

// A row's loss is -(target_factor * log p[target] + smoothing * sum over classes of weight * log
// p).
template <class T>
class Targets {
 public:
  explicit Targets(const KernelArgs& args)
      : attrs(args.attrs<CrossEntropyAttrs>()),
        rows(args.input(0).size(0)),
        classes(args.input(0).size(1)),
        smoothing(attrs.label_smoothing / static_cast<double>(classes)),
        targets_(args.in<Index>(1)),
        weights_(args.in<T>(2)) {
    for (Index row = 0; row < rows; ++row) {
      if (is_ignored(row)) continue;
      if (target(row) < 0 || target(row) >= classes)
        fail<IndexError>("the target of row {} is {}, but there are {} classes", row, target(row),
                         classes);
      total_weight_ += weight(row);
    }
  }

  bool is_ignored(Index row) const { return targets_[row] == attrs.ignore_index; }
  Index target(Index row) const { return targets_[row]; }
  double target_factor(Index row) const { return (1 - attrs.label_smoothing) * weight(row); }
  double divisor() const { return attrs.reduction == Reduction::Mean ? total_weight_ : 1; }
  double class_weight_sum() const {
    return weights_ != nullptr ? sum_array(weights_, classes) : static_cast<double>(classes);
  }
  template <class Offset>
  HWY_INLINE Pack<T> class_weights(Offset at) const {
    return weights_ != nullptr ? at.load(weights_) : Pack<T>(1);
  }

  const CrossEntropyAttrs& attrs;
  Index rows;
  Index classes;
  double smoothing;

 private:
  double weight(Index row) const { return weights_ != nullptr ? weights_[target(row)] : 1; }

  const Index* targets_;
  const T* weights_;
  double total_weight_ = 0;
};

void read_targets(KernelSetup& setup) {
  setup.read_as(1, TensorSpec(kInt64, kCPU, setup.input(1).sizes()));
}

template <class T>
struct Forward {
  explicit Forward(KernelSetup& setup) { read_targets(setup); }

  void operator()(const KernelArgs& args) const {
    static constinit Cost cost("cross_entropy", dtype_of<T>());
    const Targets<T> targets(args);
    const bool reduces = targets.attrs.reduction != Reduction::None;
    const detail::Scratch<T> scratch(reduces ? targets.rows : 0);
    T* losses = reduces ? scratch.data() : args.out<T>();
    parallel_for(cost, targets.rows, targets.classes + 32, [&](Index begin, Index end) {
      for (Index row = begin; row < end; ++row) {
        T* statistics = args.out<T>(1) + 2 * row;
        if (targets.is_ignored(row)) losses[row] = statistics[0] = statistics[1] = 0;
        else losses[row] = loss(targets, args.in<T>(0) + row * targets.classes, row, statistics);
      }
    });
    *args.out<T>(2) = static_cast<T>(targets.divisor());
    if (reduces)
      *args.out<T>() = static_cast<T>(sum_array(losses, targets.rows) / targets.divisor());
  }

  static T loss(const Targets<T>& targets, const T* logits, Index row, T* statistics) {
    const LogNormalizer<T> log_p(logits, targets.classes);
    statistics[0] = log_p.largest;
    statistics[1] = log_p.log_sum;
    double likelihood = targets.target_factor(row) * log_p(logits[targets.target(row)]);
    if (targets.smoothing > 0) {
      likelihood +=
          targets.smoothing * sum_over<T>(targets.classes, [&](auto at) ROTE_INLINE_LAMBDA {
            return targets.class_weights(at) * log_p(at.load(logits));
          });
    }
    return static_cast<T>(-likelihood);
  }
};

template <class T>
struct Gradient {
  explicit Gradient(KernelSetup& setup) { read_targets(setup); }

  void operator()(const KernelArgs& args) const {
    static constinit Cost cost("cross_entropy_backward", dtype_of<T>());
    const Targets<T> targets(args);
    const Index classes = targets.classes;
    const double total_smoothing =
        targets.smoothing > 0 ? targets.smoothing * targets.class_weight_sum() : 0;
    parallel_for(cost, targets.rows, classes + 32, [&](Index begin, Index end) {
      for (Index row = begin; row < end; ++row) {
        T* out = args.out<T>() + row * classes;
        if (targets.is_ignored(row)) {
          std::fill_n(out, classes, T{0});
          continue;
        }
        const double grad =
            args.in<T>(3)[targets.attrs.reduction == Reduction::None ? row : 0] / targets.divisor();
        const T* logits = args.in<T>(0) + row * classes;
        const T* statistics = args.in<T>(4) + 2 * row;
        const Pack<T> maximum = statistics[0];
        const Pack<T> factor =
            grad * (targets.target_factor(row) + total_smoothing) * std::exp(-statistics[1]);
        for_each_pack<T>(classes, [=](auto at) ROTE_INLINE_LAMBDA {
          at.store(out, exp(at.load(logits) - maximum) * factor);
        });
        out[targets.target(row)] -= static_cast<T>(grad * targets.target_factor(row));
        if (targets.smoothing == 0) continue;
        for_each_pack<T>(classes, [&](auto at) ROTE_INLINE_LAMBDA {
          at.store(out, at.load(out) - targets.class_weights(at) * (grad * targets.smoothing));
        });
      }
    });
  }
};

void attach_kernels() {
  attach_floating<Forward>("cross_entropy", "rows");
  attach_floating<Gradient>("cross_entropy_backward", "rows");
}

}  // namespace
}  // namespace rote::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
ROTE_ATTACH_KERNELS
#endif

#include "backends/cpu/simd/targets.h"
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/nn/softmax.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/softmax-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rote::cpu::HWY_NAMESPACE {
namespace {

struct Softmax {
  static constexpr const char* kOp = "softmax";
  template <class T>
  static void run(T* y, const T* x, const T*, Index n) {
    softmax_row(y, x, n);
  }
};

struct SoftmaxBackward {
  static constexpr const char* kOp = "softmax_backward";
  template <class T>
  static void run(T* grad_x, const T* grad_y, const T* y, Index n) {
    softmax_backward_row(grad_x, grad_y, y, n);
  }
};

struct LogSoftmax {
  static constexpr const char* kOp = "log_softmax";
  template <class T>
  static void run(T* y, const T* x, const T*, Index n) {
    const LogNormalizer<T> normalized(x, n);
    for_each_pack<T>(n, [=](auto at) ROTE_INLINE_LAMBDA { at.store(y, normalized(at.load(x))); });
  }
};

struct LogSoftmaxBackward {
  static constexpr const char* kOp = "log_softmax_backward";
  template <class T>
  static void run(T* grad_x, const T* grad_y, const T* y, Index n) {
    const Pack<T> total = sum_array(grad_y, n);
    for_each_pack<T>(n, [=](auto at) ROTE_INLINE_LAMBDA {
      at.store(grad_x, at.load(grad_y) - exp(at.load(y)) * total);
    });
  }
};

template <class Row>
struct ByRows {
  template <class T>
  class Launcher {
   public:
    explicit Launcher(KernelSetup& setup) {
      const Index axis = wrap_axis(setup.attrs<AxisAttrs>().dim, setup.output().rank());
      const TensorSpec rows = with_axis_fastest(setup.output(), axis);
      for (std::size_t i = 0; i < setup.input_count(); ++i) setup.read_as(i, rows);
      setup.write_as(0, rows);
      length_ = rows.rank() > 0 ? rows.size(axis) : 1;
      rows_ = rows.numel() / length_;
    }

    void operator()(const KernelArgs& args) const {
      static constinit Cost cost(Row::kOp, dtype_of<T>());
      parallel_for(cost, rows_, length_, [&](Index begin, Index end) {
        for (Index at = begin * length_; at < end * length_; at += length_) {
          Row::run(args.out<T>() + at, args.in<T>(0) + at, args.in<T>(args.input_count() - 1) + at,
                   length_);
        }
      });
    }

   private:
    Index length_;
    Index rows_;
  };

  static void attach() { attach_floating<Launcher>(Row::kOp, "rows"); }
};

void attach_kernels() {
  ByRows<Softmax>::attach();
  ByRows<SoftmaxBackward>::attach();
  ByRows<LogSoftmax>::attach();
  ByRows<LogSoftmaxBackward>::attach();
}

}  // namespace
}  // namespace rote::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
ROTE_ATTACH_KERNELS
#endif

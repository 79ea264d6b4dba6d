// Softmax on one contiguous row, shared by several kernels. Outputs may alias inputs.
#if defined(ROTE_CPU_SOFTMAX_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROTE_CPU_SOFTMAX_INL_H
#undef ROTE_CPU_SOFTMAX_INL_H
#else
#define ROTE_CPU_SOFTMAX_INL_H
#endif

#include "backends/cpu/simd/maths-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rote::cpu::HWY_NAMESPACE {

/// The maximum may ignore a NaN, which still propagates through the sum of exponentials.
template <class T>
HWY_INLINE T row_max(const T* x, Index n) {
  const Pack<T> lanes = fold_packs<T>(
      0, n, -kInfinity<T>, [=](auto at) ROTE_INLINE_LAMBDA { return at.load(x); },
      [](Pack<T> a, Pack<T> b) ROTE_INLINE_LAMBDA { return fast_max(a, b); });
  return hn::ReduceMax(hn::ScalableTag<T>(), lanes.raw);
}

template <class T>
HWY_INLINE void scale_row(T* x, Index n, T factor) {
  for_each_pack<T>(n, [=](auto at) ROTE_INLINE_LAMBDA { at.store(x, at.load(x) * factor); });
}

/// Writes the softmax. Returns the largest x, and the sum of exp(x - largest).
template <class T>
std::pair<T, double> softmax_row(T* y, const T* x, Index n) {
  const T largest = row_max(x, n);
  for_each_pack<T>(n, [=, shift = Pack<T>(largest)](auto at)
                          ROTE_INLINE_LAMBDA { at.store(y, exp(at.load(x) - shift)); });
  const double sum = sum_array(y, n);
  scale_row(y, n, static_cast<T>(1 / sum));
  return {largest, sum};
}

/// The log-softmax of x is (x - largest) - log_sum. Computing largest + log_sum first would lose
/// log_sum to rounding.
template <class T>
struct LogNormalizer {
  LogNormalizer(const T* x, Index n) : largest(row_max(x, n)) {
    const Pack<T> shift = largest;
    log_sum = static_cast<T>(std::log(
        sum_over<T>(n, [=](auto at) ROTE_INLINE_LAMBDA { return exp(at.load(x) - shift); })));
  }

  template <class V>
  HWY_INLINE V operator()(V x) const {
    return (x - largest) - log_sum;
  }

  T largest;
  T log_sum;
};

template <class T>
void softmax_backward_row(T* grad_x, const T* grad_y, const T* y, Index n) {
  const Pack<T> expected =
      sum_over<T>(n, [=](auto at) ROTE_INLINE_LAMBDA { return at.load(grad_y) * at.load(y); });
  for_each_pack<T>(n, [=](auto at) ROTE_INLINE_LAMBDA {
    at.store(grad_x, at.load(y) * (at.load(grad_y) - expected));
  });
}

}  // namespace rote::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

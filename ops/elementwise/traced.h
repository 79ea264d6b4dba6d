// The primitives of ops/elementwise/formulas.h, implemented on tensors. A formula evaluated with
// them runs as a sequence of ordinary ops.
#pragma once

#include "rote/functions.h"

namespace rote::traced {

struct Mask {
  Tensor bits;

  friend Mask operator|(Mask a, Mask b) { return {std::move(a.bits) | std::move(b.bits)}; }
  friend Mask operator&(Mask a, Mask b) { return {std::move(a.bits) & std::move(b.bits)}; }
  friend Mask operator!(Mask a) { return {~std::move(a.bits)}; }
  /// Always true: formulas use any_of only to skip work, and evaluating it would synchronize with
  /// the GPU.
  friend bool any_of(const Mask&) { return true; }
};

/// Operands are passed by value, so that a formula's temporaries can donate their buffers.
struct Value {
  static constexpr bool kIsReal = true;

  Tensor tensor;

  Value(Tensor values) : tensor(std::move(values)) {}
  Value(double scalar) : tensor(detail::wrap_scalar(scalar)) {}
  Operand take() { return std::move(tensor); }

  Mask operator==(const Value& other) const { return {eq(tensor, other.tensor)}; }
  friend Mask operator<(const Value& a, const Value& b) { return {lt(a.tensor, b.tensor)}; }
  friend Mask operator>(const Value& a, const Value& b) { return {gt(a.tensor, b.tensor)}; }
  friend Mask operator<=(const Value& a, const Value& b) { return {le(a.tensor, b.tensor)}; }
  friend Mask is_nan(const Value& x) { return {rote::isnan(x.tensor)}; }
  friend Mask is_infinite(const Value& x) { return {rote::isinf(x.tensor)}; }
  friend Value fma(Value a, Value b, Value c) { return add(mul(a.take(), b.take()), c.take()); }
  friend Value normal_cdf(Value x) { return 0.5 * rote::erfc(x.take() * -0.7071067811865476); }

#define ROTE_UNARY(name, op) \
  friend Value name(Value x) { return rote::op(x.take()); }
#define ROTE_BINARY(name, op) \
  friend Value name(Value a, Value b) { return rote::op(a.take(), b.take()); }
  // clang-format off
  ROTE_UNARY(operator-, neg) ROTE_UNARY(abs, abs) ROTE_UNARY(trunc, trunc) ROTE_UNARY(rint, round)
  ROTE_UNARY(sqrt, sqrt) ROTE_UNARY(exp, exp) ROTE_UNARY(exp2, exp2) ROTE_UNARY(log, log)
  ROTE_UNARY(log1p, log1p) ROTE_UNARY(sin, sin) ROTE_UNARY(cos, cos) ROTE_UNARY(tan, tan)
  ROTE_UNARY(sinh, sinh) ROTE_UNARY(cosh, cosh) ROTE_UNARY(tgamma, gamma) ROTE_UNARY(sigmoid, sigmoid)
  ROTE_BINARY(operator+, add) ROTE_BINARY(operator-, sub) ROTE_BINARY(operator*, mul)
  ROTE_BINARY(operator/, div) ROTE_BINARY(pow, pow) ROTE_BINARY(fmod, fmod) ROTE_BINARY(hypot, hypot)
  ROTE_BINARY(copysign, copysign)
  // clang-format on
#undef ROTE_UNARY
#undef ROTE_BINARY
};

inline Value select(const Mask& condition, Value if_true, Value if_false) {
  return where(condition.bits, if_true.take(), if_false.take());
}

#include "ops/elementwise/formulas.h"

}  // namespace rote::traced

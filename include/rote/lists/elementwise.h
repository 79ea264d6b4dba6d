// The element-wise ops. Each name `f` declares `f(x)`, `x.f()`, `x.f_()` and `f_out(out, x)`, with
// a second operand for binary ops; either operand may be a scalar. The formulas are in
// ops/elementwise/formulas/, in one file per family.
#pragma once

// clang-format off
#define ROTE_UNARY_ARITHMETIC(X) \
  X(positive) X(neg) X(abs) X(sign) X(square) X(reciprocal) X(deg2rad) X(rad2deg) \
  X(floor) X(ceil) X(trunc) X(round) X(round_away) X(frac)

#define ROTE_BINARY_ARITHMETIC(X) \
  X(add) X(sub) X(mul) X(div) X(floor_divide) X(trunc_divide) X(remainder) X(fmod) X(copysign) \
  X(maximum) X(minimum) X(fmax) X(fmin) X(clamp_min) X(clamp_max) X(sign_of_difference)

#define ROTE_UNARY_LOGIC(X) \
  X(isnan) X(isinf) X(isposinf) X(isneginf) X(isfinite) X(signbit) X(logical_not) X(bitwise_not)

#define ROTE_BINARY_LOGIC(X) \
  X(eq) X(ne) X(lt) X(le) X(gt) X(ge) X(logical_and) X(logical_or) X(logical_xor) X(gcd) X(lcm) \
  X(bitwise_and) X(bitwise_or) X(bitwise_xor) X(bitwise_left_shift) X(bitwise_right_shift)

#define ROTE_UNARY_MATHS(X) \
  X(sqrt) X(rsqrt) X(cbrt) X(rcbrt) X(exp) X(exp2) X(expm1) X(log) X(log1p) X(log2) X(log10) \
  X(erf) X(erfc) X(erfinv) X(gamma) X(lgamma) X(digamma) X(sin) X(cos) X(tan) X(sinh) X(cosh) \
  X(tanh) X(asin) X(acos) X(atan) X(asinh) X(acosh) X(atanh)

#define ROTE_BINARY_MATHS(X) X(pow) X(hypot) X(atan2) X(ldexp) X(logaddexp) X(xlogy)

#define ROTE_UNARY_ACTIVATIONS(X) \
  X(relu) X(relu6) X(selu) X(sigmoid) X(log_sigmoid) X(silu) X(mish) X(softsign) X(hardswish) \
  X(hardsigmoid)

#define ROTE_UNARY_OPS(X) \
  ROTE_UNARY_ARITHMETIC(X) ROTE_UNARY_LOGIC(X) ROTE_UNARY_MATHS(X) ROTE_UNARY_ACTIVATIONS(X)
#define ROTE_BINARY_OPS(X) ROTE_BINARY_ARITHMETIC(X) ROTE_BINARY_LOGIC(X) ROTE_BINARY_MATHS(X)
// clang-format on

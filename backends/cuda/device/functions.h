// The functions of CUDA's maths library that formulas call.
#pragma once

// clang-format off
#define ROTE_ROUNDING_FUNCTIONS(X) X(floor) X(ceil) X(trunc) X(rint)
#define ROTE_UNARY_FUNCTIONS(X) \
  X(sqrt) X(cbrt) X(exp) X(exp2) X(expm1) X(log) X(log1p) X(log2) X(log10) X(erf) X(erfc) X(tgamma) X(lgamma) \
  X(sin) X(cos) X(tan) X(sinh) X(cosh) X(tanh) X(asin) X(acos) X(atan) X(asinh) X(acosh) X(atanh)
#define ROTE_BINARY_FUNCTIONS(X) X(copysign) X(pow) X(hypot) X(atan2)
// clang-format on

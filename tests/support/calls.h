// Helpers that run the benchmark sweep's calls in tests.
#pragma once

#include <set>

#include "bench/calls.h"
#include "support.h"

namespace rote::test {

inline constexpr compat::Extents kTiny = {3, 4, 2, 2, 4, 3};

/// Returns the operands of `call` on the CPU, with floating-point operands cast to `dtype`.
inline Tensors make_call_operands(const compat::Call& call, const compat::Extents& extents,
                                  Dtype dtype) {
  compat::Values values;
  Tensors operands;
  for (const compat::In kind : call.operands) {
    const Tensor operand = compat::operand(kind, extents, values).cpu();
    operands.push_back(operand.is_floating_point() ? operand.to(dtype) : operand);
  }
  return operands;
}

/// Whether the result of `call` requires a gradient if its floating-point operands do.
inline bool is_differentiable(const compat::Call& call) {
  static const std::set<std::string> kNonDifferentiable = {
      // Boolean or integer results.
      "isnan", "isinf", "isposinf", "isneginf", "isfinite", "signbit", "eq", "ne", "lt", "le", "gt",
      "ge", "isclose", "equal", "allclose", "count_nonzero", "argsort", "argmax", "argmin",
      "bucketize", "searchsorted", "multinomial",
      // Results that do not depend on the operands' values, or only through sampling.
      "zeros_like", "arange", "linspace", "eye", "rand_like", "randn_like", "bernoulli"};
  const auto is_integral = [](compat::In kind) {
    using enum compat::In;
    return kind == Integer || kind == Mask || kind == Classes;
  };
  return !kNonDifferentiable.contains(call.name) && !is_integral(call.operands[0]);
}

/// Runs `call` with a fixed RNG seed.
inline Tensor run_seeded(const compat::Call& call, const Tensors& operands) {
  manual_seed(5);
  return call.run(operands);
}

}  // namespace rote::test

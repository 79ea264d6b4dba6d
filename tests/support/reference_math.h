// Reference implementations of functions that <cmath> lacks. The algorithms differ from Rote's.
#pragma once

#include <cmath>

namespace rote::test {

/// Uses Newton's method, which converges monotonically from y = 0.
inline long double reference_erfinv(long double x) {
  if (!(std::abs(x) < 1)) return std::abs(x) == 1 ? x * HUGE_VALL : NAN;
  long double y = 0;
  for (int step = 0; step < 60; ++step) {
    const long double residual =
        std::abs(x) > 0.5 ? std::erfc(y) - (1 - std::abs(x)) : std::abs(x) - std::erf(y);
    const long double delta = residual * std::exp(y * y) * 0.886226925452758013649L;
    y += delta;
    if (delta <= y * 1e-12L) break;
  }
  return std::copysign(y, x);
}

/// Requires x > 0. Applies the recurrence until three terms of the asymptotic series suffice.
inline long double reference_digamma(long double x) {
  long double sum = 0;
  for (; x < 300; x += 1) sum += 1 / x;  // NOLINT(bugprone-float-loop-counter)
  return std::log(x) - 0.5L / x - (1 - 0.1L / (x * x)) / (12 * x * x) - sum;
}

}  // namespace rote::test

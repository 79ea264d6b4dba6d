// The error bounds that docs/tensors.md states.
#include <algorithm>
#include <limits>
#include <numbers>

#include "tests/support/reference_math.h"
#include "tests/support/support.h"

using namespace rote;
using namespace rote::test;

namespace {

// Returns the maximum error in ULPs of the exact result, or of `min_magnitude` if that is larger.
template <class T>
double compute_max_ulps(const Tensor& results, const std::function<long double(Index)>& exact,
                        T min_magnitude = 0) {
  double max_error = 0;
  for (Index i = 0; i < results.numel(); ++i) {
    const long double expected = exact(i);
    const T rounded = static_cast<T>(expected);
    const T actual = results.data_ptr<T>()[i];
    if (actual == rounded || (std::isnan(actual) && std::isnan(rounded))) continue;
    const T size = std::max(std::abs(rounded), min_magnitude);
    const auto error =
        static_cast<double>(std::abs(actual - expected) /
                            (std::nextafter(size, std::numeric_limits<T>::infinity()) - size));
    max_error = std::isnan(error) ? HUGE_VAL : std::max(max_error, error);
  }
  return max_error;
}

// Returns points of every magnitude, near 1, near the zeros of sine and cosine, and special values.
template <class T>
Tensor sample_points(Random& random) {
  constexpr Index kCount = 4000;
  const Tensor exponents =
      random.uniform({kCount}, sizeof(T) == 4 ? -104 : -745, sizeof(T) == 4 ? 89 : 710);
  const Tensor moderate = random.uniform({kCount}, -20, 20) * random.uniform({kCount});
  const Tensor near_one = 1 + random.uniform({kCount}).pow(9);
  const Tensor half_pi_multiples =
      random.integers({kCount}, -300, 300).to(kFloat64).pow(2) * (std::numbers::pi / 2);
  const Tensor specials =
      tensor({0.0, -0.0, 1.0, -1.0, HUGE_VAL, -HUGE_VAL, double{NAN}, 1e30, -1e30, 88.72, 709.78},
             kFloat64);
  return cat({exponents, exponents.exp(), -exponents.exp(), moderate, near_one, -near_one,
              half_pi_multiples, specials})
      .to(dtype_of<T>());
}

}  // namespace

#define CHECK_ULPS(name, bound, points, ...)                                                \
  do {                                                                                      \
    const Tensor& inputs = points;                                                          \
    const auto exact = [&](Index i) -> long double {                                        \
      const long double x = inputs.data_ptr<T>()[i];                                        \
      return __VA_ARGS__;                                                                   \
    };                                                                                      \
    CHECK_MESSAGE(compute_max_ulps<T>(rote::name(inputs), exact, min_magnitude) <= (bound), \
                  #name);                                                                   \
  } while (false)
#define CHECK_LIKE_CMATH(name, bound) CHECK_ULPS(name, bound, all, std::name(x))

TEST_CASE_TEMPLATE("elementary functions meet their error bounds over the full range", T, float,
                   double) {
  Random random(1);
  const Tensor all = sample_points<T>(random);
  const auto within = [&](double low, double high) {
    return all.masked_select((all >= low) & (all <= high));
  };
  T min_magnitude = 0;
  CHECK_LIKE_CMATH(sqrt, 0.5);
  CHECK_LIKE_CMATH(cbrt, 1.5);
  CHECK_LIKE_CMATH(exp, 1.5);
  CHECK_LIKE_CMATH(exp2, 1.5);
  CHECK_ULPS(rsqrt, 1.5, all, 1 / std::sqrt(x));
  CHECK_ULPS(rcbrt, 4, all, 1 / std::cbrt(x));
  CHECK_LIKE_CMATH(expm1, 4);
  CHECK_LIKE_CMATH(log, 4);
  CHECK_LIKE_CMATH(log1p, 4);
  CHECK_LIKE_CMATH(log2, 4);
  CHECK_LIKE_CMATH(log10, 4);
  CHECK_LIKE_CMATH(sin, 4);
  CHECK_LIKE_CMATH(cos, 4);
  CHECK_LIKE_CMATH(tan, 4);
  CHECK_LIKE_CMATH(asin, 4);
  CHECK_LIKE_CMATH(acos, 4);
  CHECK_LIKE_CMATH(atan, 4);
  CHECK_LIKE_CMATH(sinh, 4);
  CHECK_LIKE_CMATH(cosh, 4);
  CHECK_LIKE_CMATH(tanh, 4);
  CHECK_LIKE_CMATH(asinh, 4);
  CHECK_LIKE_CMATH(acosh, 4);
  CHECK_LIKE_CMATH(atanh, 4);
  CHECK_LIKE_CMATH(erf, 4);
  CHECK_ULPS(sigmoid, 4, within(-80, HUGE_VAL), 1 / (1 + std::exp(-x)));
  CHECK_LIKE_CMATH(erfc, 10);
  CHECK_ULPS(erfinv, 10, all, reference_erfinv(x));
  CHECK_ULPS(gamma, 10, all, std::tgamma(x));
  CHECK_ULPS(gelu, 10, within(-2, 1e30),
             x / 2 * std::erfc(-x / std::numbers::sqrt2_v<long double>));
  // These functions have zeros where their terms cancel, so the bound is absolute below 1.
  min_magnitude = 1;
  CHECK_LIKE_CMATH(lgamma, 10);
  CHECK_ULPS(digamma, 10, within(1e-30, 1e30), reference_digamma(x));
}

TEST_CASE_TEMPLATE("binary functions meet their error bounds", T, float, double) {
  Random random(2);
  const Tensor a = sample_points<T>(random);
  const Tensor b = a.index_select(0, tensor(random.permutation(a.numel())));
  const auto error = [&](const Tensor& results, long double (*exact)(long double, long double)) {
    return compute_max_ulps<T>(
        results, [&](Index i) { return exact(a.data_ptr<T>()[i], b.data_ptr<T>()[i]); });
  };
  CHECK(error(a.fmod(b), fmodl) == 0);
  CHECK(error(a.hypot(b), hypotl) <= 1.5);
  CHECK(error(a.pow(b), powl) <= 1.5);
  CHECK(error(a.atan2(b), atan2l) <= 4);
}

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "op_info.h"
#include "tests/support/reference_math.h"

namespace rote::test {
namespace {

struct InputDomain {
  double low;
  double high;
  bool takes_integers = false;
  bool is_integer_valued = false;  ///< Produces ties and zeros.
  bool has_specials = false;
  bool only_integers = false;
};

constexpr InputDomain kAny = {-3, 3, true};
constexpr InputDomain kReal = {-3, 3};
constexpr InputDomain kWide = {-8, 8};
constexpr InputDomain kPositive = {0.2, 3};
constexpr InputDomain kAboveOne = {1.1, 4};
constexpr InputDomain kDivisors = {1, 4, true};
constexpr InputDomain kPowers = {0.2, 3, true};
constexpr InputDomain kWithinOne = {-0.95, 0.95};
constexpr InputDomain kProbability = {0.05, 0.95};
constexpr InputDomain kCompared = {-1, 1, true, true};
constexpr InputDomain kSpecial = {-2, 2, false, true, true};
constexpr InputDomain kBits = {-40, 40, false, true, false, true};
constexpr InputDomain kShifts = {0, 12, false, true, false, true};

Shape sample_shape(Random& random, Index scale) {
  return scale == 1 ? random.shape(3, 4)
                    : Shape{random.between(1, 3), random.between(60, 140), random.between(60, 140)};
}

// Randomly sets axes to size 1 and drops leading axes.
Shape make_broadcastable(Random& random, Shape shape) {
  if (random.random_bool()) return shape;
  for (Index& extent : shape) extent = random.between(0, 2) == 0 ? 1 : extent;
  shape.erase(shape.begin(), shape.begin() + random.between(0, std::ssize(shape)) / 2);
  return shape;
}

Tensor sample_operand(Random& random, const Shape& shape, const InputDomain& inputs) {
  if (!inputs.is_integer_valued) return random.uniform(shape, inputs.low, inputs.high);
  const Tensor integers =
      random.integers(shape, static_cast<Index>(inputs.low), static_cast<Index>(inputs.high));
  if (inputs.only_integers) return integers.to(random.random_bool() ? kInt32 : kInt64);
  return tabulate(shape, [&](const Shape& index) {
    const double value = at(integers, index);
    return inputs.has_specials && random.random_bool() ? value * HUGE_VAL : value;
  });
}

OpInfo make_elementwise_op_info(std::string op, std::size_t arity, InputDomain inputs,
                                const std::function<double(const Values&)>& formula,
                                std::size_t parameters = 0) {
  const bool selects = op == "where";
  const auto sample_inputs = [=](Random& random, Index scale) {
    const Shape shape = sample_shape(random, scale);
    Tensors operands(arity);
    for (Tensor& operand : operands)
      operand = sample_operand(
          random,
          &operand == &operands[shape.size() % arity] ? shape : make_broadcastable(random, shape),
          inputs);
    if (selects) operands[0] = random.integers(operands[0].sizes().vec(), 0, 1).to(kBool);
    return Sample{operands, [=](const Tensors& x) {
                    Values values(arity);
                    return tabulate(shape, [&](const Shape& index) {
                      for (std::size_t i = 0; i < arity; ++i) values[i] = at(x[i], index);
                      return formula(values);
                    });
                  }};
  };
  constexpr std::string_view kExamples[] = {"copy",  "exp",     "add",       "lt",
                                            "where", "addcmul", "leaky_relu"};
  const bool shares_kernel_template = std::ranges::count(kExamples, op) == 0;
  return {std::move(op), sample_inputs, inputs.is_integer_valued ? 0 : arity - parameters,
          inputs.takes_integers, shares_kernel_template};
}

// The reference is an expression in x, or in a, b, c and d.
#define UNARY(op, inputs, ...)                                             \
  make_elementwise_op_info(#op, 1, inputs, [](const Values& v) -> double { \
    const double x = v[0];                                                 \
    return __VA_ARGS__;                                                    \
  })
#define NARY(op, arity, parameters, inputs, ...)                              \
  make_elementwise_op_info(                                                   \
      #op, arity, inputs,                                                     \
      [](Values v) -> double {                                                \
        v.resize(4);                                                          \
        [[maybe_unused]] const double a = v[0], b = v[1], c = v[2], d = v[3]; \
        return __VA_ARGS__;                                                   \
      },                                                                      \
      parameters)
#define BINARY(op, inputs, ...) NARY(op, 2, 0, inputs, __VA_ARGS__)
#define LIKE_CMATH(op, inputs) UNARY(op, inputs, std::op(x))

Index to_integer(double x) { return static_cast<Index>(x); }
double sign(double x) { return x > 0 ? 1 : x < 0 ? -1 : 0; }
double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double elu(double x, double alpha) { return x > 0 ? x : alpha * std::expm1(x); }
double gelu_tanh(double x) {
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

Sample sample_terms(Random& random, Index scale) {
  const Shape shape = sample_shape(random, scale);
  Tensors terms(random.between(1, 13));
  for (Tensor& term : terms) term = random.uniform(shape, -3, 3);
  const auto reference = [=](const Tensors& x) {
    return tabulate(shape, [&](const Shape& index) {
      return std::accumulate(x.begin(), x.end(), 0.0,
                             [&](double sum, const Tensor& term) { return sum + at(term, index); });
    });
  };
  return {terms, reference, {{"count", std::to_string(terms.size())}}};
}

}  // namespace

// clang-format off
std::vector<OpInfo> get_elementwise_op_infos() {
  using std::numbers::pi;
  return {
      UNARY(copy, kAny, x), UNARY(positive, kAny, x), UNARY(neg, kAny, -x), LIKE_CMATH(abs, kAny), UNARY(sign, kAny, sign(x)),
      UNARY(square, kAny, x * x), UNARY(reciprocal, kPositive, 1 / x), UNARY(deg2rad, kReal, x * pi / 180), UNARY(rad2deg, kReal, x * 180 / pi),
      LIKE_CMATH(floor, kAny), LIKE_CMATH(ceil, kAny), LIKE_CMATH(trunc, kAny), UNARY(round, kAny, std::nearbyint(x)),
      UNARY(round_away, kAny, std::round(x)), UNARY(frac, kReal, std::fmod(x, 1)),
      BINARY(add, kAny, a + b), BINARY(sub, kAny, a - b), BINARY(mul, kAny, a * b), BINARY(div, kPositive, a / b),
      BINARY(floor_divide, kDivisors, std::floor(a / b)), BINARY(trunc_divide, kDivisors, std::trunc(a / b)),
      BINARY(remainder, kDivisors, a - b * std::floor(a / b)), BINARY(fmod, kDivisors, std::fmod(a, b)),
      BINARY(copysign, kReal, std::copysign(a, b)), BINARY(maximum, kAny, std::max(a, b)), BINARY(minimum, kAny, std::min(a, b)),
      BINARY(fmax, kAny, std::fmax(a, b)), BINARY(fmin, kAny, std::fmin(a, b)), BINARY(clamp_min, kAny, std::max(a, b)),
      BINARY(clamp_max, kAny, std::min(a, b)), BINARY(sign_of_difference, kCompared, sign(a - b)),
      NARY(add_scaled, 3, 0, kAny, a + b * c), NARY(clamp, 3, 0, kAny, std::min(std::max(a, b), c)), NARY(lerp, 3, 0, kReal, std::lerp(a, b, c)),
      NARY(addcmul, 4, 0, kAny, a + d * b * c), NARY(addcdiv, 4, 0, kAboveOne, a + d * b / c), NARY(where, 3, 0, kAny, a != 0 ? b : c),
      NARY(nan_to_num, 4, 3, kSpecial, std::isnan(a) ? b : std::isfinite(a) ? a : a > 0 ? c : d),
      {"add_n", sample_terms, 13, true},

      LIKE_CMATH(isnan, kSpecial), LIKE_CMATH(isinf, kSpecial), LIKE_CMATH(isfinite, kSpecial), UNARY(isposinf, kSpecial, x == HUGE_VAL),
      UNARY(isneginf, kSpecial, x == -HUGE_VAL), LIKE_CMATH(signbit, kCompared), UNARY(logical_not, kCompared, x == 0),
      BINARY(eq, kCompared, a == b), BINARY(ne, kSpecial, a != b), BINARY(lt, kCompared, a < b), BINARY(le, kSpecial, a <= b),
      BINARY(gt, kSpecial, a > b), BINARY(ge, kCompared, a >= b), BINARY(logical_and, kCompared, a != 0 && b != 0),
      BINARY(logical_or, kCompared, a != 0 || b != 0), BINARY(logical_xor, kCompared, (a != 0) != (b != 0)),
      UNARY(bitwise_not, kBits, ~to_integer(x)), BINARY(bitwise_and, kBits, to_integer(a) & to_integer(b)), BINARY(bitwise_or, kBits, to_integer(a) | to_integer(b)),
      BINARY(bitwise_xor, kBits, to_integer(a) ^ to_integer(b)), BINARY(gcd, kBits, std::gcd(to_integer(a), to_integer(b))), BINARY(lcm, kBits, std::lcm(to_integer(a), to_integer(b))),
      BINARY(bitwise_left_shift, kShifts, to_integer(a) << to_integer(b)), BINARY(bitwise_right_shift, kShifts, to_integer(a) >> to_integer(b)),

      LIKE_CMATH(sqrt, kPositive), UNARY(rsqrt, kPositive, 1 / std::sqrt(x)), LIKE_CMATH(cbrt, kPositive), UNARY(rcbrt, kPositive, 1 / std::cbrt(x)),
      LIKE_CMATH(exp, kReal), LIKE_CMATH(exp2, kReal), LIKE_CMATH(expm1, kReal), LIKE_CMATH(log, kPositive), LIKE_CMATH(log1p, kPositive),
      LIKE_CMATH(log2, kPositive), LIKE_CMATH(log10, kPositive), LIKE_CMATH(erf, kReal), LIKE_CMATH(erfc, kReal),
      UNARY(erfinv, kWithinOne, reference_erfinv(x)), UNARY(gamma, kPositive, std::tgamma(x)), LIKE_CMATH(lgamma, kPositive),
      UNARY(digamma, kPositive, reference_digamma(x)), LIKE_CMATH(sin, kWide), LIKE_CMATH(cos, kWide), LIKE_CMATH(tan, kWithinOne),
      LIKE_CMATH(sinh, kReal), LIKE_CMATH(cosh, kReal), LIKE_CMATH(tanh, kReal), LIKE_CMATH(asin, kWithinOne), LIKE_CMATH(acos, kWithinOne),
      LIKE_CMATH(atan, kReal), LIKE_CMATH(asinh, kReal), LIKE_CMATH(acosh, kAboveOne), LIKE_CMATH(atanh, kWithinOne),
      BINARY(pow, kPowers, std::pow(a, b)), BINARY(hypot, kReal, std::hypot(a, b)), BINARY(atan2, kReal, std::atan2(a, b)),
      BINARY(ldexp, kReal, a * std::exp2(b)), BINARY(logaddexp, kReal, std::log(std::exp(a) + std::exp(b))), BINARY(xlogy, kPositive, a * std::log(b)),

      UNARY(relu, kAny, std::max(x, 0.0)), UNARY(relu6, kWide, std::clamp(x, 0.0, 6.0)), UNARY(sigmoid, kReal, sigmoid(x)),
      UNARY(selu, kReal, 1.0507009873554805 * elu(x, 1.6732632423543772)), UNARY(log_sigmoid, kWide, std::log(sigmoid(x))),
      UNARY(silu, kWide, x * sigmoid(x)), UNARY(mish, kWide, x * std::tanh(std::log1p(std::exp(x)))), UNARY(softsign, kReal, x / (1 + std::abs(x))),
      UNARY(hardswish, kWide, x * std::clamp(x / 6 + 0.5, 0.0, 1.0)), UNARY(hardsigmoid, kWide, std::clamp(x / 6 + 0.5, 0.0, 1.0)),
      UNARY(gelu, kReal, x / 2 * (1 + std::erf(x / std::numbers::sqrt2))), UNARY(gelu_tanh, kReal, gelu_tanh(x)), BINARY(sigmoid_gate, kReal, a * sigmoid(b)),
      NARY(masked_scale, 3, 2, kReal, a * b * c), NARY(leaky_relu, 2, 1, kReal, a > 0 ? a : a * b), BINARY(prelu, kReal, a > 0 ? a : a * b), NARY(elu, 2, 1, kReal, elu(a, b)),
      NARY(softplus, 3, 2, kPositive, a * b > c ? a : std::log1p(std::exp(a * b)) / b), NARY(hardtanh, 3, 2, kReal, std::min(std::max(a, b), c)),
      NARY(smooth_l1, 2, 1, kPositive, a < b ? a * a / (2 * b) : a - b / 2), BINARY(log_loss, kProbability, -b * std::log(a) - (1 - b) * std::log1p(-a)),
      NARY(logistic_loss, 3, 0, kReal, -b * c * std::log(sigmoid(a)) - (1 - b) * std::log(sigmoid(-a))),
  };
}
// clang-format on

}  // namespace rote::test

// Part of ops/elementwise/formulas.h.

// clang-format off
inline constexpr double kErfSlope = 1.1283791670955126;  // At zero: 2 / sqrt(pi).
inline constexpr double kLn10 = 2.302585092994046;
// Up to here x * x is finite in float32, and beyond it x * x + 1 equals x * x in float64.
inline constexpr double kMaxSquarable = 1e18;

struct sqrt_formula : Unary<Domain::Floating, Reads::Output> {
  static constexpr const char* kDoc = "Computes the square root.";
  template <class V> static V value(V x) { return sqrt(x); }
  template <class V> static V derivative(V g, V y) { return g / (y + y); }
};

struct rsqrt_formula : Unary<Domain::Floating, Reads::Output> {
  static constexpr const char* kDoc = "Computes 1 / sqrt(x).";
  template <class V> static V value(V x) { return 1 / sqrt(x); }
  template <class V> static V derivative(V g, V y) { return -0.5 * g * y * y * y; }
};

struct cbrt_formula : Unary<Domain::Floating, Reads::Output> {
  static constexpr const char* kDoc = "Computes the cube root.";
  template <class V> static V value(V x) { return cbrt(x); }
  template <class V> static V derivative(V g, V y) { return g / (3 * y * y); }
};

struct rcbrt_formula : Unary<Domain::Floating, Reads::Output> {
  static constexpr const char* kDoc = "Computes 1 / cbrt(x).";
  template <class V> static V value(V x) { return 1 / cbrt(x); }
  template <class V> static V derivative(V g, V y) { return g * (y * y) * (y * y) / -3; }
};

struct exp_formula : Unary<Domain::Floating, Reads::Output> {
  static constexpr const char* kDoc = "Computes e to the power x.";
  template <class V> static V value(V x) { return exp(x); }
  template <class V> static V derivative(V g, V y) { return g * y; }
};

struct exp2_formula : Unary<Domain::Floating, Reads::Output> {
  static constexpr const char* kDoc = "Computes 2 to the power x.";
  template <class V> static V value(V x) { return exp2(x); }
  template <class V> static V derivative(V g, V y) { return g * y * kLn2; }
};

struct expm1_formula : Unary<Domain::Floating, Reads::Output> {
  static constexpr const char* kDoc = "Computes exp(x) - 1, precisely near zero.";
  template <class V> static V value(V x) { return expm1(x); }
  template <class V> static V derivative(V g, V y) { return g * (y + 1); }
};

struct log_formula : Unary<Domain::Floating, Reads::Input> {
  static constexpr const char* kDoc = "Computes the natural logarithm.";
  template <class V> static V value(V x) { return log(x); }
  template <class V> static V derivative(V g, V x) { return g / x; }
};

struct log1p_formula : Unary<Domain::Floating, Reads::Input> {
  static constexpr const char* kDoc = "Computes log(1 + x), precisely near zero.";
  template <class V> static V value(V x) { return log1p(x); }
  template <class V> static V derivative(V g, V x) { return g / (x + 1); }
};

struct log2_formula : Unary<Domain::Floating, Reads::Input> {
  static constexpr const char* kDoc = "Computes the logarithm to base 2.";
  template <class V> static V value(V x) { return log2(x); }
  template <class V> static V derivative(V g, V x) { return g / (x * kLn2); }
};

struct log10_formula : Unary<Domain::Floating, Reads::Input> {
  static constexpr const char* kDoc = "Computes the logarithm to base 10.";
  template <class V> static V value(V x) { return log10(x); }
  template <class V> static V derivative(V g, V x) { return g / (x * kLn10); }
};

struct erf_formula : Unary<Domain::Floating, Reads::Input> {
  static constexpr const char* kDoc = "Computes the error function.";
  template <class V> static V value(V x) { return erf(x); }
  template <class V> static V derivative(V g, V x) { return g * kErfSlope * exp(-x * x); }
};

struct erfc_formula : Unary<Domain::Floating, Reads::Input> {
  static constexpr const char* kDoc = "Computes 1 - erf(x), precisely in the tail.";
  template <class V> static V value(V x) { return erfc(x); }
  template <class V> static V derivative(V g, V x) { return -erf_formula::derivative(g, x); }
};

struct erfinv_formula : Unary<Domain::Floating, Reads::Output> {
  static constexpr const char* kDoc = "Computes the inverse of erf.";
  // Winitzki's approximation (accurate to 0.2%), refined with Halley's method.
  template <class V> static V value(V x) {
    constexpr double kShape = 0.147;
    const V size = abs(x);
    const V w = -log1p(-size * size) / kShape;
    const V t = 2 / (kPi * kShape) - w * (kShape / 2);
    V y = sqrt(w / (sqrt(fma(t, t, w)) + t));
    for (int step = 0; step < V::kBits / 16 - 1; ++step) {
      const V residual = select(size > 0.5, any_of(size > 0.5) ? (1 - size) - erfc(y) : y, erf(y) - size);
      const V newton = residual * exp(y * y) / kErfSlope;
      y = y - newton / fma(y, newton, V(1));
    }
    return copysign(select(size == 1, 1 / (1 - size), y), x);
  }
  template <class V> static V derivative(V g, V y) { return g * exp(y * y) / kErfSlope; }
};

// trigamma and digamma use the reflection formula for x < 0.5, apply the recurrence kSteps times, and then
// evaluate the asymptotic series.
inline constexpr int kSteps = 8;
template <class V> V reflected(V x) { return select(x < 0.5, 1 - x, x); }
template <class V> V angle_of_reflection(V x) { return kPi * select(x < 0.5, x - rint(x), V(0.5)); }

template <class V> V trigamma(V x) {
  V z = reflected(x);
  V sum = 0;
  for (int step = 0; step < kSteps; ++step, z = z + 1) sum = sum + 1 / (z * z);
  const V r = 1 / (z * z);
  const V series = 1.0 / 6 + r * (-1.0 / 30 + r * (1.0 / 42 + r * (-1.0 / 30 + r * (5.0 / 66 + r * (-691.0 / 2730 + r * (7.0 / 6))))));
  sum = sum + 0.5 * r + (1 + r * series) / z;
  const V sine = sin(angle_of_reflection(x));
  return select(x < 0.5, kPi * kPi / (sine * sine) - sum, sum);
}

struct digamma_formula : Unary<Domain::Floating, Reads::Input> {
  static constexpr const char* kDoc = "Computes the derivative of lgamma.";
  template <class V> static V value(V x) {
    V z = reflected(x);
    V sum = 0;
    for (int step = 0; step < kSteps; ++step, z = z + 1) sum = sum + 1 / z;
    const V r = 1 / (z * z);
    const V series = 1.0 / 12 + r * (-1.0 / 120 + r * (1.0 / 252 + r * (-1.0 / 240 + r * (1.0 / 132 + r * (-691.0 / 32760 + r * (1.0 / 12))))));
    V value = log(z) - 0.5 / z - r * series - sum;
    if (!any_of(x < 0.5)) return value;
    const V pole = select(x == 0, -1 / x, V(0) * (1 / V(0)));
    return select(x < 0.5, select(x == rint(x), pole, value - kPi / tan(angle_of_reflection(x))), value);
  }
  template <class V> static V derivative(V g, V x) { return g * trigamma(x); }
};

struct gamma_formula : Unary<Domain::Floating, Reads::Input> {
  static constexpr const char* kDoc = "Computes the gamma function.";
  template <class V> static V value(V x) { return tgamma(x); }
  template <class V> static V derivative(V g, V x) { return g * tgamma(x) * digamma_formula::value(x); }
};

struct lgamma_formula : Unary<Domain::Floating, Reads::Input> {
  static constexpr const char* kDoc = "Computes log |gamma(x)|.";
  template <class V> static V value(V x) { return lgamma(x); }
  template <class V> static V derivative(V g, V x) { return g * digamma_formula::value(x); }
};

struct sin_formula : Unary<Domain::Floating, Reads::Input> {
  static constexpr const char* kDoc = "Computes the sine.";
  template <class V> static V value(V x) { return sin(x); }
  template <class V> static V derivative(V g, V x) { return g * cos(x); }
};

struct cos_formula : Unary<Domain::Floating, Reads::Input> {
  static constexpr const char* kDoc = "Computes the cosine.";
  template <class V> static V value(V x) { return cos(x); }
  template <class V> static V derivative(V g, V x) { return -g * sin(x); }
};

struct tan_formula : Unary<Domain::Floating, Reads::Output> {
  static constexpr const char* kDoc = "Computes the tangent.";
  template <class V> static V value(V x) { return tan(x); }
  template <class V> static V derivative(V g, V y) { return g * fma(y, y, V(1)); }
};

struct sinh_formula : Unary<Domain::Floating, Reads::Input> {
  static constexpr const char* kDoc = "Computes the hyperbolic sine.";
  template <class V> static V value(V x) { return sinh(x); }
  template <class V> static V derivative(V g, V x) { return g * cosh(x); }
};

struct cosh_formula : Unary<Domain::Floating, Reads::Input> {
  static constexpr const char* kDoc = "Computes the hyperbolic cosine.";
  template <class V> static V value(V x) { return cosh(x); }
  template <class V> static V derivative(V g, V x) { return g * sinh(x); }
};

struct tanh_formula : Unary<Domain::Floating, Reads::Output> {
  static constexpr const char* kDoc = "Computes the hyperbolic tangent.";
  template <class V> static V value(V x) { return tanh(x); }
  template <class V> static V derivative(V g, V y) { return g * fma(-y, y, V(1)); }
};

struct asin_formula : Unary<Domain::Floating, Reads::Input> {
  static constexpr const char* kDoc = "Computes the inverse sine.";
  template <class V> static V value(V x) { return asin(x); }
  template <class V> static V derivative(V g, V x) { return g / sqrt(fma(-x, x, V(1))); }
};

struct acos_formula : Unary<Domain::Floating, Reads::Input> {
  static constexpr const char* kDoc = "Computes the inverse cosine.";
  template <class V> static V value(V x) { return acos(x); }
  template <class V> static V derivative(V g, V x) { return -asin_formula::derivative(g, x); }
};

struct atan_formula : Unary<Domain::Floating, Reads::Input> {
  static constexpr const char* kDoc = "Computes the inverse tangent.";
  template <class V> static V value(V x) { return atan(x); }
  template <class V> static V derivative(V g, V x) { return g / fma(x, x, V(1)); }
};

struct asinh_formula : Unary<Domain::Floating, Reads::Input> {
  static constexpr const char* kDoc = "Computes the inverse hyperbolic sine.";
  template <class V> static V value(V x) { return asinh(x); }
  template <class V> static V derivative(V g, V x) { return g / select(abs(x) > kMaxSquarable, abs(x), sqrt(fma(x, x, V(1)))); }
};

struct acosh_formula : Unary<Domain::Floating, Reads::Input> {
  static constexpr const char* kDoc = "Computes the inverse hyperbolic cosine.";
  template <class V> static V value(V x) { return acosh(x); }
  template <class V> static V derivative(V g, V x) { return g / select(abs(x) > kMaxSquarable, abs(x), sqrt(fma(x, x, V(-1)))); }
};

struct atanh_formula : Unary<Domain::Floating, Reads::Input> {
  static constexpr const char* kDoc = "Computes the inverse hyperbolic tangent.";
  template <class V> static V value(V x) { return atanh(x); }
  template <class V> static V derivative(V g, V x) { return g / fma(-x, x, V(1)); }
};

// Transforms two uniform samples on [0, 1) into two normal samples.
template <class V> void box_muller(V& a, V& b, V mean, V deviation) {
  const V radius = deviation * sqrt(-2 * log(1 - a));
  const V angle = 2 * kPi * b;
  a = mean + radius * cos(angle);
  b = mean + radius * sin(angle);
}

struct pow_formula : WithPartials<2, Domain::Numeric> {
  static constexpr const char* kDoc = "Computes a to the power b.";
  template <class V> static V value(V a, V b) {
    if constexpr (V::kIsReal) {
      return pow(a, b);
    } else {
      V result = select(b < 0, select(abs(a) == 1, select((b & 1) == 1, a, V(1)), V(0)), V(1));
      for (b = select(b < 0, V(0), b); any_of(b > 0); b = b >> 1, a = a * a) result = select((b & 1) == 1, result * a, result);
      return result;
    }
  }
  // Where the result is constant, the operands are replaced to avoid computing 0 * infinity.
  template <class V> static V partial(int i, V g, V a, V b) {
    if (i == 0) return g * (b * pow(a, select(b == 0, V(1), b - 1)));
    const V base = select((a == 0) & (0 <= b), V(1), a);
    return g * pow(base, b) * log(base);
  }
};

struct hypot_formula : WithPartials<2, Domain::Floating> {
  static constexpr const char* kDoc = "Computes sqrt(a * a + b * b) without overflow.";
  template <class V> static V value(V a, V b) { return hypot(a, b); }
  template <class V> static V partial(int i, V g, V a, V b) { return g * ((i == 0 ? a : b) / hypot(a, b)); }
};

struct atan2_formula : WithPartials<2, Domain::Floating> {
  static constexpr const char* kDoc = "The angle of the point (b, a).";
  template <class V> static V value(V a, V b) { return atan2(a, b); }
  template <class V> static V partial(int i, V g, V a, V b) {
    const V radius = hypot(a, select((a == 0) & (b == 0), V(1), b));
    return g * ((i == 0 ? b : -a) / radius / radius);
  }
};

struct ldexp_formula : WithPartials<2, Domain::Floating> {
  static constexpr const char* kDoc = "Computes a times 2 to the power b.";
  // Splits the scale into two factors, so that neither overflows before the result does.
  template <class V> static V value(V a, V b) {
    const V half = select(is_infinite(b), V(0), trunc(b * 0.5));
    return a * exp2(half) * exp2(b - half);
  }
  template <class V> static V partial(int i, V g, V a, V b) { return i == 0 ? value(g, b) : g * value(a, b) * kLn2; }
};

struct logaddexp_formula : WithPartials<2, Domain::Floating> {
  static constexpr const char* kDoc = "Computes log(exp(a) + exp(b)) without overflow.";
  template <class V> static V value(V a, V b) { return maximum_formula::value(a, b) + log1p(exp(-abs(select(a == b, V(0), a - b)))); }
  template <class V> static V partial(int i, V g, V a, V b) { return g / (1 + exp(i == 0 ? b - a : a - b)); }
};

struct xlogy_formula : WithPartials<2, Domain::Floating> {
  static constexpr const char* kDoc = "Computes a * log(b), or 0 if a is 0.";
  template <class V> static V value(V a, V b) { return select((a == 0) & !is_nan(b), V(0), a * log(b)); }
  template <class V> static V partial(int i, V g, V a, V b) {
    const V safe = select((a == 0) & (b <= 0), V(1), b);
    return i == 0 ? g * log(safe) : g * a / safe;
  }
};
// clang-format on

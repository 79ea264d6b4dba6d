// Part of ops/elementwise/formulas.h: activations, and the element-wise parts of losses.

// clang-format off
// ops/elementwise/traced.h overloads this with a version whose gradient does not overflow.
template <class V> V sigmoid(V x) { return 1 / (1 + exp(-x)); }

struct sigmoid_formula : Unary<Domain::Floating, Reads::Output> {
  static constexpr const char* kDoc = "Computes 1 / (1 + exp(-x)).";
  template <class V> static V value(V x) { return sigmoid(x); }
  template <class V> static V derivative(V g, V y) { return g * (1 - y) * y; }
};

struct relu_formula : Unary<Domain::Numeric, Reads::Output> {
  static constexpr const char* kDoc = "Computes max(x, 0), keeping NaN.";
  template <class V> static V value(V x) { return select(x < 0, V(0), x); }
  template <class V> static V derivative(V g, V y) { return select(y <= 0, V(0), g); }
};

struct hardtanh_formula : Unary<Domain::Numeric, Reads::Input, 2> {
  static constexpr const char* kDoc = "Clamps x to [b, c].";
  template <class V> static V value(V x, V b, V c) { return clamp_formula::value(x, b, c); }
  template <class V> static V derivative(V g, V x, V b, V c) { return select((x <= b) | (c <= x), V(0), g); }
};

struct relu6_formula : Unary<Domain::Numeric, Reads::Output> {
  static constexpr const char* kDoc = "Clamps x to [0, 6].";
  template <class V> static V value(V x) { return clamp_formula::value(x, V(0), V(6)); }
  template <class V> static V derivative(V g, V y) { return hardtanh_formula::derivative(g, y, V(0), V(6)); }
};

struct leaky_relu_formula : Unary<Domain::Floating, Reads::Input, 1> {
  static constexpr const char* kDoc = "Multiplies x by b where it is negative.";
  template <class V> static V value(V x, V b) { return select(x > 0, x, x * b); }
  template <class V> static V derivative(V g, V x, V b) { return select(x > 0, g, g * b); }
};

struct prelu_formula : WithPartials<2, Domain::Floating> {
  static constexpr const char* kDoc = "Like leaky_relu, with a gradient for b too.";
  template <class V> static V value(V a, V b) { return leaky_relu_formula::value(a, b); }
  template <class V> static V partial(int i, V g, V a, V b) { return i == 0 ? leaky_relu_formula::derivative(g, a, b) : select(a > 0, V(0), g * a); }
};

struct elu_formula : Unary<Domain::Floating, Reads::Input, 1> {
  static constexpr const char* kDoc = "Computes b * (exp(x) - 1) where x is negative.";
  template <class V> static V value(V x, V b) { return select(x > 0, x, b * expm1(x)); }
  template <class V> static V derivative(V g, V x, V b) { return select(x > 0, g, g * b * exp(select(x > 0, V(0), x))); }
};

struct selu_formula : Unary<Domain::Floating, Reads::Input> {
  static constexpr const char* kDoc = "Computes elu with the constants that keep the variance at 1.";
  static constexpr double kAlpha = 1.6732632423543772;
  static constexpr double kScale = 1.0507009873554805;
  template <class V> static V value(V x) { return kScale * elu_formula::value(x, V(kAlpha)); }
  template <class V> static V derivative(V g, V x) { return kScale * elu_formula::derivative(g, x, V(kAlpha)); }
};

struct gelu_formula : Unary<Domain::Floating, Reads::Input> {
  static constexpr const char* kDoc = "Computes x times the standard normal distribution function at x.";
  static constexpr double kDensityAtZero = 0.3989422804014327;
  template <class V> static V value(V x) { return x * normal_cdf(x); }
  template <class V> static V derivative(V g, V x) { return g * fma(x * kDensityAtZero, exp(-0.5 * (x * x)), normal_cdf(x)); }
};

struct gelu_tanh_formula : Unary<Domain::Floating, Reads::Input> {
  static constexpr const char* kDoc = "Computes the tanh approximation of gelu.";
  static constexpr double kScale = 1.5957691216057308;  // 2 sqrt(2 / pi), as (1 + tanh(z)) / 2 is sigmoid(2 z).
  static constexpr double kCubic = 0.044715;
  template <class V> static V gate(V x) { return sigmoid(kScale * x * fma(kCubic * x, x, V(1))); }
  template <class V> static V value(V x) { return x * gate(x); }
  template <class V> static V derivative(V g, V x) {
    const V s = gate(x);
    // The factor that vanishes in the tails is applied before x * x can overflow.
    const V slope = kScale * (x * (s * (1 - s)));
    return g * (fma(3 * kCubic * slope * x, x, slope) + s);
  }
};

struct log_sigmoid_formula : Unary<Domain::Floating, Reads::Input> {
  static constexpr const char* kDoc = "Computes the logarithm of sigmoid.";
  template <class V> static V value(V x) { return minimum_formula::value(x, V(0)) - log1p(exp(-abs(x))); }
  template <class V> static V derivative(V g, V x) { return g * sigmoid(-x); }
};

struct softplus_formula : Unary<Domain::Floating, Reads::Input, 2> {
  static constexpr const char* kDoc = "Computes log(1 + exp(b * x)) / b, or x where b * x is above c.";
  template <class V> static V value(V x, V b, V c) { return select(x * b > c, x, -log_sigmoid_formula::value(-x * b) / b); }
  template <class V> static V derivative(V g, V x, V b, V c) { return select(x * b > c, g, g * sigmoid(x * b)); }
};

struct silu_formula : Unary<Domain::Floating, Reads::Input> {
  static constexpr const char* kDoc = "Computes x * sigmoid(x).";
  template <class V> static V value(V x) { return x / (1 + exp(-x)); }
  template <class V> static V derivative(V g, V x) {
    const V s = sigmoid(x);
    return g * s * fma(x, 1 - s, V(1));
  }
};

struct sigmoid_gate_formula : WithPartials<2, Domain::Floating> {
  static constexpr const char* kDoc = "Computes a * sigmoid(b).";
  template <class V> static V value(V a, V b) { return a * sigmoid(b); }
  template <class V> static V partial(int i, V g, V a, V b) { return i == 0 ? value(g, b) : a * sigmoid_formula::derivative(g, sigmoid(b)); }
};

struct mish_formula : Unary<Domain::Floating, Reads::Input> {
  static constexpr const char* kDoc = "Computes x * tanh(softplus(x)).";
  // tanh(softplus(x)) is n / (n + 2), where n = exp(x) * (exp(x) + 2).
  template <class V> static V gate(V x) {
    const V e = exp(select(x > 20, V(20), x));
    const V n = e * (e + 2);
    return n / (n + 2);
  }
  template <class V> static V value(V x) { return x * gate(x); }
  template <class V> static V derivative(V g, V x) {
    const V t = gate(x);
    return g * fma(x * sigmoid(x), fma(-t, t, V(1)), t);
  }
};

struct softsign_formula : Unary<Domain::Floating, Reads::Input> {
  static constexpr const char* kDoc = "Computes x / (1 + |x|).";
  template <class V> static V value(V x) { return x / (1 + abs(x)); }
  template <class V> static V derivative(V g, V x) { return g / ((1 + abs(x)) * (1 + abs(x))); }
};

struct hardsigmoid_formula : Unary<Domain::Floating, Reads::Input> {
  static constexpr const char* kDoc = "Computes relu6(x + 3) / 6.";
  template <class V> static V value(V x) { return relu6_formula::value(x + 3) / 6; }
  template <class V> static V derivative(V g, V x) { return select((x > -3) & (x < 3), g / 6, V(0)); }
};

struct hardswish_formula : Unary<Domain::Floating, Reads::Input> {
  static constexpr const char* kDoc = "Computes x * hardsigmoid(x).";
  template <class V> static V value(V x) { return x * relu6_formula::value(x + 3) / 6; }
  template <class V> static V derivative(V g, V x) { return select(x <= -3, V(0), select(x < 3, g * (x / 3 + 0.5), g)); }
};

struct smooth_l1_formula : Unary<Domain::Floating, Reads::Input, 1> {
  static constexpr const char* kDoc = "Computes x * x / (2 b) within b of zero, and |x| - b / 2 beyond.";
  template <class V> static V value(V x, V b) { return select(abs(x) < b, 0.5 * x * (x / b), abs(x) - 0.5 * b); }
  template <class V> static V derivative(V g, V x, V b) { return g * select(abs(x) < b, x / select(b > 0, b, V(1)), sign_formula::value(x)); }
};

struct masked_scale_formula : Formula<3, Domain::Floating> {
  static constexpr const char* kDoc = "Computes a * (b * c), as dropout does with its mask b.";
  template <class V> static V value(V a, V b, V c) { return a * (b * c); }
};

struct log_loss_formula : WithPartials<2, Domain::Floating> {
  static constexpr const char* kDoc = "The binary cross-entropy of the probability a against the target b.";
  template <class V> static V floored(V logarithm) { return maximum_formula::value(logarithm, V(-100)); }
  template <class V> static V value(V a, V b) { return (b - 1) * floored(log1p(-a)) - b * floored(log(a)); }
  template <class V> static V partial(int i, V g, V a, V b) {
    if (i == 1) return g * (floored(log1p(-a)) - floored(log(a)));
    return g * (a - b) / maximum_formula::value((1 - a) * a, V(1e-12));
  }
};

// The two terms are computed separately, since subtracting one from a multiple of `a` loses the tail.
struct logistic_loss_formula : WithPartials<3, Domain::Floating> {
  static constexpr const char* kDoc = "The binary cross-entropy of the logit a against the target b, with weight c for positives.";
  // A term with weight zero is zero, even if its loss is infinite.
  template <class V> static V weigh(V weight, V loss) { return weight * select((weight == V(0)) & is_infinite(loss), V(0), loss); }
  template <class V> static V value(V a, V b, V c) {
    const V tail = log1p(exp(-abs(a)));
    return weigh(1 - b, maximum_formula::value(a, V(0)) + tail) + weigh(b * c, maximum_formula::value(-a, V(0)) + tail);
  }
  template <class V> static V partial(int i, V g, V a, V b, V c) {
    // One exponential serves both terms. Unlike abs, select keeps the second derivative at 0.
    const auto is_positive = a > 0;
    const V odds = exp(select(is_positive, -a, a));
    if (i == 0) return g * select(is_positive, (1 - b) - b * c * odds, (1 - b) * odds - b * c) / (1 + odds);
    const V positive_loss = log1p(odds) - select(is_positive, V(0), a);
    return g * (i == 1 ? (c - 1) * positive_loss - a : b * positive_loss);
  }
};
// clang-format on

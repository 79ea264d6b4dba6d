// Part of ops/elementwise/formulas.h. With `kDivides`, an integer divisor of zero is an error.

// clang-format off
struct positive_formula : Formula<1, Domain::Numeric> {
  static constexpr const char* kDoc = "Returns a copy of x.";
  template <class V> static V value(V x) { return x; }
};

struct neg_formula : Formula<1, Domain::Numeric> {
  static constexpr const char* kDoc = "Computes -x.";
  template <class V> static V value(V x) { return -x; }
};

struct sign_formula : PiecewiseConstant<1, Domain::All> {
  static constexpr const char* kDoc = "Returns -1, 0 or 1, and 0 for NaN.";
  template <class V> static V value(V x) { return select(x > 0, V(1), select(x < 0, V(-1), V(0))); }
};

struct abs_formula : Unary<Domain::Numeric, Reads::Input> {
  static constexpr const char* kDoc = "Computes |x|.";
  template <class V> static V value(V x) { return abs(x); }
  template <class V> static V derivative(V g, V x) { return g * sign_formula::value(x); }
};

struct square_formula : Unary<Domain::Numeric, Reads::Input> {
  static constexpr const char* kDoc = "Computes x * x.";
  template <class V> static V value(V x) { return x * x; }
  template <class V> static V derivative(V g, V x) { return g * (x + x); }
};

struct reciprocal_formula : Unary<Domain::Floating, Reads::Output> {
  static constexpr const char* kDoc = "Computes 1 / x.";
  template <class V> static V value(V x) { return 1 / x; }
  template <class V> static V derivative(V g, V y) { return -g * y * y; }
};

struct deg2rad_formula : WithPartials<1, Domain::Floating> {
  static constexpr const char* kDoc = "Converts degrees to radians.";
  template <class V> static V value(V x) { return x * (kPi / 180); }
  template <class V> static V partial(int, V g, V) { return value(g); }
};

struct rad2deg_formula : WithPartials<1, Domain::Floating> {
  static constexpr const char* kDoc = "Converts radians to degrees.";
  template <class V> static V value(V x) { return x * (180 / kPi); }
  template <class V> static V partial(int, V g, V) { return value(g); }
};

struct floor_formula : PiecewiseConstant<1, Domain::Numeric> {
  static constexpr const char* kDoc = "Rounds down.";
  template <class V> static V value(V x) { return floor(x); }
};

struct ceil_formula : PiecewiseConstant<1, Domain::Numeric> {
  static constexpr const char* kDoc = "Rounds up.";
  template <class V> static V value(V x) { return ceil(x); }
};

struct trunc_formula : PiecewiseConstant<1, Domain::Numeric> {
  static constexpr const char* kDoc = "Rounds towards zero.";
  template <class V> static V value(V x) { return trunc(x); }
};

struct round_formula : PiecewiseConstant<1, Domain::Numeric> {
  static constexpr const char* kDoc = "Rounds to the nearest integer, and ties to the even one.";
  template <class V> static V value(V x) { return rint(x); }
};

struct round_away_formula : PiecewiseConstant<1, Domain::Numeric> {
  static constexpr const char* kDoc = "Rounds to the nearest integer, and ties away from zero.";
  template <class V> static V value(V x) { return select(2 * abs(x - trunc(x)) < 1, trunc(x), trunc(x) + sign_formula::value(x)); }
};

struct frac_formula : Formula<1, Domain::Floating> {
  static constexpr const char* kDoc = "Computes x - trunc(x).";
  template <class V> static V value(V x) { return x - trunc(x); }
};

struct add_formula : Formula<2, Domain::All> {
  static constexpr const char* kDoc = "Computes a + b.";
  template <class V> static V value(V a, V b) { return a + b; }
};

struct sub_formula : Formula<2, Domain::Numeric> {
  static constexpr const char* kDoc = "Computes a - b.";
  static constexpr const char* kBoolAlternative = "logical_xor or logical_not";
  template <class V> static V value(V a, V b) { return a - b; }
};

struct mul_formula : Formula<2, Domain::All> {
  static constexpr const char* kDoc = "Computes a * b.";
  template <class V> static V value(V a, V b) { return a * b; }
};

struct div_formula : Formula<2, Domain::Floating> {
  static constexpr const char* kDoc = "Computes a / b, in floating point.";
  template <class V> static V value(V a, V b) { return a / b; }
};

struct trunc_divide_formula : PiecewiseConstant<2, Domain::Numeric> {
  static constexpr const char* kDoc = "Divides, and rounds towards zero.";
  static constexpr bool kDivides = true;
  template <class V> static V value(V a, V b) { return trunc(a / b); }
};

struct fmod_formula : WithPartials<2, Domain::Numeric> {
  static constexpr const char* kDoc = "The remainder with the sign of a.";
  static constexpr bool kDivides = true;
  template <class V> static V value(V a, V b) { return fmod(a, b); }
  template <class V> static V partial(int i, V g, V a, V b) { return i == 0 ? g : -g * trunc(a / b); }
};

// Whether the remainder of a truncating division differs in sign from b, so that flooring must adjust it.
template <class V> auto needs_borrow(V rest, V b) { return ((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0)); }

struct floor_divide_formula : PiecewiseConstant<2, Domain::Numeric> {
  static constexpr const char* kDoc = "Divides, and rounds down as Python does.";
  static constexpr bool kDivides = true;
  // Uses the exact remainder, since a / b may round up to an integer.
  template <class V> static V value(V a, V b) {
    if constexpr (V::kIsReal) {
      const V rest = fmod(a, b);
      const V quotient = rint((a - rest) / b - select(needs_borrow(rest, b), V(1), V(0)));
      return select(b == 0, a / b, select(quotient == 0, V(0) * (a / b), quotient));
    } else {
      const V quotient = a / b;
      return quotient - select(needs_borrow(a - quotient * b, b), V(1), V(0));
    }
  }
};

struct remainder_formula : WithPartials<2, Domain::Numeric> {
  static constexpr const char* kDoc = "The remainder with the sign of b.";
  static constexpr bool kDivides = true;
  template <class V> static V value(V a, V b) {
    const V rest = fmod(a, b);
    return select(needs_borrow(rest, b), rest + b, rest);
  }
  template <class V> static V partial(int i, V g, V a, V b) { return i == 0 ? g : -g * floor_divide_formula::value(a, b); }
};

struct copysign_formula : WithPartials<2, Domain::Floating> {
  static constexpr const char* kDoc = "The magnitude of a with the sign of b.";
  template <class V> static V value(V a, V b) { return copysign(a, b); }
  template <class V> static V partial(int i, V g, V a, V b) { return i == 0 ? g * sign_formula::value(a) * copysign(V(1), b) : g * 0; }
};

struct maximum_formula : WithPartials<2, Domain::All> {
  static constexpr const char* kDoc = "Returns the larger of a and b, propagating NaN.";
  template <class V> static V value(V a, V b) { return select(is_nan(a), a, select(a > b, a, b)); }
  // Equal operands share the gradient.
  template <class V> static V partial(int i, V g, V a, V b) { return select(i == 0 ? a < b : b < a, V(0), select(a == b, g / 2, g)); }
};

struct minimum_formula : WithPartials<2, Domain::All> {
  static constexpr const char* kDoc = "Returns the smaller of a and b, propagating NaN.";
  template <class V> static V value(V a, V b) { return select(is_nan(a), a, select(a < b, a, b)); }
  template <class V> static V partial(int i, V g, V a, V b) { return maximum_formula::partial(i, g, b, a); }
};

struct fmax_formula : WithPartials<2, Domain::All> {
  static constexpr const char* kDoc = "Returns the larger of a and b, ignoring NaN.";
  template <class V> static V value(V a, V b) { return select((b <= a) | is_nan(b), a, b); }
  template <class V> static V partial(int i, V g, V a, V b) { return select((b <= a) | is_nan(b), i == 0 ? g : V(0), i == 0 ? V(0) : g); }
};

struct fmin_formula : WithPartials<2, Domain::All> {
  static constexpr const char* kDoc = "Returns the smaller of a and b, ignoring NaN.";
  template <class V> static V value(V a, V b) { return select((a <= b) | is_nan(b), a, b); }
  template <class V> static V partial(int i, V g, V a, V b) { return select((a <= b) | is_nan(b), i == 0 ? g : V(0), i == 0 ? V(0) : g); }
};

struct clamp_min_formula : WithPartials<2, Domain::All> {
  static constexpr const char* kDoc = "Clamps a to at least b.";
  template <class V> static V value(V a, V b) { return maximum_formula::value(a, b); }
  template <class V> static V partial(int i, V g, V a, V b) { return select(i == 0 ? b <= a : a < b, g, V(0)); }
};

struct clamp_max_formula : WithPartials<2, Domain::All> {
  static constexpr const char* kDoc = "Clamps a to at most b.";
  template <class V> static V value(V a, V b) { return minimum_formula::value(a, b); }
  template <class V> static V partial(int i, V g, V a, V b) { return select(i == 0 ? a <= b : b < a, g, V(0)); }
};

struct sign_of_difference_formula : PiecewiseConstant<2, Domain::Numeric> {
  static constexpr const char* kDoc = "Returns the sign of a - b, without overflow.";
  template <class V> static V value(V a, V b) { return select(a > b, V(1), select(a < b, V(-1), V(0))); }
};

struct add_scaled_formula : Formula<3, Domain::All> {
  static constexpr const char* kDoc = "Computes a + b * c.";
  template <class V> static V value(V a, V b, V c) { return fma(b, c, a); }
};

struct clamp_formula : WithPartials<3, Domain::All> {
  static constexpr const char* kDoc = "Computes min(max(a, b), c).";
  template <class V> static V value(V a, V b, V c) { return minimum_formula::value(maximum_formula::value(a, b), c); }
  template <class V> static V partial(int i, V g, V a, V b, V c) { return select(i == 0 ? (b <= a) & (a <= c) : i == 1 ? (a < b) & (b < c) : (c < a) | (c < b), g, V(0)); }
};

struct lerp_formula : WithPartials<3, Domain::Floating> {
  static constexpr const char* kDoc = "Computes a + c * (b - a), exactly at both ends.";
  template <class V> static V value(V a, V b, V c) { return select(abs(c) < 0.5, fma(c, b - a, a), fma(c - 1, b - a, b)); }
  template <class V> static V partial(int i, V g, V a, V b, V c) { return g * (i == 0 ? 1 - c : i == 1 ? c : b - a); }
};

struct addcmul_formula : WithPartials<4, Domain::Numeric> {
  static constexpr const char* kDoc = "Computes a + d * b * c.";
  template <class V> static V value(V a, V b, V c, V d) { return fma(d * b, c, a); }
  template <class V> static V partial(int i, V g, V, V b, V c, V d) { return i == 0 ? g : g * (i == 1 ? c * d : i == 2 ? b * d : b * c); }
};

struct addcdiv_formula : WithPartials<4, Domain::Floating> {
  static constexpr const char* kDoc = "Computes a + d * b / c.";
  template <class V> static V value(V a, V b, V c, V d) { return a + d * b / c; }
  template <class V> static V partial(int i, V g, V, V b, V c, V d) { return i == 0 ? g : g * (i == 1 ? d / c : i == 2 ? -d * (b / c / c) : b / c); }
};

struct nan_to_num_formula : Unary<Domain::Floating, Reads::Input, 3> {
  static constexpr const char* kDoc = "Replaces NaN with b, infinity with c and its negative with d.";
  template <class V> static V value(V x, V b, V c, V d) { return select(is_nan(x), b, select(is_infinite(x), select(x > 0, c, d), x)); }
  template <class V> static V derivative(V g, V x, V, V, V) { return select(is_nan(x) | is_infinite(x), V(0), g); }
};
// clang-format on

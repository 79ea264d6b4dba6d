// Part of ops/elementwise/formulas.h: predicates, comparisons and integer-only ops.

// clang-format off
template <class V, class Mask> V truth(Mask mask) { return select(mask, V(1), V(0)); }

struct isnan_formula : Formula<1, Domain::Comparison> {
  static constexpr const char* kDoc = "Tests for NaN.";
  template <class V> static V value(V x) { return truth<V>(is_nan(x)); }
};

struct isinf_formula : Formula<1, Domain::Comparison> {
  static constexpr const char* kDoc = "Tests for either infinity.";
  template <class V> static V value(V x) { return truth<V>(is_infinite(x)); }
};

struct isposinf_formula : Formula<1, Domain::Comparison> {
  static constexpr const char* kDoc = "Tests for positive infinity.";
  template <class V> static V value(V x) { return truth<V>(is_infinite(x) & (x > 0)); }
};

struct isneginf_formula : Formula<1, Domain::Comparison> {
  static constexpr const char* kDoc = "Tests for negative infinity.";
  template <class V> static V value(V x) { return truth<V>(is_infinite(x) & (x < 0)); }
};

struct isfinite_formula : Formula<1, Domain::Comparison> {
  static constexpr const char* kDoc = "Tests for neither NaN nor infinity.";
  template <class V> static V value(V x) { return truth<V>(!(is_nan(x) | is_infinite(x))); }
};

struct signbit_formula : Formula<1, Domain::Comparison> {
  static constexpr const char* kDoc = "Tests the sign bit, which is also set for -0.";
  template <class V> static V value(V x) {
    if constexpr (V::kIsReal) return truth<V>(copysign(V(1), x) < 0);
    else return truth<V>(x < 0);
  }
};

struct logical_not_formula : Logical<1, Domain::Comparison> {
  static constexpr const char* kDoc = "Tests x == 0.";
  template <class V> static V value(V x) { return truth<V>(x == 0); }
};

struct bitwise_not_formula : Formula<1, Domain::Integral> {
  static constexpr const char* kDoc = "Computes ~x. For bool, the function calls logical_not.";
  static constexpr const char* kBoolAlternative = "logical_not";
  template <class V> static V value(V x) { return -1 - x; }
};

struct eq_formula : Logical<2, Domain::Comparison> {
  static constexpr const char* kDoc = "Tests a == b.";
  template <class V> static V value(V a, V b) { return truth<V>(a == b); }
};

struct ne_formula : Logical<2, Domain::Comparison> {
  static constexpr const char* kDoc = "Tests a != b.";
  template <class V> static V value(V a, V b) { return truth<V>(!(a == b)); }
};

struct lt_formula : Formula<2, Domain::Comparison> {
  static constexpr const char* kDoc = "Tests a < b.";
  template <class V> static V value(V a, V b) { return truth<V>(a < b); }
};

struct le_formula : Formula<2, Domain::Comparison> {
  static constexpr const char* kDoc = "Tests a <= b.";
  template <class V> static V value(V a, V b) { return truth<V>(a <= b); }
};

struct gt_formula : Formula<2, Domain::Comparison> {
  static constexpr const char* kDoc = "Tests a > b.";
  template <class V> static V value(V a, V b) { return truth<V>(b < a); }
};

struct ge_formula : Formula<2, Domain::Comparison> {
  static constexpr const char* kDoc = "Tests a >= b.";
  template <class V> static V value(V a, V b) { return truth<V>(b <= a); }
};

struct logical_and_formula : Logical<2, Domain::Comparison> {
  static constexpr const char* kDoc = "Tests that neither is zero.";
  template <class V> static V value(V a, V b) { return truth<V>(!((a == 0) | (b == 0))); }
};

struct logical_or_formula : Logical<2, Domain::Comparison> {
  static constexpr const char* kDoc = "Tests that not both are zero.";
  template <class V> static V value(V a, V b) { return truth<V>(!((a == 0) & (b == 0))); }
};

struct logical_xor_formula : Logical<2, Domain::Comparison> {
  static constexpr const char* kDoc = "Tests that exactly one is zero.";
  template <class V> static V value(V a, V b) { return select(a == 0, truth<V>(!(b == 0)), truth<V>(b == 0)); }
};

struct gcd_formula : Formula<2, Domain::Integral> {
  static constexpr const char* kDoc = "The greatest common divisor.";
  template <class V> static V value(V a, V b) {
    while (any_of(!(b == 0))) {
      const V rest = select(b == 0, V(0), fmod(a, b));
      a = select(b == 0, a, b);
      b = rest;
    }
    return abs(a);
  }
};

struct lcm_formula : Formula<2, Domain::Integral> {
  static constexpr const char* kDoc = "The least common multiple.";
  template <class V> static V value(V a, V b) { return abs(a / gcd_formula::value(a, b) * b); }
};

struct bitwise_and_formula : Logical<2, Domain::Integral> {
  static constexpr const char* kDoc = "Computes a & b.";
  template <class V> static V value(V a, V b) { return a & b; }
};

struct bitwise_or_formula : Logical<2, Domain::Integral> {
  static constexpr const char* kDoc = "Computes a | b.";
  template <class V> static V value(V a, V b) { return a | b; }
};

struct bitwise_xor_formula : Logical<2, Domain::Integral> {
  static constexpr const char* kDoc = "Computes a ^ b.";
  template <class V> static V value(V a, V b) { return a ^ b; }
};

struct bitwise_left_shift_formula : Formula<2, Domain::Integral> {
  static constexpr const char* kDoc = "Computes a << b, or 0 if b is negative or too large.";
  template <class V> static V value(V a, V b) { return select((b < 0) | (b > V::kBits - 1), V(0), a << (b & (V::kBits - 1))); }
};

struct bitwise_right_shift_formula : Formula<2, Domain::Integral> {
  static constexpr const char* kDoc = "Computes a >> b, or the sign if b is negative or too large.";
  template <class V> static V value(V a, V b) { return a >> select((b < 0) | (b > V::kBits - 1), V(V::kBits - 1), b); }
};

struct where_formula : Formula<3, Domain::Selection> {
  static constexpr const char* kDoc = "Selects a where the condition is true, and b elsewhere.";
  template <class V> static V value(V condition, V a, V b) { return select(condition == 0, b, a); }
};
// clang-format on

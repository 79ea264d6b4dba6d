// The arithmetic of the multi-tensor ops, for every backend. Included after
// ops/elementwise/formulas.h, in the same namespace.

// clang-format off

// A norm of order p is finish(total, p), where total reduces get_term(x, p) over all elements with
// the formula `Combine`, whose identity element is get_identity().
struct l1_norm {
  using Combine = add_formula;
  static double get_identity() { return 0; }
  template <class V> static V get_term(V x, V) { return abs(x); }
  template <class V> static V finish(V total, V) { return total; }
};

struct l0_norm : l1_norm {
  template <class V> static V get_term(V x, V) { return select(x == V(0), V(0), V(1)); }
};

struct l2_norm : l1_norm {
  template <class V> static V get_term(V x, V) { return x * x; }
  template <class V> static V finish(V total, V) { return sqrt(total); }
};

struct lp_norm : l1_norm {
  template <class V> static V get_term(V x, V p) { return pow(abs(x), p); }
  template <class V> static V finish(V total, V p) { return pow(total, V(1) / p); }
};

struct max_norm : l1_norm {
  using Combine = maximum_formula;
};

struct min_norm : l1_norm {
  using Combine = minimum_formula;
  static double get_identity() { return __builtin_bit_cast(double, 0x7ff0000000000000UL); }
};

// An in-place rule replaces each element x with apply(x, coefficient). The coefficient is computed
// once, from the op's attribute and, with kReadsNorm, from the scalar input after the tensors. With
// kChecksFinite that input is a flag instead, which is set if a result is not finite.
struct scaling_rule {
  static constexpr bool kReadsNorm = false;
  static constexpr bool kChecksFinite = false;
  template <class V> static V get_coefficient(V value, V) { return value; }
  template <class V> static bool is_identity(V factor) { return any_of(factor == V(1)); }
  template <class V> static V apply(V x, V factor) { return x * factor; }
};

struct clip_by_norm_rule : scaling_rule {
  static constexpr bool kReadsNorm = true;
  template <class V> static V get_coefficient(V limit, V norm) { return minimum_formula::value(limit / (norm + V(1e-6)), V(1)); }
};

struct unscale_rule : scaling_rule {
  static constexpr bool kChecksFinite = true;
};

struct clip_by_value_rule : scaling_rule {
  template <class V> static bool is_identity(V) { return false; }
  template <class V> static V apply(V x, V limit) { return clamp_formula::value(x, -limit, limit); }
};
// clang-format on

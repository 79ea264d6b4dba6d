// What each element-wise op computes, and its derivative, written once for every backend.
//
// These files have no library dependencies and no include guard: a backend includes this one inside
// its own namespace, after defining the primitives for its value type V: arithmetic, comparisons,
// `select`, and the <cmath> functions that the formulas call. ops/elementwise/traced.h defines the
// primitives on tensors, so that autograd can record a derivative and differentiate it again.

enum class Domain : unsigned char {
  All,         // Every dtype.
  Numeric,     // All but bool.
  Floating,    // Integers and bool promote to float32.
  Integral,    // Integers and bool.
  Comparison,  // Every dtype; returns bool.
  Selection,   // A bool condition, then operands of any dtype.
};

enum class Reads : unsigned char { Input, Output };

template <int Arity, Domain Over>
struct Formula {
  static constexpr int kArity = Arity;
  static constexpr Domain kDomain = Over;
};

// A formula whose `partial(i, g, operands...)` computes the gradient of operand i from the output
// gradient g.
template <int Arity, Domain Over>
struct WithPartials : Formula<Arity, Over> {
  static constexpr bool kHasPartials = true;
};

// A formula that returns 0 or 1 for bool operands, and so can compute on bytes.
template <int Arity, Domain Over>
struct Logical : Formula<Arity, Over> {
  static constexpr bool kKeepsBool = true;
};

// A piecewise constant formula: the gradient is zero wherever it is defined.
template <int Arity, Domain Over>
struct PiecewiseConstant : Formula<Arity, Over> {
  static constexpr bool kHasZeroGradient = true;
};

// A formula whose `derivative(g, at, parameters...)` computes the gradient of the first input from
// the output gradient g and the saved tensor that `At` selects. The derivative gets its own kernel.
template <Domain Over, Reads At, int Parameters = 0>
struct Unary : Formula<1 + Parameters, Over> {
  static constexpr Reads kReads = At;
};

inline constexpr double kPi = 3.141592653589793;
inline constexpr double kLn2 = 0.6931471805599453;

#include "ops/elementwise/formulas/arithmetic.h"
#include "ops/elementwise/formulas/logic.h"
#include "ops/elementwise/formulas/maths.h"
// Included last, because it depends on the formulas above.
#include "ops/elementwise/formulas/activations.h"

template <class F>
concept HasDerivative = requires { F::kReads; };

// The formula of the op `name_backward`, generated for each formula with a derivative.
template <class F>
struct Derivative : Formula<F::kArity + 1, Domain::Floating> {
  template <class... V>
  static auto value(V... operands) {
    return F::derivative(operands...);
  }
};

template <class F>
concept HasPartials = requires { F::kHasPartials; };

// The formulas of the ops `name_backward_<i>`, generated for each formula with partial derivatives.
template <class F, int Operand>
struct Partial : Formula<F::kArity + 1, Domain::Floating> {
  template <class... V>
  static auto value(V... operands) {
    return F::partial(Operand, operands...);
  }
};

// The public op lists, plus the ops whose functions are hand-written.
// clang-format off
#define ROTE_ARITHMETIC_FORMULAS(X) \
  ROTE_UNARY_ARITHMETIC(X) ROTE_BINARY_ARITHMETIC(X) X(add_scaled) X(clamp) X(lerp) X(addcmul) X(addcdiv) X(nan_to_num)
#define ROTE_LOGIC_FORMULAS(X) ROTE_UNARY_LOGIC(X) ROTE_BINARY_LOGIC(X) X(where)
#define ROTE_MATHS_FORMULAS(X) ROTE_UNARY_MATHS(X) ROTE_BINARY_MATHS(X)
#define ROTE_ACTIVATION_FORMULAS(X) \
  ROTE_UNARY_ACTIVATIONS(X) X(gelu) X(gelu_tanh) X(leaky_relu) X(prelu) X(elu) X(softplus) X(hardtanh) X(smooth_l1) X(log_loss) X(logistic_loss) X(masked_scale) X(sigmoid_gate)
#define ROTE_FORMULAS(X) \
  ROTE_ARITHMETIC_FORMULAS(X) ROTE_LOGIC_FORMULAS(X) ROTE_MATHS_FORMULAS(X) ROTE_ACTIVATION_FORMULAS(X)
// clang-format on

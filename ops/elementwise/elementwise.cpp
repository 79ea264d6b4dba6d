// Registers an op for each formula, and defines the corresponding functions that rote/lists/
// declares.
#include <utility>

#include "base/fail.h"
#include "ops/elementwise/program.h"
#include "ops/elementwise/traced.h"
#include "ops/helpers.h"
#include "rote/autograd.h"
#include "runtime/dispatch/output_buffer.h"
#include "runtime/registry/registry.h"

namespace rote {
namespace {

using traced::Domain;
using traced::Reads;

OpGroup& elementwise_group() {
  static OpGroup& group = op_group("elementwise")
                              .set(kShapeRule, broadcast_shapes)
                              .set(kLayoutRule, elementwise_layout);
  return group;
}

// `bool_alternative` names the op to use instead, if this op takes no bool operand.
void infer_dtype(Domain domain, const char* bool_alternative, const TypeInference& types) {
  for (std::size_t i = 0; bool_alternative != nullptr && i < types.input_count(); ++i) {
    if (*types.input(i) == kBool) fail("is not defined for bool; use {}", bool_alternative);
  }
  if (domain == Domain::Comparison) {
    types.output().set(kBool);
    return;
  }
  if (domain == Domain::Selection) types.input(0).set(kBool, "the condition must be bool");
  const PartialDtype promoted = promoted_dtype(types, domain == Domain::Selection ? 1 : 0);
  if (domain == Domain::Numeric && promoted == kBool) fail("is not defined for bool");
  if (domain == Domain::Integral && is_floating_point(promoted.value_or(kBool)))
    fail("is defined only for integers and bool");
  if (promoted)
    types.output().set(domain == Domain::Floating && !is_floating_point(*promoted) ? kFloat32
                                                                                   : *promoted);
  const bool keeps_dtype =
      domain != Domain::Floating || types.output()->value_or(kFloat32) != kFloat32;
  if (!promoted && types.input_count() == 1 && keeps_dtype) unify(types.output(), types.input(0));
}

Op& define_elementwise(const std::string& name, std::string doc, Domain domain,
                       const Arguments& inputs, bool divides = false,
                       const char* bool_alternative = nullptr) {
  std::vector<InPlacePair> pairs(inputs.size());
  for (std::size_t i = 0; i < pairs.size(); ++i) pairs[i].input = i;
  return define_op(name, std::move(doc))
      .join(elementwise_group())
      .inputs_from([inputs](AttrsRef) { return inputs; })
      .in_place(std::move(pairs))
      .set(formula_table(),
           {inputs.size(), domain == Domain::Comparison, domain == Domain::Integral, divides})
      .dtype([=](const TypeInference& types) { infer_dtype(domain, bool_alternative, types); });
}

Arguments make_inputs(int arity, Domain domain, bool has_one_tensor) {
  constexpr const char* kDoc = "A tensor or a scalar; the operands broadcast.";
  if (domain == Domain::Selection)
    return {{"condition", "A bool tensor."}, {"a", kDoc}, {"b", kDoc}};
  Arguments inputs = {{"a", kDoc}, {"b", kDoc}, {"c", kDoc}, {"d", kDoc}};
  if (has_one_tensor) inputs[0] = {"x", "A tensor."};
  inputs.resize(arity);
  return inputs;
}

/// Computes a formula's gradient for `operand`. `tensors` is the output gradient, then the saved
/// tensors.
using TracedRule = Tensor (*)(int operand, SmallVector<Tensor, 5>& tensors);

// Runs `rule` in the formula's opmath dtype, so that arithmetic on a scalar operand adds no
// rounding error.
Tensor run_traced(TracedRule rule, std::size_t operand, SmallVector<Tensor, 5> tensors) {
  const Dtype dtype = get_opmath_dtype(tensors[0].dtype());
  for (Tensor& tensor : tensors) {
    if (tensor.dtype() != dtype || tensor.spec().is_wrapped_scalar())
      tensor = tensor.to(dtype, false, true);
  }
  return rule(static_cast<int>(operand), tensors);
}

void define_derivative(Op& op, Reads reads, TracedRule traced_rule) {
  const bool at_input = reads == Reads::Input;
  Arguments inputs = op.inputs();
  if (!at_input) inputs[0] = {"y", "The output."};
  inputs.insert(inputs.begin(), {"grad", kGradDoc});
  const Op& derivative = define_elementwise(
      op.name() + "_backward", "The gradient of " + op.name() + ".", Domain::Floating, inputs);
  op.gradient({at_input ? Saved::all_inputs() : Saved::output()},
              [&derivative, at_input, traced_rule](const Backward& b) {
                const Tensor& at = at_input ? b.input(0) : b.output();
                if (b.input_count() == 1 &&
                    (!Backward::is_recorded() || derivative.find(kGradient) != nullptr)) {
                  b.set(0, call(derivative, {b.take_grad(), at}));
                  return;
                }
                SmallVector<Tensor, 5> tensors = {b.take_grad(), at};
                for (std::size_t i = 1; i < b.input_count(); ++i) {
                  if (b.needs(i))
                    fail("input {} is a non-differentiable parameter, but requires grad", i);
                  tensors.push_back(b.input(i));
                }
                if (Backward::is_recorded()) {
                  b.set(0, run_traced(traced_rule, 0, std::move(tensors)));
                  return;
                }
                SmallVector<Operand, 5> operands = {std::move(tensors[0])};
                for (std::size_t i = 1; i < tensors.size(); ++i) operands.push_back(tensors[i]);
                b.set(0, call(derivative, operands));
              });
}

void define_partials(Op& op, TracedRule rule) {
  Arguments inputs = op.inputs();
  inputs.insert(inputs.begin(), {"grad", kGradDoc});
  std::vector<const Op*> partials;
  for (std::size_t i = 1; i < inputs.size(); ++i) {
    partials.push_back(
        &define_elementwise(formatted("{}_backward_{}", op.name(), i - 1),
                            formatted("The gradient of {} for {}.", op.name(), inputs[i].name),
                            Domain::Floating, inputs));
  }
  op.gradient({Saved::all_inputs()}, [rule, partials](const Backward& b) {
    SmallVector<Tensor, 5> tensors = {b.grad()};
    for (std::size_t i = 0; i < b.input_count(); ++i) tensors.push_back(b.input(i));
    SmallVector<Operand, 5> operands;
    for (const Tensor& tensor : tensors) operands.push_back(tensor);
    for (std::size_t i = 0; i < b.input_count(); ++i) {
      if (b.needs(i))
        b.set(i, Backward::is_recorded() ? run_traced(rule, i, tensors)
                                         : call(*partials[i], operands));
    }
  });
}

void set_zero_gradients(const Backward& b) {
  for (std::size_t i = 0; i < b.input_count(); ++i) {
    if (b.needs(i)) b.set(i, empty(b.input_spec(i).densified()).zero_());
  }
}

template <class F, std::size_t... I>
void define_gradient(Op& op, std::index_sequence<I...>) {
  using V = traced::Value;
  if constexpr (traced::HasDerivative<F>) {
    define_derivative(op, F::kReads, [](int, SmallVector<Tensor, 5>& tensors) {
      return F::derivative(V(std::move(tensors[I]))...).tensor;
    });
  } else if constexpr (traced::HasPartials<F>) {
    define_partials(op, [](int operand, SmallVector<Tensor, 5>& tensors) {
      return F::partial(operand, V(std::move(tensors[I]))...).tensor;
    });
  } else if constexpr (requires { F::kHasZeroGradient; }) {
    op.gradient({}, set_zero_gradients);
  }
}

template <class F>
Op& define_formula(const char* name) {
  const char* bool_alternative = nullptr;
  if constexpr (requires { F::kBoolAlternative; }) bool_alternative = F::kBoolAlternative;
  Op& op = define_elementwise(
      name, F::kDoc, F::kDomain,
      make_inputs(F::kArity, F::kDomain, F::kArity == 1 || traced::HasDerivative<F>),
      requires { F::kDivides; }, bool_alternative);
  define_gradient<F>(op, std::make_index_sequence<F::kArity + 1>());
  return op;
}

#define ROTE_DEFINE(name) Op& name##_op = define_formula<traced::name##_formula>(#name);
ROTE_FORMULAS(ROTE_DEFINE)
#undef ROTE_DEFINE

// Hand-written gradients, where they save fewer tensors or let the output gradient donate its
// buffer.
[[maybe_unused]] const bool kGradientsRegistered = [] {
  constexpr Saved kA = Saved::input(0);
  constexpr Saved kB = Saved::input(1);
  for (Op* op : {&positive_op.alias("identity"), &frac_op})
    op->gradient({}, [](const Backward& b) { b.set(0, b.take_grad()); });
  neg_op.alias("negative").gradient({}, [](const Backward& b) { b.set(0, -b.take_grad()); });
  add_op.gradient({}, [](const Backward& b) {
    b.set(0, b.grad());
    b.set(1, b.take_grad());
  });
  sub_op.alias("subtract").gradient({}, [](const Backward& b) {
    b.set(0, b.grad());
    if (b.needs(1)) b.set(1, -b.take_grad());
  });
  mul_op.alias("multiply").gradient({kB, kA}, [](const Backward& b) {
    if (b.needs(1)) b.set(1, (b.needs(0) ? Operand(b.grad()) : b.take_grad()) * b.input(0));
    if (b.needs(0)) b.set(0, b.take_grad() * b.input(1));
  });
  div_op.alias("divide").alias("true_divide").gradient({kB, kA | kB}, [](const Backward& b) {
    // The partial derivative of addcdiv is one kernel, which has no 16-bit intermediates.
    if (b.needs(1) && !Backward::is_recorded())
      b.set(1, call(ROTE_OP(addcdiv_backward_2), {b.grad(), 0, b.input(0), b.input(1), 1}));
    else if (b.needs(1))
      b.set(1, -(b.input(0).to(get_opmath_dtype(b.grad().dtype())) / b.input(1) / b.input(1)) *
                   b.grad());
    if (b.needs(0)) b.set(0, b.take_grad() / b.input(1));
  });
  add_scaled_op.gradient({{}, Saved::input(2), kB}, [](const Backward& b) {
    if (b.needs(1)) b.set(1, b.grad() * b.input(2));
    if (b.needs(2)) b.set(2, b.grad() * b.input(1));
    b.set(0, b.take_grad());
  });
  masked_scale_op.gradient({kB | Saved::input(2)}, [](const Backward& b) {
    if (b.needs(1) || b.needs(2))
      fail("inputs b and c are not differentiable, but one of them requires grad");
    b.set(0, call(masked_scale_op, {b.take_grad(), b.input(1), b.input(2)}));
  });
  // Double backward commonly reaches these two ops, so each of their derivatives uses a dedicated
  // kernel. Both compute grad * (c + slope * y - y * y).
  for (const auto& [name, slope] :
       {std::pair("tanh_backward", 0), std::pair("sigmoid_backward", 1)}) {
    Op& derivative = find_op(name);
    derivative.gradient({kB, kA | kB}, [&derivative, slope](const Backward& b) {
      if (b.needs(1)) {
        const Tensor product = b.grad() * b.input(0);
        b.set(1, slope == 0 ? call(addcmul_op, {0, product, b.input(1), -2})
                            : call(addcmul_op, {product, product, b.input(1), -2}));
      }
      if (b.needs(0)) b.set(0, call(derivative, {b.take_grad(), b.input(1)}));
    });
  }
  where_op.gradient({kA}, [](const Backward& b) {
    if (b.needs(1)) b.set(1, where(b.input(0), b.grad(), 0));
    if (b.needs(2)) b.set(2, where(b.input(0), 0, b.take_grad()));
  });
  return true;
}();

// NOLINTBEGIN(bugprone-return-const-ref-from-parameter): ops are never destroyed.
// Returns the op that the function of formula F calls for the first operand `a`.
template <class F>
const Op& select_op(const Op& op, [[maybe_unused]] Operand a) {
  if constexpr (std::same_as<F, traced::bitwise_not_formula>)
    return a->dtype() == kBool ? logical_not_op : op;
  return op;
}

// NOLINTEND(bugprone-return-const-ref-from-parameter)

const Tensor& call_for_out(const Tensor& out, const Op& op, ArrayRef<Operand> inputs) {
  return out.numel() == 0 ? detail::write_to_out(op.name(), out, call(op, inputs))
                          : call_in_place(out, op, inputs);
}

}  // namespace

#define ROTE_CALL(name, first) select_op<traced::name##_formula>(name##_op, first)
#define ROTE_DEFINE(name)                                                               \
  Tensor name(Operand self) { return call(ROTE_CALL(name, self), self); }               \
  Tensor Tensor::name() const& { return call(ROTE_CALL(name, *this), {*this}); }        \
  Tensor Tensor::name() && { return call(ROTE_CALL(name, *this), {std::move(*this)}); } \
  const Tensor& Tensor::name##_() const {                                               \
    return call_in_place(*this, ROTE_CALL(name, *this), {*this});                       \
  }                                                                                     \
  const Tensor& name##_out(const Tensor& out, Operand self) {                           \
    return call_for_out(out, ROTE_CALL(name, self), self);                              \
  }
ROTE_UNARY_OPS(ROTE_DEFINE)
#undef ROTE_DEFINE

#define ROTE_DEFINE(name)                                                                         \
  Tensor name(Operand self, Operand other) { return call(ROTE_CALL(name, self), {self, other}); } \
  Tensor Tensor::name(Operand other) const& {                                                     \
    return call(ROTE_CALL(name, *this), {*this, other});                                          \
  }                                                                                               \
  Tensor Tensor::name(Operand other) && {                                                         \
    return call(ROTE_CALL(name, *this), {std::move(*this), other});                               \
  }                                                                                               \
  const Tensor& Tensor::name##_(Operand other) const {                                            \
    return call_in_place(*this, ROTE_CALL(name, *this), {*this, other});                          \
  }                                                                                               \
  const Tensor& name##_out(const Tensor& out, Operand self, Operand other) {                      \
    return call_for_out(out, ROTE_CALL(name, self), {self, other});                               \
  }
ROTE_BINARY_OPS(ROTE_DEFINE)
#undef ROTE_DEFINE
#undef ROTE_CALL

}  // namespace rote

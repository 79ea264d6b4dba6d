#include "backends/common/exponent_check.h"
#include "backends/cuda/codegen/loops.h"
#include "backends/cuda/codegen/slices.h"
#include "backends/cuda/device/arguments.h"
#include "backends/cuda/kernels/tensor/fused.h"
#include "backends/cuda/runtime/device_assert.h"
#include "base/fail.h"
#include "ops/elementwise/program.h"

namespace rote::cuda {
namespace {

namespace formulas {
#include "ops/elementwise/formulas.h"
}
using formulas::Domain;

// Adds a device-side assertion that no element of `divisor` is zero in dtype `compute`.
void add_divisor_check(LaunchSequence& steps, std::string_view op, const BufferRef& divisor,
                       Dtype compute) {
  const TensorSpec& output = steps.setup().output();
  const BufferRef is_nonzero = steps.temporary(kBool, output.sizes());
  add_map(steps, {"positive_formula"}, compute, is_nonzero, divisor);
  add_for_each_index(
      steps, "tensor/indexing.h", "Require", {1, 1, 1, output.numel()}, is_nonzero,
      get_assert_buffer(steps.device(), op, "integer division by zero", DeviceAssertKind::Value));
}

void attach_formula(const std::string& op, const std::string& formula, Domain domain) {
  get_formula_names()[op] = formula;
  attach(op, "map", kAllDtypes, [=](KernelSetup& setup) {
    const ElementwiseCall call(setup, domain == Domain::Comparison);
    LaunchSequence steps(setup);
    std::vector<BufferRef> inputs;
    inputs.reserve(setup.input_count());
    for (std::size_t i = 0; i < setup.input_count(); ++i) inputs.push_back(steps.input(i));
    if (!is_floating_point(call.compute) && find_op(op).find(formula_table())->divides)
      add_divisor_check(steps, op, inputs[1], call.compute);
    add_map(steps, {formula}, call.compute, steps.output(), inputs);
    return add_exponent_check(op, setup, steps.finish());
  });
}

template <class F>
void attach_with_derivative(const std::string& op) {
  attach_formula(op, op + "_formula", F::kDomain);
  if constexpr (formulas::HasDerivative<F>)
    attach_formula(op + "_backward", "Derivative<" + op + "_formula>", Domain::Floating);
  for (int i = 0; formulas::HasPartials<F> && i < F::kArity; ++i)
    attach_formula(formatted("{}_backward_{}", op, i), formatted("Partial<{}_formula, {}>", op, i),
                   Domain::Floating);
}

// Each launch adds up to kMaxTerms operands. After the first launch, one of them is the partial
// sum.
Launch prepare_add_n(KernelSetup& setup) {
  constexpr std::size_t kMaxTerms = gpu::kMaxOperands - 1;
  setup.take_as_given();
  LaunchSequence steps(setup);
  const Dtype compute = compute_dtype(setup.output().dtype());
  const BufferRef partial_sum = setup.input_count() > kMaxTerms
                                    ? steps.temporary(compute, setup.output().sizes())
                                    : BufferRef();
  std::vector<BufferRef> terms;
  for (std::size_t i = 0; i < setup.input_count(); ++i) {
    if (terms.size() == kMaxTerms)
      add_map(steps, {"sum_formula"}, compute, partial_sum, std::exchange(terms, {partial_sum}));
    terms.push_back(steps.input(i));
  }
  add_map(steps, {"sum_formula"}, compute, steps.output(), terms);
  return steps.finish();
}

[[maybe_unused]] const bool kAttached = [] {
  attach("add_n", "map", kAllDtypes, prepare_add_n);
#define ROTE_ATTACH(name) attach_with_derivative<formulas::name##_formula>(#name);
  ROTE_FORMULAS(ROTE_ATTACH)
#undef ROTE_ATTACH
  return true;
}();

}  // namespace
}  // namespace rote::cuda

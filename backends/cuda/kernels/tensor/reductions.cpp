#include "backends/cuda/codegen/loops.h"
#include "backends/cuda/kernels/tensor/fused.h"
#include "base/fail.h"
#include "ops/reduction/sum_of_squares.h"

namespace rote::cuda {
namespace {

void attach_fold(std::string_view op, const char* formula, bool averages = false) {
  get_formula_names()[std::string(op)] = formula;
  attach(op, "reduce", kAllDtypes, [=](KernelSetup& setup) {
    const Dtype compute = compute_dtype(setup.output().dtype());
    const TensorSpec input = request_reduction_input(setup, compute);
    const Index count = input.numel() / setup.output().numel();
    LaunchSequence steps(setup);
    add_reduction(steps, Reducer::fold(formula, compute, averages ? static_cast<double>(count) : 1),
                  kIdentity, input.sizes(),
                  steps.output().viewed(setup.attrs<ReduceAttrs>().kept_sizes(input.sizes())),
                  steps.input(0));
    return steps.finish();
  });
}

Launch prepare_sum_of_squares(KernelSetup& setup) {
  const TensorSpec& input = setup.input(0);
  const auto& attrs = setup.attrs<SumOfSquaresAttrs>();
  setup.read_as(0, input);
  LaunchSequence steps(setup);
  add_reduction(steps,
                {formatted("SumOfSquares<{}>", attrs.takes_root), compute_dtype(input.dtype()),
                 attrs.divisor},
                kIdentity, input.sizes(),
                steps.output().viewed(attrs.get_reduction().kept_sizes(input.sizes())),
                steps.input(0));
  return steps.finish();
}

// Without `dim` the input is made contiguous, so that the loop index is the flat index.
Launch prepare_arg_reduce(KernelSetup& setup, const char* formula) {
  const TensorSpec& input = setup.input(0);
  const std::optional<Index> dim = setup.attrs<ArgmaxAttrs>().dim;
  if (dim) setup.read_as(0, input);
  const Dtype compute = compute_dtype(input.dtype());
  LaunchSequence steps(setup);
  add_reduction(
      steps, {formatted("ArgReduce<{}, {}>", formula, type_name(compute)), compute}, kIdentity,
      input.sizes(),
      steps.output().viewed(ReduceAttrs{dim ? Dims{*dim} : Dims()}.kept_sizes(input.sizes())),
      steps.input(0));
  return steps.finish();
}

[[maybe_unused]] const bool kAttached = [] {
  attach_fold("sum", "add_formula");
  attach_fold("mean", "add_formula", true);
  attach_fold("prod", "mul_formula");
  attach_fold("amax", "maximum_formula");
  attach_fold("amin", "minimum_formula");
  attach("sum_of_squares", "reduce", kFloatingDtypes, prepare_sum_of_squares);
  attach("argmax", "reduce", kAllDtypes,
         [](KernelSetup& setup) { return prepare_arg_reduce(setup, "maximum_formula"); });
  attach("argmin", "reduce", kAllDtypes,
         [](KernelSetup& setup) { return prepare_arg_reduce(setup, "minimum_formula"); });
  return true;
}();

}  // namespace
}  // namespace rote::cuda

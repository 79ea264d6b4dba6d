#include "compiler/ir/bound_kernel.h"

#include <algorithm>

#include "ops/elementwise/program.h"
#include "ops/helpers.h"
#include "runtime/dispatch/mode_stack.h"
#include "runtime/dispatch/profiler_hooks.h"

namespace rote::detail {
namespace {

constinit std::atomic<std::uint64_t> last_id{0};

Tensor make_placeholder(const Tensor& operand) {
  return operand.defined() ? wrap_memory(nullptr, operand.spec(), {}) : Tensor();
}

bool can_reject_values(const BoundKernel& kernel) {
  if (kernel.plan.op == &ROTE_OP(copy)) return false;
  if (const FormulaTraits* traits = kernel.plan.op->find(formula_table()))
    return !traits->compares && !traits->is_integral &&
           !kernel.placeholders.back().is_floating_point();
  return std::ranges::any_of(kernel.launch_inputs, [](const Operand& input) {
    return input->defined() && !input->spec().is_wrapped_scalar() && !input->is_floating_point() &&
           input->dtype() != kBool;
  });
}

// A GPU kernel takes a 0-dim CPU input by value.
bool crosses_devices(const BoundKernel& kernel) {
  for (std::size_t k = 0; k < kernel.get_operand_count(); ++k) {
    const Tensor& operand = kernel.placeholders[k];
    if (operand.defined() && operand.device() != kernel.plan.device &&
        (!operand.is_cpu() || operand.dim() > 0 || kernel.is_written[k]))
      return true;
  }
  return false;
}

BoundKernel::Kind classify(const BoundKernel& kernel) {
  const Op& op = *kernel.plan.op;
  if (kernel.may_fail) return BoundKernel::Kind::Other;
  if (&op == &ROTE_OP(copy) || op.find(formula_table()) != nullptr)
    return BoundKernel::Kind::Elementwise;
  return Program::can_reduce_with(op) ? BoundKernel::Kind::Reduction : BoundKernel::Kind::Other;
}

}  // namespace

const std::shared_ptr<BoundKernel>& BoundKernel::get_or_create(const Plan& plan,
                                                               ArrayRef<Operand> inputs,
                                                               ArrayRef<Output> outputs) {
  if (!plan.bound_kernel) plan.bound_kernel = std::make_shared<BoundKernel>(plan, inputs, outputs);
  return plan.bound_kernel;
}

BoundKernel::BoundKernel(const Plan& source, ArrayRef<Operand> inputs, ArrayRef<Output> outputs)
    : id(++last_id), plan(source) {
  placeholders.reserve(inputs.size() + outputs.size());
  for (const Operand& input : inputs)
    launch_inputs.push_back(placeholders.emplace_back(make_placeholder(*input)));
  is_written.resize(inputs.size());
  for (const std::uint32_t i : plan.mutated_inputs) is_written[i] = true;
  for (const Output& output : outputs) {
    launch_outputs.push_back(
        {placeholders.emplace_back(make_placeholder(*output.tensor)), output.request});
    is_written.push_back(true);
  }
  may_fail = can_reject_values(*this);
  kind = classify(*this);
  // A CPU kernel must throw at its call. A GPU reports the failure at a later synchronization,
  // except that `pow` checks a scalar exponent when it is launched.
  if (!plan.kernel->is_builtin || outputs.empty() || crosses_devices(*this) ||
      (may_fail && (plan.device.is_cpu() || plan.op == &ROTE_OP(pow))))
    deferrability = Deferrability::Immediate;
  else if (kind != Kind::Other) deferrability = Deferrability::Deferrable;
}

void BoundKernel::launch(AttrsRef attrs, void* workspace) const {
  const KernelArgs args(launch_inputs, launch_outputs, attrs, workspace);
  if (!needs_slow_path()) [[likely]]
    return plan.launch(args);
  OpTimer timer(*plan.op);
  timer.record_plan(plan);
  if (do_modes_allow_deferral()) run_kernel_modes(plan, args, attrs);
  else OpTimer::launch(plan, args);
}

}  // namespace rote::detail

// Dispatch of op calls that have a sparse operand.
#include "cache/fallbacks.h"
#include "ops/sparse/components.h"
#include "runtime/dispatch/sparse.h"
#include "runtime/registry/registry.h"

namespace rote {
namespace {

using namespace sparse;

std::string format_signature(ArrayRef<Operand> operands) {
  return joined(operands, [](const Operand& operand) {
    if (!operand->defined() || operand->spec().is_wrapped_scalar())
      return std::string(operand->defined() ? "number" : "none");
    return formatted("{} {}", operand->storage_type(), operand->dtype());
  });
}

// Converts `result` to `storage`. If it requires grad, zeros are stored too, so that their gradient
// is kept.
Tensor convert_result(const Tensor& result, StorageType storage) {
  if (result.is_sparse() || storage == StorageType::Dense || !result.requires_grad())
    return convert_storage(result, storage);
  const PatternPtr full_pattern = get_pattern(convert_storage(ones_like(result, kBool), storage));
  return make_sparse_tensor(full_pattern, gather_at_pattern(result, full_pattern));
}

void write(const Tensor& target, const Tensor& result) {
  if (!target.is_sparse()) {
    target.copy_(result.to_dense());
  } else if (result.sizes() != target.sizes()) {
    write(target, result.to_dense().expand(target.sizes()));
  } else {
    overwrite(target, convert_result(result.to(target.options()), target.storage_type()));
  }
}

void write_output(const Output& output, Tensor result) {
  Tensor& target = *output.tensor;
  if (output.request == WriteRequest::Skip || result.is_same(target)) return;
  if (!target.defined()) target = std::move(result);
  else if (output.request == WriteRequest::Add) target.add_(result);
  else write(target, result);
}

void fall_back(const detail::Plan& plan, const OpCall& call) {
  detail::count_fallback(call.op.name(), format_signature(call.inputs));
  SmallVector<const TensorSpec*, 4> needed;
  for (const Operand& input : call.inputs) {
    if (input->defined() && input->is_sparse()) needed.push_back(&input->spec());
  }
  for (const detail::PlannedOutput& output : plan.outputs) {
    if (output.request != WriteRequest::Skip) needed.push_back(&output.spec);
  }
  check_fits_in_memory(needed);

  std::vector<Tensor> inputs;
  for (const Operand& input : call.inputs)
    inputs.push_back(input->defined() ? input->to_dense() : Tensor());
  std::vector<Tensor> results(call.outputs.size());
  std::vector<Output> outputs;
  for (const auto& [target, request] : call.outputs) {
    Tensor& result = results[outputs.size()];
    if (target->defined() && request != WriteRequest::Skip) result = target->to_dense();
    outputs.emplace_back(result, request);
  }
  call_into(call.op, std::vector<Operand>(inputs.begin(), inputs.end()), outputs, call.attrs);

  for (const std::uint32_t i : plan.mutated_inputs) {
    if (call.inputs[i]->is_sparse()) write(*call.inputs[i], inputs[i]);
  }
  for (std::size_t o = 0; o < results.size(); ++o) {
    if (results[o].defined())
      write_output(*call.outputs[o].tensor,
                   plan.outputs[o].provided ? results[o]
                                            : convert_result(results[o], plan.sparse->outputs[o]));
  }
}

}  // namespace

void detail::run_sparse(const Plan& plan, const OpCall& call) {
  const SparsePlan& route = *plan.sparse;
  Tensor result;
  if (route.mode == StorageMode::SparseKernel && call.outputs.size() == 1) {
    const auto& [target, request] = call.outputs[0];
    result = (*route.kernel)({call.op, call.inputs, call.attrs, route.outputs[0], route.dtype,
                              plan.outputs[0].spec.sizes(),
                              request == WriteRequest::Write ? *target : Tensor()});
  }
  if (result.defined()) write_output(call.outputs[0], std::move(result));
  else fall_back(plan, call);
}

Tensor detail::densify_for_view(std::string_view name, const Tensor& sparse) {
  count_fallback(std::string(name), format_signature({sparse}));
  return read_only(sparse.to_dense());
}

void sparse::register_sparse_kernel(std::string_view op,
                                    std::function<PartialStorage(const StorageInference&)> choice,
                                    SparseKernel kernel) {
  const auto rule = [choice = std::move(choice)](const StorageInference& storage) {
    bool has_sparse = false;
    for (std::size_t i = 0; i < storage.input_count(); ++i) {
      if (storage.has_input(i) && !*storage.input(i)) return;
      has_sparse |= storage.has_input(i) && *storage.input(i) != StorageType::Dense;
    }
    const PartialStorage chosen = has_sparse ? choice(storage) : std::nullopt;
    if (chosen) storage.choose_sparse_kernel();
    storage.output().set(chosen.value_or(StorageType::Dense));
  };
  detail::get_or_declare_op(op).storage(rule).set(kSparseKernel, std::move(kernel));
}

}  // namespace rote

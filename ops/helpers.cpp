#include "ops/helpers.h"

#include "rote/autograd.h"

namespace rote {
namespace {

const Op& kRequire =
    define_op("require", "Fails unless every element is true.")
        .input("holds", "A bool tensor.")
        .outputs_from([](AttrsRef) { return Arguments(); })
        .attribute(&RequireAttrs::op, "op", "The function name in the error message.",
                   {.affects = Affects::Plan})
        .attribute(&RequireAttrs::message, "message", "The error message.",
                   {.affects = Affects::Plan})
        .dtype([](const TypeInference& types) { types.input(0).set(kBool); });

}  // namespace

void RequireAttrs::raise() const {
  try {
    throw Error(message);
  } catch (Error& error) {
    error.add_op_context(op, "");
    throw;
  }
}

void require_all(const Tensor& condition, std::string op, std::string message) {
  call_into(kRequire, {condition}, {}, RequireAttrs{std::move(op), std::move(message)});
}

bool broadcast_with(Dims& sizes, IntArrayRef other) {
  while (sizes.size() < other.size()) sizes.insert(0, 1);
  for (std::size_t axis = 0; axis < other.size(); ++axis) {
    int64_t& size = sizes[sizes.size() - other.size() + axis];
    if (size == 1) size = other[axis];
    else if (other[axis] != 1 && other[axis] != size) return false;
  }
  return true;
}

Dims broadcast_sizes(std::string_view name, TensorList tensors) {
  Dims sizes;
  for (const Tensor& tensor : tensors) {
    if (!broadcast_with(sizes, tensor.sizes()))
      fail("{}: the shapes do not broadcast: {}", name,
           joined(tensors, [](const Tensor& each) { return to_string(each.spec()); }));
  }
  return sizes;
}

// Each input is cloned or detached, so that its gradient does not also flow through another input
// that is the same tensor or was computed from it.
void differentiate_decomposition(const Backward& b, std::size_t count,
                                 const std::function<DecomposedOutputs(TensorList)>& parts) {
  const bool is_recorded = Backward::is_recorded();
  std::vector<Tensor> inputs;
  std::vector<Tensor> needed;
  inputs.reserve(count);
  for (std::size_t i = 0; i < count; ++i) {
    const Tensor& input = b.input(i);
    if (b.needs(i)) needed.push_back(is_recorded ? input.clone() : input.detach().requires_grad_());
    inputs.push_back(b.needs(i) ? needed.back() : input);
  }
  const AutoGradMode enable_grad(true);
  const DecomposedOutputs values = parts(inputs);
  std::vector<Tensor> outputs;
  std::vector<Tensor> grads;
  for (std::size_t o = 0; o < values.size(); ++o) {
    if (!b.has_grad(o) || !values[o].requires_grad()) continue;
    outputs.push_back(values[o]);
    grads.push_back(b.grad(o));
  }
  if (outputs.empty()) return;
  const std::vector<Tensor> input_grads =
      autograd::grad(outputs, needed, grads, is_recorded, is_recorded, true);
  const AutoGradMode restore_grad_mode(is_recorded);
  for (std::size_t i = 0, next = 0; i < count; ++i) {
    if (b.needs(i) && input_grads[next++].defined()) b.set(i, input_grads[next - 1]);
  }
}

}  // namespace rote

// Entry points of the backward pass.
#include "base/backward_interceptor.h"
#include "base/fail.h"
#include "rote/amp.h"
#include "rote/autograd.h"
#include "rote/creation.h"
#include "rote/fusion.h"
#include "rote/grad_mode.h"
#include "runtime/autograd/engine.h"
#include "runtime/dispatch/trace_hooks.h"

namespace rote {
namespace {

using detail::Edge;
using Edges = SmallVector<Edge, 2>;

constinit std::atomic<detail::BackwardInterceptor> backward_interceptor = nullptr;

Edges get_gradient_edges(std::string_view name, TensorList tensors) {
  Edges edges;
  for (const Tensor& tensor : tensors) {
    if (edges.push_back(detail::get_gradient_edge(tensor.get())).node() == nullptr)
      fail("{}: this {} does not require a gradient", name, tensor.spec());
  }
  return edges;
}

Tensor make_root_gradient(std::string_view name, const Tensor& output, const Tensor& grad_output) {
  if (!grad_output.defined() && output.numel() != 1)
    fail("{}: a {} needs an explicit gradient; it may be omitted only if numel is 1", name,
         output.spec());
  if (!grad_output.defined()) return ones(output.sizes(), output.options());
  if (grad_output.sizes() != output.sizes())
    fail("{}: shape mismatch: the output is {}, but its gradient is {}", name, output.spec(),
         grad_output.spec());
  return (GradMode::is_enabled() ? grad_output : grad_output.detach()).to(output.options());
}

std::vector<Tensor> run_backward(std::string_view name, TensorList outputs, TensorList gradients,
                                 TensorList inputs, std::optional<bool> retain_graph,
                                 bool create_graph) {
  if (!gradients.empty() && gradients.size() != outputs.size())
    fail("{}: got {} tensors but {} gradients", name, outputs.size(), gradients.size());
  const Edges roots = get_gradient_edges(name, outputs);
  const Edges targets = get_gradient_edges(name, inputs);
  const AutoGradMode mode(create_graph);
  const AutocastGuard no_autocast(std::nullopt);
  std::optional<detail::DeferralScope> deferral_scope;
  if (detail::take_backward_deferral_hint()) deferral_scope.emplace();
  detail::GraphTask graph_task;
  if (!targets.empty()) graph_task.set_targets(roots, targets);
  for (std::size_t o = 0; o < outputs.size(); ++o)
    graph_task.add(roots[o], make_root_gradient(name, outputs[o],
                                                gradients.empty() ? Tensor() : gradients[o]));
  graph_task.run(retain_graph.value_or(create_graph));
  if (deferral_scope) deferral_scope->finish();
  return graph_task.take_captured_grads();
}

}  // namespace

void Tensor::backward(const Tensor& gradient, std::optional<bool> retain_graph,
                      bool create_graph) const {
  autograd::backward(*this, gradient, retain_graph, create_graph);
}

void autograd::backward(TensorList tensors, TensorList grad_tensors,
                        std::optional<bool> retain_graph, bool create_graph) {
  const auto run = [&] {
    run_backward("backward", tensors, grad_tensors, {}, retain_graph, create_graph);
  };
  const detail::BackwardInterceptor intercept = backward_interceptor;
  if (intercept == nullptr) return run();
  std::optional<std::unordered_set<const detail::Node*>> leaves;
  const auto reaches = [&](const Tensor& leaf) {
    if (!leaves) leaves = detail::find_reachable_leaves(get_gradient_edges("backward", tensors));
    return leaves->contains(detail::get_gradient_edge(leaf.get()).node());
  };
  intercept({run, reaches, create_graph});
}

void detail::set_backward_interceptor(BackwardInterceptor interceptor) {
  backward_interceptor = interceptor;
}

std::vector<Tensor> autograd::grad(TensorList outputs, TensorList inputs, TensorList grad_outputs,
                                   std::optional<bool> retain_graph, bool create_graph,
                                   bool allow_unused) {
  if (inputs.empty()) fail("grad: inputs must not be empty");
  std::vector<Tensor> input_grads =
      run_backward("grad", outputs, grad_outputs, inputs, retain_graph, create_graph);
  for (std::size_t i = 0; i < input_grads.size() && !allow_unused; ++i) {
    if (!input_grads[i].defined())
      fail("grad: the outputs do not depend on input {}; set allow_unused=true to permit this", i);
  }
  return input_grads;
}

}  // namespace rote

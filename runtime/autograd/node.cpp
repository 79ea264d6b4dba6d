#include "runtime/autograd/node.h"

#include <algorithm>

#include "runtime/tensor/storage.h"

namespace rote::detail {
namespace {

// A logical clock, so that threads share no counter.
[[gnu::tls_model("initial-exec")]] constinit thread_local std::uint64_t clock = 0;
[[gnu::tls_model("initial-exec")]] constinit thread_local Node* to_delete = nullptr;
[[gnu::tls_model("initial-exec")]] constinit thread_local bool deleting = false;

}  // namespace

void Edge::attach_to(TensorImpl& impl) && {
  const Edge previous = adopt(std::exchange(impl.node, std::exchange(node_, nullptr)));
  impl.output_index = output_;
  impl.requires_grad = true;
}

void Node::assign_sequence_number(Device device) {
  if (device.is_cuda()) [[unlikely]]
    stream = cuda::current_stream(device);
  std::uint64_t latest = clock;
  for (const Edge& edge : edges_) {
    if (edge.node() != nullptr) latest = std::max(latest, edge.node()->sequence_number_);
  }
  sequence_number_ = clock = latest + 1;
}

Tensor alias_with_grad_fn(const Tensor& tensor, Edge grad_fn) {
  Tensor result = alias(tensor.get());
  if (grad_fn.node() != nullptr) std::move(grad_fn).attach_to(*result.impl());
  return result;
}

Tensor conform_gradient(Tensor gradient, const TensorSpec& spec) {
  if (gradient.sizes() != spec.sizes()) gradient = gradient.sum_to_size(spec.sizes());
  if (gradient.dtype() != spec.dtype() || gradient.device() != spec.device())
    gradient = gradient.to(spec.device(), spec.dtype());
  return gradient;
}

// Deleting a node releases its edges. Deletion is iterative, because recursion could overflow the
// stack on a deep graph.
void release(Node* node) noexcept {
  if (!node->refs.release()) return;
  node->next_to_delete_ = std::exchange(to_delete, node);
  if (std::exchange(deleting, true)) return;
  while (to_delete != nullptr) delete std::exchange(to_delete, to_delete->next_to_delete_);
  deleting = false;
}

}  // namespace rote::detail

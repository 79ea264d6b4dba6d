// Gradient accumulation in leaves, `retain_grad` and tensor hooks.
#include <algorithm>
#include <mutex>

#include "base/fail.h"
#include "rote/autograd.h"
#include "rote/creation.h"
#include "rote/grad_mode.h"
#include "runtime/autograd/node.h"
#include "runtime/dispatch/autocast.h"
#include "runtime/tensor/storage.h"

namespace rote {
namespace {

using namespace detail;

// Accumulates a leaf's gradient. Holds no reference to the tensor, so no cycle can form.
class LeafNode final : public Node {
 public:
  explicit LeafNode(const TensorSpec& spec) : layout(spec.densified()) {}

  void backward(Tensor* grads, GraphTask&) override {
    Tensor& incoming = grads[0];
    if (incoming.sizes() != layout.sizes())
      fail("backward: a leaf is now {}, but was recorded as {}", layout, incoming.spec());
    if (GradMode::is_enabled() || (grad.defined() ? grad : incoming).is_sparse())
      grad = grad.defined() ? grad + incoming : incoming.clone();
    else if (grad.defined()) grad.add_(incoming);
    else if (incoming.spec() == layout && is_sole_owner(incoming.get())) grad = std::move(incoming);
    else grad = empty(layout).copy_(incoming);
  }

  TensorSpec layout;  // An optimizer is fastest when the gradient is laid out like the leaf.
  Tensor grad;
};

LeafNode* get_leaf_node(const TensorImpl& impl) {
  return is_leaf_node(impl.node) ? static_cast<LeafNode*>(impl.node) : nullptr;
}

LeafNode& ensure_leaf_node(TensorImpl& impl) {
  if (!is_leaf_node(impl.node)) {
    auto* node = new LeafNode(impl.spec);
    clear_autograd_meta(impl);
    impl.node = node;
    impl.output_index = 0;
  }
  return *get_leaf_node(impl);
}

// Calls `use(observers, output)` on the tensor's current node, with the node's lock held.
template <class Use>
auto with_observers(const Tensor& tensor, std::string_view caller_name, const Use& use) {
  const Edge edge = get_gradient_edge(tensor.get());
  if (edge.node() == nullptr)
    fail("{}: this {} does not require a gradient", caller_name, tensor.spec());
  Node& node = *edge.node();
  const std::scoped_lock lock(node.lock);
  if (!node.observers) node.observers = std::make_unique<std::vector<Observer>>();
  return use(*node.observers, edge.output());
}

Observer* find_retain_grad_hook(std::vector<Observer>& observers, std::uint32_t output) {
  const auto found = std::ranges::find_if(observers, [&](const Observer& observer) {
    return observer.output == output && !observer.hook;
  });
  return found != observers.end() ? &*found : nullptr;
}

}  // namespace

unsigned Tensor::add_hook(std::function<Tensor(const Tensor&)> hook) const {
  static constinit std::atomic<unsigned> last_id{0};
  return with_observers(
      *this, "register_hook", [&](std::vector<Observer>& observers, std::uint32_t output) {
        return observers.emplace_back(Observer{output, ++last_id, std::move(hook)}).id;
      });
}

void Tensor::remove_hook(unsigned id) const {
  with_observers(*this, "remove_hook", [&](std::vector<Observer>& observers, std::uint32_t) {
    if (id == 0 ||
        std::erase_if(observers, [&](const Observer& observer) { return observer.id == id; }) == 0)
      fail("remove_hook: this tensor has no hook {}", id);
  });
}

void Tensor::retain_grad() const {
  with_observers(*this, "retain_grad", [&](std::vector<Observer>& observers, std::uint32_t output) {
    if (!is_leaf() && find_retain_grad_hook(observers, output) == nullptr)
      observers.push_back({output, 0, {}});
  });
}

bool detail::is_rooted_in_leaf(const TensorImpl& impl) { return is_leaf_node(impl.root().node); }

bool Tensor::is_leaf() const { return !get().root().requires_grad || is_leaf_node(impl_->node); }

const Tensor& Tensor::requires_grad_(bool required) const {
  if (!is_leaf()) {
    if (!required) fail("requires_grad_: only a leaf can stop requiring a gradient; use detach()");
    return *this;
  }
  if (required && !is_floating_point())
    fail("requires_grad_: only floating-point tensors have gradients, not {}", spec());
  if (required) ensure_leaf_node(*impl_);
  impl_->requires_grad = required;
  return *this;
}

Tensor Tensor::grad() const {
  LeafNode* leaf = get_leaf_node(get());
  if (leaf == nullptr && !requires_grad()) return {};
  if (leaf == nullptr) {
    return with_observers(*this, "grad",
                          [](std::vector<Observer>& observers, std::uint32_t output) {
                            const Observer* retain_hook = find_retain_grad_hook(observers, output);
                            return retain_hook != nullptr ? retain_hook->retained_grad : Tensor();
                          });
  }
  const std::scoped_lock lock(leaf->lock);
  return leaf->grad;
}

Tensor& Tensor::mutable_grad() const {
  if (!is_leaf()) fail("mutable_grad: only a leaf tensor accumulates a gradient");
  return ensure_leaf_node(*impl_).grad;
}

void autograd::clear_grad(const Tensor& leaf) {
  if (LeafNode* node = get_leaf_node(leaf.get())) node->grad = Tensor();
}

void Tensor::set_data(const Tensor& other) const {
  if (!is_leaf()) fail("set_data: this tensor is the result of a recorded op; detach it first");
  if (requires_grad() && !other.is_floating_point())
    fail("set_data: a tensor that requires a gradient cannot become {}", other.spec());
  if (is_same(other)) return;
  rebind(*impl_, other.get());
  if (LeafNode* leaf = get_leaf_node(*impl_)) leaf->layout = spec().densified();
  else clear_autograd_meta(*impl_);
}

}  // namespace rote

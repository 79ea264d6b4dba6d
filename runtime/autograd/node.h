// The autograd graph. Edges point from a result to the nodes of its inputs.
#pragma once

#include <atomic>
#include <optional>
#include <thread>

#include "rote/cuda.h"
#include "runtime/dispatch/autograd_hooks.h"

namespace rote::detail {

/// An owning reference to one output of a node. Empty if no gradient is required.
class Edge {
 public:
  Edge() = default;
  static Edge adopt(Node* node, std::uint32_t output = 0) { return {node, output}; }
  static Edge share(Node* node, std::uint32_t output);
  Edge(Edge&& other) noexcept
      : node_(std::exchange(other.node_, nullptr)), output_(other.output_) {}
  Edge& operator=(Edge&&) = delete;
  ~Edge() {
    if (node_ != nullptr) detail::release(node_);
  }

  Node* node() const { return node_; }
  std::uint32_t output() const { return output_; }
  Edge copy() const { return node_ != nullptr ? share(node_, output_) : Edge(); }
  /// Sets the tensor's grad_fn to this edge.
  void attach_to(TensorImpl& impl) &&;

 private:
  Edge(Node* node, std::uint32_t output) : node_(node), output_(output) {}

  Node* node_ = nullptr;
  std::uint32_t output_ = 0;
};

/// Held briefly and almost never contended.
class SpinLock {
 public:
  void lock() {
    while (held_.exchange(true, std::memory_order_acquire)) std::this_thread::yield();
  }
  void unlock() { held_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> held_{false};
};

/// A hook or `retain_grad` request on the gradient of one output of a node.
struct Observer {
  std::uint32_t output;
  unsigned id;
  std::function<Tensor(const Tensor&)> hook;  ///< Empty for `retain_grad`.
  Tensor retained_grad = {};
};

class Node : public Pooled {
 public:
  virtual ~Node() = default;

  virtual std::size_t output_count() const { return 1; }
  /// Propagates the output gradients `grads`, of which at least one is defined, along the edges.
  virtual void backward(Tensor* grads, GraphTask& graph_task) = 0;
  virtual void free_saved() {}

  /// Greater than that of every node that this node depends on; zero for a leaf.
  std::uint64_t sequence_number() const { return sequence_number_; }
  const Edge& edge(std::size_t i) const { return edges_[i]; }
  ArrayRef<Edge> edges() const { return edges_; }

  RefCount refs;
  SpinLock lock;                       ///< Two threads may run backward passes through one node.
  std::optional<cuda::Stream> stream;  ///< The forward stream, also used for backward.
  std::unique_ptr<std::vector<Observer>> observers;  ///< Guarded by `lock`.

 protected:
  void add_edge(Edge edge) { edges_.push_back(std::move(edge)); }
  /// Call after the last `add_edge`. Also records the current stream of the forward `device`.
  void assign_sequence_number(Device device);

 private:
  friend void release(Node* node) noexcept;

  std::uint64_t sequence_number_ = 0;
  Node* next_to_delete_ = nullptr;
  SmallVector<Edge, 3> edges_;
};

inline Edge Edge::share(Node* node, std::uint32_t output) {
  node->refs.retain();
  return {node, output};
}

inline bool is_leaf_node(const Node* node) {
  return node != nullptr && node->sequence_number() == 0;
}

Edge get_view_gradient_edge(TensorImpl& view);

/// Returns the edge that receives the tensor's gradient, or an empty edge if it requires none.
inline Edge get_gradient_edge(TensorImpl& impl) {
  if (!impl.root().requires_grad) return {};
  return impl.base == nullptr ? Edge::share(impl.node, impl.output_index)
                              : get_view_gradient_edge(impl);
}

/// Returns an alias of `tensor` with a new TensorImpl, whose grad_fn is the (possibly empty) edge.
Tensor alias_with_grad_fn(const Tensor& tensor, Edge grad_fn);

/// Reduces `gradient` to the shape of `spec`, and converts it to the dtype and device of `spec`.
Tensor conform_gradient(Tensor gradient, const TensorSpec& spec);

/// Throws unless a write to `view` can be recorded on its base. See Note [View autograd].
void require_traceable(const TensorImpl& view);
/// Updates the base's grad_fn after `view` was overwritten with the result at `written`.
void record_write_through(const TensorImpl& view, Edge written);

}  // namespace rote::detail

// The state of one backward pass: the ready queue and its gradient buffers.
#pragma once

#include <map>
#include <unordered_map>
#include <unordered_set>

#include "base/pool.h"
#include "runtime/autograd/node.h"

namespace rote::detail {

std::unordered_set<const Node*> find_reachable_leaves(ArrayRef<Edge> roots);

class GraphTask {
 public:
  /// Restricts the pass to capturing the gradients at `targets`. No leaf's `grad()` is modified.
  void set_targets(ArrayRef<Edge> roots, ArrayRef<Edge> targets);
  /// Returns one gradient per target; undefined for a target that was not reached.
  std::vector<Tensor> take_captured_grads() { return std::move(captured_grads_); }
  bool is_target(const Node* node) const { return target_nodes_.contains(node); }
  /// Whether a gradient along `edge` would be used.
  bool needs_gradient(const Edge& edge) const {
    return edge.node() != nullptr &&
           (targets_.empty() || nodes_to_execute_.contains(edge.node()) || is_target(edge.node()));
  }

  /// Accumulates `gradient`, which has the shape and dtype of the output that `edge` refers to.
  /// Discards it if the edge needs no gradient.
  void add(const Edge& edge, Tensor gradient);
  /// Like the overload above, but first reduces and converts `gradient` to `spec` as needed.
  void add(const Edge& edge, Tensor gradient, const TensorSpec& spec);
  /// Returns the gradient accumulated for `edge` if it can be updated in place, otherwise null.
  Tensor* find_writable(const Edge& edge);

  /// Runs nodes in descending sequence number, so that each node's gradients are fully accumulated
  /// before it runs. Leaves run last, so a failure in another node modifies no leaf's `grad()`.
  /// A leaf's hooks, however, run as soon as its gradient is fully accumulated.
  void run(bool retain_graph);

 private:
  using QueueKey = std::pair<std::uint64_t, Node*>;
  using Grads = SmallVector<Tensor, 2>;

  void run_hooks(Node& node, Tensor* grads) const;
  std::vector<QueueKey> find_observed_leaves() const;
  void run_leaf_hooks();
  static QueueKey make_queue_key(const Edge& edge) {
    return {edge.node()->sequence_number(), edge.node()};
  }

  std::map<QueueKey, Grads, std::greater<>, PoolAllocator<std::pair<const QueueKey, Grads>>>
      ready_queue_;
  ArrayRef<Edge> targets_;
  std::unordered_multimap<const Node*, std::size_t> target_nodes_;  // To indices in `targets_`.
  std::unordered_set<const Node*> nodes_to_execute_;  // Nodes with a non-empty path to a target.
  std::vector<Tensor> captured_grads_;
  bool has_observed_leaf_ = false;
  // Leaves whose hooks have not run yet, sorted by the sequence number of the last node to
  // accumulate into each.
  std::optional<std::vector<QueueKey>> observed_leaves_;
  std::unordered_set<const Node*> early_hooked_leaves_;
};

}  // namespace rote::detail

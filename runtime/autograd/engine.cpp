#include "runtime/autograd/engine.h"

#include <algorithm>
#include <mutex>
#include <unordered_map>

#include "base/fail.h"
#include "rote/functions.h"
#include "runtime/dispatch/modes.h"
#include "runtime/tensor/storage.h"

namespace rote::detail {
namespace {

// Returns the nodes reachable from `nodes`, inclusive, whose sequence number exceeds `cutoff`.
std::vector<const Node*> find_reachable_nodes(std::vector<const Node*> nodes,
                                              std::uint64_t cutoff) {
  std::erase_if(nodes, [&](const Node* node) { return node->sequence_number() <= cutoff; });
  std::unordered_set<const Node*> seen(nodes.begin(), nodes.end());
  for (std::size_t next = 0; next < nodes.size(); ++next) {
    for (const Edge& edge : nodes[next]->edges()) {
      if (edge.node() != nullptr && edge.node()->sequence_number() > cutoff &&
          seen.insert(edge.node()).second)
        nodes.push_back(edge.node());
    }
  }
  return nodes;
}

bool is_observed_leaf(const Node* node) { return is_leaf_node(node) && node->observers; }

}  // namespace

std::unordered_set<const Node*> find_reachable_leaves(ArrayRef<Edge> roots) {
  std::unordered_set<const Node*> leaves;
  std::vector<const Node*> starts;
  for (const Edge& root : roots) {
    if (is_leaf_node(root.node())) leaves.insert(root.node());
    else starts.push_back(root.node());
  }
  for (const Node* node : find_reachable_nodes(std::move(starts), 0)) {
    for (const Edge& edge : node->edges()) {
      if (is_leaf_node(edge.node())) leaves.insert(edge.node());
    }
  }
  return leaves;
}

void GraphTask::set_targets(ArrayRef<Edge> roots, ArrayRef<Edge> targets) {
  targets_ = targets;
  captured_grads_.resize(targets.size());
  std::uint64_t earliest = UINT64_MAX;
  for (const Edge& target : targets) {
    target_nodes_.emplace(target.node(), &target - targets.begin());
    earliest = std::min(earliest, target.node()->sequence_number());
  }

  std::vector<const Node*> starts;
  for (const Edge& root : roots) starts.push_back(root.node());
  std::vector<const Node*> reached = find_reachable_nodes(std::move(starts), earliest);
  std::ranges::sort(reached, {}, &Node::sequence_number);
  for (const Node* node : reached) {
    if (std::ranges::any_of(node->edges(), [&](const Edge& edge) { return needs_gradient(edge); }))
      nodes_to_execute_.insert(node);
  }
}

void GraphTask::add(const Edge& edge, Tensor gradient) {
  if (!needs_gradient(edge)) return;
  has_observed_leaf_ |= is_observed_leaf(edge.node());
  Tensor& sum = ready_queue_.try_emplace(make_queue_key(edge), edge.node()->output_count())
                    .first->second[edge.output()];
  sum = sum.defined() ? std::move(gradient) + std::move(sum) : std::move(gradient);
}

void GraphTask::add(const Edge& edge, Tensor gradient, const TensorSpec& spec) {
  const bool only_dtype_differs = gradient.dtype() != spec.dtype() && !gradient.is_sparse() &&
                                  gradient.sizes() == spec.sizes() &&
                                  gradient.device() == spec.device();
  // A single kernel then converts and accumulates.
  const Tensor* sum = only_dtype_differs ? find_writable(edge) : nullptr;
  if (sum != nullptr) sum->add_(gradient);
  else add(edge, conform_gradient(std::move(gradient), spec));
}

Tensor* GraphTask::find_writable(const Edge& edge) {
  const auto found = grad_enabled ? ready_queue_.end() : ready_queue_.find(make_queue_key(edge));
  if (found == ready_queue_.end()) return nullptr;
  Tensor& sum = found->second[edge.output()];
  return sum.defined() && is_sole_owner(sum.get()) && sum.spec().is_dense() ? &sum : nullptr;
}

// Hooks run without the node's lock, because they may call the tensor's `grad()`.
void GraphTask::run_hooks(Node& node, Tensor* grads) const {
  std::unique_lock lock(node.lock);
  const std::vector<Observer> observers = *node.observers;
  lock.unlock();
  for (const Observer& observer : observers) {
    Tensor& grad = grads[observer.output];
    if (!observer.hook || !grad.defined()) continue;
    Tensor replacement = observer.hook(grad);
    if (!replacement.defined()) continue;
    if (replacement.sizes() != grad.sizes() || replacement.dtype() != grad.dtype() ||
        replacement.device() != grad.device())
      fail("backward: a hook returned {}, expected {}", replacement.spec(), grad.spec());
    grad = std::move(replacement);
  }
  lock.lock();
  for (Observer& observer : *node.observers) {
    const Tensor& grad = grads[observer.output];
    // Detach, because a grad_fn that references this node would form a reference cycle.
    if (!observer.hook && grad.defined() && targets_.empty())
      observer.retained_grad = observer.retained_grad.defined()
                                   ? observer.retained_grad + grad.detach()
                                   : grad.detach().clone();
  }
}

std::vector<GraphTask::QueueKey> GraphTask::find_observed_leaves() const {
  std::vector<QueueKey> leaves;
  std::unordered_map<const Node*, std::size_t> leaf_indices;
  const auto record_use = [&](Node* node, std::uint64_t use_sequence_number) {
    if (!is_observed_leaf(node)) return;
    const auto [entry, is_new] = leaf_indices.try_emplace(node, leaves.size());
    if (is_new) leaves.emplace_back(use_sequence_number, node);
    else leaves[entry->second].first = std::min(leaves[entry->second].first, use_sequence_number);
  };
  std::vector<const Node*> starts;
  for (const auto& [key, grads] : ready_queue_) {
    starts.push_back(key.second);
    record_use(key.second, UINT64_MAX);
  }
  for (const Node* node : find_reachable_nodes(std::move(starts), 0)) {
    for (const Edge& edge : node->edges()) record_use(edge.node(), node->sequence_number());
  }
  std::ranges::stable_sort(leaves, {}, &QueueKey::first);
  return leaves;
}

void GraphTask::run_leaf_hooks() {
  if (!observed_leaves_) observed_leaves_ = find_observed_leaves();
  const std::uint64_t next_sequence_number = ready_queue_.begin()->first.first;
  while (!observed_leaves_->empty() && observed_leaves_->back().first > next_sequence_number) {
    Node* leaf = observed_leaves_->back().second;
    observed_leaves_->pop_back();
    const auto found = ready_queue_.find({0, leaf});
    if (found == ready_queue_.end()) continue;
    early_hooked_leaves_.insert(leaf);
    run_hooks(*leaf, found->second.data());
  }
}

void GraphTask::run(bool retain_graph) {
  while (!ready_queue_.empty()) {
    const InlineCallScope call_scope;
    if (has_observed_leaf_) [[unlikely]]
      run_leaf_hooks();
    const auto next = ready_queue_.extract(ready_queue_.begin());
    Node& node = *next.key().second;
    Tensor* grads = next.mapped().data();
    std::optional<cuda::StreamGuard> stream_guard;
    if (node.stream) stream_guard.emplace(*node.stream);
    if (node.observers && !early_hooked_leaves_.contains(&node)) [[unlikely]]
      run_hooks(node, grads);
    if (!targets_.empty()) {
      for (auto [entry, end] = target_nodes_.equal_range(&node); entry != end; ++entry)
        captured_grads_[entry->second] = grads[targets_[entry->second].output()];
      if (!nodes_to_execute_.contains(&node)) continue;
    }
    const std::scoped_lock lock(node.lock);
    node.backward(grads, *this);
    if (!retain_graph) node.free_saved();
  }
}

}  // namespace rote::detail

#include "train/distributed/replica.h"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <numeric>

#include "base/fail.h"
#include "train/distributed/consistency_check.h"

namespace rote::distributed::detail {
namespace {

struct ReplicaRegistry {
  std::mutex mutex;
  std::vector<std::weak_ptr<Replica>> replicas;
  int last_id = 0;
};

ReplicaRegistry& get_registry() {
  static auto* const registry = new ReplicaRegistry;
  return *registry;
}

// In the order of their creation, which is the same on all ranks.
std::vector<std::shared_ptr<Replica>> get_live_replicas() {
  const std::scoped_lock lock(get_registry().mutex);
  std::vector<std::shared_ptr<Replica>> live;
  std::erase_if(get_registry().replicas, [&](const std::weak_ptr<Replica>& replica) {
    if (live.emplace_back(replica.lock())) return false;
    live.pop_back();
    return true;
  });
  return live;
}

// The replicas that this thread's averaged pass has reached, or null outside such a pass.
constinit thread_local std::vector<const Replica*>* reached_replicas = nullptr;

}  // namespace

std::shared_ptr<Replica> Replica::create(const nn::Module& module, int64_t bucket_bytes) {
  rote::detail::set_backward_interceptor(intercept_backward);
  const std::scoped_lock lock(get_registry().mutex);
  auto replica = std::make_shared<Replica>(module, bucket_bytes, ++get_registry().last_id);
  get_registry().replicas.push_back(replica);
  return replica;
}

Replica::Replica(nn::Module module, int64_t bucket_bytes, int id)
    : module_(std::move(module)), plan_{module_.parameters(), bucket_bytes}, id_(id) {
  for (const Tensor& parameter : plan_.parameters) specs_.push_back(parameter.spec());
}

void Replica::intercept_backward(const rote::detail::BackwardPass& pass) {
  std::vector<std::shared_ptr<Replica>> reached;
  for (const std::shared_ptr<Replica>& replica : get_live_replicas()) {
    const bool is_known =
        reached_replicas != nullptr && std::ranges::contains(*reached_replicas, replica.get());
    if (is_known || std::ranges::none_of(replica->plan_.parameters, pass.reaches)) continue;
    if (replica->suspension_count_ > 0) replica->has_local_gradients_ = true;
    else reached.push_back(replica);
  }
  if (reached.empty()) return pass.run();
  if (pass.creates_graph)
    fail(
        "DataParallel: the mean over ranks is not differentiable; use autograd::grad for "
        "create_graph=true");
  const auto run_pass = [&] {
    for (const std::shared_ptr<Replica>& replica : reached)
      reached_replicas->push_back(replica.get());
    pass.run();
  };
  if (reached_replicas != nullptr) run_pass();
  else reached[0]->run_averaged_pass(run_pass, 1);
}

// Only this replica's buckets are sent during the pass. Those of several replicas would become
// ready in an order that can differ between ranks.
double Replica::run_averaged_pass(const std::function<void()>& run_pass, double weight) {
  require_unchanged();
  const std::vector<double> weights =
      check_ranks_match(formatted("the backward pass of DataParallel number {}", id_), weight);
  for (std::size_t r = 0; r < weights.size(); ++r) {
    if (!std::isfinite(weights[r]) || weights[r] < 0)
      fail("DataParallel: rank {}'s weight is {}, but must be finite and at least 0", r,
           weights[r]);
  }
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  if (total == 0) return total;

  std::vector<const Replica*> reached = {this};
  const auto restore = [previous = std::exchange(reached_replicas, &reached)](const Replica*) {
    reached_replicas = previous;
  };
  const std::unique_ptr<const Replica, decltype(restore)> restore_guard(this, restore);
  average_gradients(run_pass, weight / total);
  for (const std::shared_ptr<Replica>& other : get_live_replicas()) {
    if (other.get() != this)
      other->average_if_any_rank_needs(std::ranges::contains(reached, other.get()), weight / total);
  }
  return total;
}

void Replica::average_local_gradients() {
  for (const std::shared_ptr<Replica>& replica : get_live_replicas())
    replica->average_if_any_rank_needs(replica->has_local_gradients_, 1.0 / world_size());
}

void Replica::require_unchanged() const {
  for (std::size_t p = 0; p < specs_.size(); ++p) {
    const TensorSpec& current = plan_.parameters[p].spec();
    if (current != specs_[p])
      fail(
          "DataParallel: a parameter that was {} is now {}, or has another layout; convert the "
          "module before wrapping it",
          specs_[p], current);
  }
}

void Replica::average_gradients(const std::function<void()>& run_pass, double fraction) {
  Reducer(plan_, fraction).run(run_pass);
  has_local_gradients_ = false;
}

void Replica::average_if_any_rank_needs(bool is_needed, double fraction) {
  const std::vector<double> needs = check_ranks_match(
      formatted("the gradients of DataParallel number {}", id_), is_needed ? 1 : 0);
  if (!std::ranges::contains(needs, 1)) return;
  require_unchanged();
  average_gradients([] {}, fraction);
}

}  // namespace rote::distributed::detail

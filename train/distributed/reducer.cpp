#include "train/distributed/reducer.h"

#include <algorithm>

#include "base/fail.h"
#include "rote/grad_mode.h"
#include "train/distributed/consistency_check.h"

namespace rote::distributed {
namespace {

constexpr int64_t kFirstBucketBytes = int64_t{512} << 10;

}  // namespace

Reducer::Reducer(BucketPlan& plan, double weight)
    : plan_(plan),
      weight_(weight),
      local_grads_(plan.parameters.size()),
      statuses_(plan.parameters.size()) {
  final_grads_.reserve(plan_.parameters.size());
  for (const Tensor& parameter : plan_.parameters)
    final_grads_.push_back(std::exchange(parameter.mutable_grad(), {}));
}

Reducer::~Reducer() {
  for (const auto& [parameter, id] : hooks_) parameter.remove_hook(id);
  for (std::size_t p = 0; p < final_grads_.size(); ++p)
    plan_.parameters[p].mutable_grad() = std::move(final_grads_[p]);
}

void Reducer::run(const std::function<void()>& run_pass) {
  const NoGradGuard no_grad;
  propagate_failure("backward", [&] { backward(run_pass); });
  const std::vector<GradientStatus> statuses = all_reduce_statuses();
  add_buckets(statuses);

  std::vector<Tensor> means = final_grads_;
  for (Bucket& bucket : plan_.buckets) {
    const std::vector<Tensor> sums = bucket.receive();
    for (std::size_t m = 0; m < sums.size(); ++m) {
      const std::size_t p = bucket.parameter_indices()[m];
      if (statuses[p].kind == GradientKind::Dense) means[p] = sums[m];
    }
  }
  for (std::size_t p = 0; p < means.size(); ++p) {
    if (statuses[p].kind == GradientKind::RowSparse) means[p] = average_sparse_gradient(p);
  }
  final_grads_ = std::move(means);
}

// Every bucket is sent even after an exception, since the other ranks send theirs.
void Reducer::backward(const std::function<void()>& run_pass) {
  std::exception_ptr failure;
  try {
    for (std::size_t p = 0; p < local_grads_.size(); ++p) {
      const Tensor& parameter = plan_.parameters[p];
      if (!parameter.requires_grad()) mark_ready(p, {});
      else
        hooks_.emplace_back(parameter, parameter.register_hook(
                                           [this, p](const Tensor& grad) { mark_ready(p, grad); }));
    }
    if (weight_ > 0) run_pass();
  } catch (...) {
    failure = std::current_exception();
  }
  for (std::size_t p = 0; p < local_grads_.size(); ++p) {
    if (statuses_[p].ready_order == 0) mark_ready(p, {});
  }
  if (failure) std::rethrow_exception(failure);
}

void Reducer::mark_ready(std::size_t parameter, const Tensor& gradient) {
  if (statuses_[parameter].ready_order != 0)
    fail("DataParallel: parameter {} received a second gradient, from a nested backward pass",
         plan_.parameters[parameter].spec());
  Tensor& local = local_grads_[parameter] = gradient;
  if (const Tensor& accumulated = final_grads_[parameter]; accumulated.defined() && weight_ > 0)
    local = local.defined() ? accumulated + local : accumulated;
  const GradientKind kind = !local.defined() ? GradientKind::None
                            : local.storage_type() == StorageType::RowSparse
                                ? GradientKind::RowSparse
                                : GradientKind::Dense;
  statuses_[parameter] = {kind, ++ready_count_};
  send_ready_buckets();
}

// Buckets are sent in the same order on all ranks, regardless of which is ready first.
void Reducer::send_ready_buckets() {
  for (; buckets_sent_ < plan_.buckets.size(); ++buckets_sent_) {
    Bucket& bucket = plan_.buckets[buckets_sent_];
    // The last member is the likeliest to be missing.
    if (std::any_of(bucket.parameter_indices().rbegin(), bucket.parameter_indices().rend(),
                    [&](std::size_t p) { return statuses_[p].ready_order == 0; }))
      return;
    bucket.send(local_grads_, weight_);
    // Releases the gradients: autograd would copy, not move, a shared one into its leaf.
    for (const std::size_t p : bucket.parameter_indices()) {
      if (statuses_[p].kind == GradientKind::Dense) local_grads_[p] = Tensor();
    }
  }
}

std::vector<Reducer::GradientStatus> Reducer::all_reduce_statuses() {
  const auto as_tensor = [](std::vector<GradientStatus>& statuses) {
    return from_blob(statuses.data(), 2 * std::ssize(statuses), kInt32);
  };
  std::vector<GradientStatus> local = statuses_;
  std::vector<GradientStatus> all(local.size());
  std::ranges::replace(local, GradientKind::None, GradientStatus(), &GradientStatus::kind);
  mpi_transport().all_reduce(as_tensor(local), as_tensor(all), ReduceOp::Max);
  mpi_transport().finish();
  return all;
}

void Reducer::add_buckets(const std::vector<GradientStatus>& statuses) {
  std::vector<bool> has_bucket(statuses.size());
  for (const Bucket& bucket : plan_.buckets) {
    for (const std::size_t p : bucket.parameter_indices()) has_bucket[p] = true;
  }
  std::vector<std::size_t> unassigned;
  for (std::size_t p = 0; p < statuses.size(); ++p) {
    if (statuses[p].kind == GradientKind::Dense && !has_bucket[p]) unassigned.push_back(p);
  }
  std::ranges::stable_sort(unassigned, {}, [&](std::size_t p) { return statuses[p].ready_order; });
  const int64_t bytes = plan_.bucket_bytes;
  std::ranges::move(
      make_buckets(unassigned, plan_.parameters, std::min(bytes, kFirstBucketBytes), bytes),
      std::back_inserter(plan_.buckets));
  send_ready_buckets();
}

// row_sparse_tensor sums the duplicate rows that come from different ranks.
Tensor Reducer::average_sparse_gradient(std::size_t parameter) const {
  const Tensor& table = plan_.parameters[parameter];
  const Tensor& local = local_grads_[parameter];
  const Tensor rows =
      local.defined() ? local.row_indices() : empty(0, table.options().dtype(kInt64));
  const Tensor values = local.defined() ? local.values() * weight_ : table.slice(0, 0, 0);
  const Tensor all_rows = cat(all_gather(rows));
  return row_sparse_tensor(all_rows, cat(all_gather(values)), table.sizes());
}

}  // namespace rote::distributed

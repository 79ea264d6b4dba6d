// One rank's copy of a module under DataParallel, and the backward passes that reach it.
#pragma once

#include <atomic>

#include "base/backward_interceptor.h"
#include "train/distributed/reducer.h"

namespace rote::distributed::detail {

class Replica {
 public:
  /// While the replica exists, each backward pass that reaches its parameters is averaged.
  static std::shared_ptr<Replica> create(const nn::Module& module, int64_t bucket_bytes);
  Replica(nn::Module module, int64_t bucket_bytes, int id);

  const nn::Module& get_module() const { return module_; }

  /// Calls `run_pass`, and averages the gradients of this replica and of each other one that the
  /// pass reaches on any rank. Returns the sum of the ranks' weights.
  double run_averaged_pass(const std::function<void()>& run_pass, double weight);

  void suspend_averaging() { ++suspension_count_; }
  void resume_averaging() { --suspension_count_; }
  /// A collective. Averages the gradients that any replica has accumulated while suspended.
  static void average_local_gradients();

 private:
  static void intercept_backward(const rote::detail::BackwardPass& pass);

  void require_unchanged() const;
  void average_gradients(const std::function<void()>& run_pass, double fraction);
  void average_if_any_rank_needs(bool is_needed, double fraction);

  nn::Module module_;
  BucketPlan plan_;
  std::vector<TensorSpec> specs_;
  int id_;  // Distinguishes the DataParallel instances of a program.
  std::atomic<int> suspension_count_ = 0;
  std::atomic<bool> has_local_gradients_ = false;
};

}  // namespace rote::distributed::detail

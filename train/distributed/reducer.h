// One backward pass, with the averaging of its gradients.
#pragma once

#include "train/distributed/bucket.h"

namespace rote::distributed {

/// The bucket assignment, kept across backward passes. A parameter joins a bucket after its first
/// dense gradient on any rank, so sparse and unused parameters take no space, and buckets fill in
/// the order in which gradients become ready.
struct BucketPlan {
  std::vector<Tensor> parameters;
  int64_t bucket_bytes;
  std::vector<Bucket> buckets = {};
};

class Reducer {
 public:
  /// `weight` is this rank's weight in the mean, in [0, 1].
  Reducer(BucketPlan& plan, double weight);
  /// Removes the hooks, and restores the previous gradients unless `run` succeeded.
  ~Reducer();
  Reducer(const Reducer&) = delete;
  Reducer& operator=(const Reducer&) = delete;

  /// Averages the sum of each `grad()` and what `run_pass` adds to it. With a weight of 0,
  /// `run_pass` is not called.
  void run(const std::function<void()>& run_pass);

 private:
  /// Ordered, since the ranks use the maximum of their kinds for each parameter.
  enum class GradientKind : std::int32_t { None, RowSparse, Dense };
  struct GradientStatus {
    GradientKind kind = GradientKind::None;
    std::int32_t ready_order = 0;  ///< 1-based; 0 until the gradient is fully accumulated.
  };

  void backward(const std::function<void()>& run_pass);
  void mark_ready(std::size_t parameter, const Tensor& gradient);
  void send_ready_buckets();
  std::vector<GradientStatus> all_reduce_statuses();
  void add_buckets(const std::vector<GradientStatus>& statuses);
  Tensor average_sparse_gradient(std::size_t parameter) const;

  BucketPlan& plan_;
  double weight_;
  std::vector<Tensor> final_grads_;  // The destructor assigns these to `grad()`.
  std::vector<Tensor> local_grads_;  // This rank's gradients, until they are sent.
  std::vector<GradientStatus> statuses_;
  std::vector<std::pair<Tensor, unsigned>> hooks_;
  std::int32_t ready_count_ = 0;
  std::size_t buckets_sent_ = 0;
};

}  // namespace rote::distributed

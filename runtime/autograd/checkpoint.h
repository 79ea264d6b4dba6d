// Activation checkpointing. The function is recorded as usual, but its nodes store only indices for
// their saved tensors. When one is first needed, the function is recomputed, and the tensors that
// it saves are matched to the indices by order.
#pragma once

#include <mutex>

#include "rote/amp.h"
#include "rote/autograd.h"
#include "runtime/device/random.h"

namespace rote::detail {

class Checkpoint : public std::enable_shared_from_this<Checkpoint> {
 public:
  Checkpoint(autograd::Function::Forward function, std::vector<Tensor> inputs);

  std::vector<Tensor> run(bool is_recompute);
  bool is_recomputing() const { return is_recomputing_; }
  /// Registers a saved tensor and returns its index.
  std::uint32_t register_saved(const Tensor& saved);
  /// Moves out the recomputed tensor at `index` and its version. Call once per index.
  std::pair<Tensor, std::uint32_t> take(std::uint32_t index);

 private:
  void recompute();

  autograd::Function::Forward function_;
  std::vector<Tensor> inputs_;
  std::vector<std::int64_t> input_versions_;
  std::vector<RandomStream> rng_streams_;
  std::vector<TensorSpec> specs_;
  std::vector<Tensor> checksums_;  // By output of the forward pass.
  std::optional<Dtype> autocast_ = autocast_dtype();
  bool is_recomputing_ = false;
  std::mutex mutex_;
  std::vector<std::pair<Tensor, std::uint32_t>> recomputed_;
};

}  // namespace rote::detail

// Dense gradients that are all-reduced in one flat buffer.
#pragma once

#include <vector>

#include "train/distributed/transport.h"

namespace rote::distributed {

class Bucket {
 public:
  /// `parameter_indices` selects elements of `parameters` that have the same dtype and device.
  Bucket(std::vector<std::size_t> parameter_indices, TensorList parameters);

  const std::vector<std::size_t>& parameter_indices() const { return parameter_indices_; }

  /// Starts the all-reduce of `scale` times the members' gradients. Undefined ones count as zero.
  void send(TensorList gradients, double scale);
  /// Waits for the sums, which are laid out like their parameters and in the members' order.
  std::vector<Tensor> receive();

 private:
  Tensor get_member_view(const Tensor& flat, std::size_t member) const;

  std::vector<std::size_t> parameter_indices_;
  std::vector<std::pair<TensorSpec, int64_t>> slots_;  // Each member's layout and offset.
  Transport* transport_;
  Tensor send_buffer_;
  Tensor sums_;
};

/// Groups `order`'s parameters by dtype and device into buckets of at least `bytes`, in the order
/// in which they fill. The first needs only `first_bytes`, so that sending starts early.
std::vector<Bucket> make_buckets(const std::vector<std::size_t>& order, TensorList parameters,
                                 int64_t first_bytes, int64_t bytes);

}  // namespace rote::distributed

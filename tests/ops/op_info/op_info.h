// One OpInfo for each op drives all the checks in ops_test.cpp.
#pragma once

#include "tests/support/support.h"

namespace rote::test {

/// The arguments of one call, with floating-point inputs in float64, and an independent reference
/// for its first output.
struct Sample {
  Tensors inputs;
  std::function<Tensor(const Tensors&)> reference;
  AttributeStrings attributes = {};
};

struct OpInfo {
  std::string op;
  /// `scale` is 1 for a sample small enough for numeric gradients, and larger for one that is split
  /// among threads.
  std::function<Sample(Random&, Index scale)> sample_inputs;
  /// The number of leading inputs with gradients. Unless it is 0, the result must require one.
  std::size_t differentiable_inputs = 8;
  bool takes_integers = false;
  /// True if the op differs from another op only in its formula. The slowest checks rely on that
  /// op.
  bool shares_kernel_template = false;
};

/// Returns a random shape with at least one axis.
Shape sample_nonscalar_shape(Random& random, Index scale);
/// Returns values whose products neither overflow nor underflow. With `scale` 1, some may be zero.
Tensor sample_factors(Random& random, const Shape& shape, Index scale);

std::vector<OpInfo> get_elementwise_op_infos();
std::vector<OpInfo> get_indexing_op_infos();
std::vector<OpInfo> get_reduction_op_infos();
std::vector<OpInfo> get_network_op_infos();

}  // namespace rote::test

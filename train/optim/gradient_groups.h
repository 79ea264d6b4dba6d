// The gradients of some parameters, grouped for the ops in ops/optim/multi_tensor.cpp.
#pragma once

#include <vector>

#include "rote/extend/op.h"

namespace rote {

/// Use it under a NoGradGuard.
class GradientGroups {
 public:
  /// Non-empty dense tensors of one dtype on one device.
  using Group = std::vector<Tensor>;

  /// A parameter that is listed twice counts once.
  explicit GradientGroups(TensorList parameters);

  /// In the order of their first parameters. A sparse gradient appears as a copy of its values.
  const std::vector<Group>& get_groups() const { return groups_; }

  /// Calls the in-place `op` on each group, with `get_scalar(device)` as its last input if given.
  void apply_in_place(const Op& op, double value,
                      const std::function<Tensor(Device)>& get_scalar = {}) const;

 private:
  std::vector<Group> groups_;
  std::vector<std::pair<Tensor, Tensor>> sparse_grads_;  // Each with the copy of its values.
};

}  // namespace rote

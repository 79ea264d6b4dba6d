#include "multi_tensor.h"

#include <algorithm>
#include <cmath>

namespace rote::test {
namespace {

double compute_reference_norm(const Tensors& tensors, double norm_type) {
  double total = norm_type == -INFINITY ? INFINITY : 0;
  for (const Tensor& x : tensors) {
    for (const double value : get_values(x)) {
      if (norm_type == INFINITY) total = std::max(total, std::abs(value));
      else if (norm_type == -INFINITY) total = std::min(total, std::abs(value));
      else if (norm_type == 0) total += value != 0 ? 1 : 0;
      else total += std::pow(std::abs(value), norm_type);
    }
  }
  return std::isinf(norm_type) || norm_type == 0 ? total : std::pow(total, 1 / norm_type);
}

Sample sample_total_norm(Random& random, Index scale) {
  constexpr double kNormTypes[] = {0, 1, 2, 2.5, -1, INFINITY, -INFINITY};
  const double norm_type = kNormTypes[random.between(0, std::ssize(kNormTypes) - 1)];
  Tensors inputs(random.between(1, 4));
  for (Tensor& input : inputs) input = random.uniform(sample_nonscalar_shape(random, scale), -3, 3);
  if (norm_type >= 0) inputs.push_back(zeros(random.between(0, 2), kFloat64));
  return {inputs,
          [=](const Tensors& x) { return tensor(compute_reference_norm(x, norm_type), kFloat64); },
          {{"count", std::to_string(inputs.size())}, {"norm_type", std::to_string(norm_type)}}};
}

Sample sample_concatenate(Random& random, Index scale) {
  Shape shape = sample_nonscalar_shape(random, scale);
  const Index axis = random.between(0, std::ssize(shape) - 1);
  const Index max_size = shape[axis];
  Tensors inputs(random.between(1, 4));
  Index total = 0;
  for (Tensor& input : inputs) {
    total += shape[axis] = random.between(total == 0 ? 1 : 0, max_size);
    input = random.uniform(shape, -3, 3);
  }
  shape[axis] = total;
  const auto reference = [=](const Tensors& x) {
    return tabulate(shape, [&](Shape index) {
      auto part = x.begin();
      for (; index[axis] >= part->size(axis); ++part) index[axis] -= part->size(axis);
      return at(*part, index);
    });
  };
  return {inputs,
          reference,
          {{"count", std::to_string(inputs.size())},
           {"dim", std::to_string(random.random_bool() ? axis : axis - std::ssize(shape))}}};
}

}  // namespace

std::vector<OpInfo> get_multi_tensor_op_infos() {
  return {{"total_norm", sample_total_norm, 0}, {"concatenate", sample_concatenate, 0, true}};
}

}  // namespace rote::test

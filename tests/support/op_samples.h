// Sample inputs generated from the OpInfo entries, and helpers that run them.
#pragma once

#include <algorithm>

#include "tests/ops/op_info/op_info.h"

namespace rote::test {

inline constexpr Index kLarge = 20;

const std::vector<OpInfo>& get_op_infos();

inline std::vector<const Op*> get_primitive_ops() {
  std::vector<const Op*> ops = all_ops();
  std::erase_if(ops, std::mem_fn(&Op::is_composite));
  return ops;
}

struct OpTestCase {
  const OpInfo& op_info;
  Random& random;
  Sample sample;

  Tensor run(const Tensors& inputs) const { return call(op_info.op, inputs, sample.attributes)[0]; }

  Tensors inputs_as(Dtype dtype) const {
    Tensors converted;
    for (const Tensor& input : sample.inputs)
      converted.push_back(
          input.defined() ? input.to(input.is_floating_point() ? dtype : input.dtype(), false, true)
                          : input);
    return converted;
  }

  Tensors make_noncontiguous(Tensors inputs) const {
    for (Tensor& input : inputs)
      input = input.defined() && random.random_bool() ? random.make_noncontiguous(input) : input;
    return inputs;
  }

  // Evaluates the reference on `inputs`, so that it includes their rounding to a narrower dtype.
  Tensor expected(Tensors inputs) const {
    for (std::size_t i = 0; i < inputs.size(); ++i)
      inputs[i] = inputs[i].defined() ? inputs[i].to(sample.inputs[i].dtype()) : Tensor();
    return sample.reference(inputs);
  }

  bool is_differentiable(const Tensors& inputs, std::size_t i) const {
    return i < op_info.differentiable_inputs && inputs[i].defined() &&
           inputs[i].is_floating_point();
  }

  // Returns the output followed by the input gradients.
  Tensors differentiate(const Tensors& inputs) const {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (is_differentiable(inputs, i)) inputs[i].requires_grad_();
    }
    Tensors results = {run(inputs)};
    CHECK(results[0].requires_grad() == std::ranges::any_of(inputs, &Tensor::requires_grad));
    if (!results[0].requires_grad()) return results;
    results[0].backward(Random(3).uniform(results[0].sizes().vec()));
    for (const Tensor& input : inputs) {
      if (input.requires_grad()) results.push_back(input.grad());
    }
    return results;
  }
};

/// Test sharding: with `ROTE_TEST_SHARE="2 16"`, true for every 16th `item`, starting at 2.
bool is_in_test_shard(std::size_t item);

/// With `ROTE_TEST_OPS="@(conv*|sum)"`, only the ops that match this shell pattern are tested.
bool is_selected(const std::string& op);

void for_each_op_sample(int count, Index scale,
                        const std::function<void(const OpTestCase&)>& check);

}  // namespace rote::test

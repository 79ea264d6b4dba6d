// Random functions and a training step for `capture`, on any device.
#pragma once

#include <rote/rote.h>

#include <algorithm>
#include <map>

#include "support.h"

namespace rote::test {

/// Returns a random chain of element-wise ops on three tensors and a scalar, with one or two
/// outputs.
inline auto random_function(std::uint64_t seed, Index length) {
  return [=](const Tensor& a, const Tensor& b, const Tensor& c, const Tensor& scalar) {
    Random random(seed);
    Tensors values = {a, b, c, a * b + c};
    for (Index step = 0; step < length; ++step) {
      const Tensor x = values.back();
      const Tensor y = values[random.between(0, std::ssize(values) - 1)];
      const std::function<Tensor()> choices[] = {[&] { return x + y; },
                                                 [&] { return y - x * scalar; },
                                                 [&] { return (x * y).tanh(); },
                                                 [&] { return x / (y.square() + 1); },
                                                 [&] { return x.sigmoid() * 1.7; },
                                                 [&] { return gelu(x); },
                                                 [&] { return where((x > 0.1) & (y < 0.5), x, y); },
                                                 [&] { return x * (y > 0); },
                                                 [&] { return x.maximum(y); },
                                                 [&] { return (x + 0.25).relu_(); },
                                                 [&] { return x.clamp(-0.5, 0.7) + y.floor(); }};
      values.push_back(choices[random.between(0, std::ssize(choices) - 1)]());
    }
    return random.random_bool() ? Tensors{values.back()} : Tensors{values.back(), values[3]};
  };
}

/// Returns `results` followed by the gradients of the `inputs` that require one.
inline Tensors append_gradients(const Tensors& results, const Tensors& inputs) {
  Tensors all = results;
  Tensors leaves;
  std::ranges::copy_if(inputs, std::back_inserter(leaves), &Tensor::requires_grad);
  if (leaves.empty()) return all;
  Tensor loss = (results[0] * results[0].detach().cos()).sum();
  if (results.size() > 1) loss = loss + results[1].sum();
  for (const Tensor& gradient : autograd::grad(loss, leaves)) all.push_back(gradient);
  return all;
}

/// A training step with dropout, running statistics, gradient clipping, an optimizer step count and
/// a learning rate schedule.
struct TrainingFixture {
  /// The images have `side` x `side` pixels.
  explicit TrainingFixture(Device device = kCPU, Index image_side = 4) : side(image_side) {
    net.to(device);
  }

  Tensor step(const Tensor& x, const Tensor& y) {
    adam.zero_grad();
    Tensor loss = cross_entropy(net(x), y);
    loss.backward();
    nn::utils::clip_grad_norm_(net.parameters(), 0.5);
    adam.step();
    schedule.step();
    return loss;
  }

  /// Returns CPU copies of the model, optimizer and schedule state, and of the gradients.
  Tensors state() const {
    Tensors all;
    for (const NamedTensors& part : {net.state_dict(), adam.state_dict(), schedule.state_dict()}) {
      for (const auto& [name, tensor] : part) all.push_back(tensor.detach().cpu().clone());
    }
    for (const Tensor& parameter : net.parameters()) all.push_back(parameter.grad().cpu().clone());
    return all;
  }

  Index side;
  nn::Sequential net = (manual_seed(5), nn::Sequential(
                                            nn::Conv2d(2, 8, 3, {.padding = 1}), nn::BatchNorm2d(8),
                                            [](const Tensor& x) { return x * (x * 1.7).sigmoid(); },
                                            nn::MaxPool2d(2), nn::Flatten(), nn::Dropout(0.3),
                                            nn::Linear(2 * side * side, 3)));
  optim::AdamW adam{net.parameters(), {.lr = 0.02}};
  optim::StepLR schedule{adam, 2, 0.7};
};

/// Returns each loss followed by the final state. `before_step` receives the step index.
inline Tensors train(TrainingFixture& fixture, bool is_captured, int steps,
                     const std::function<void(int)>& before_step = {}) {
  const auto plain = [&](const Tensor& x, const Tensor& y) { return fixture.step(x, y); };
  const auto captured = capture(plain);
  const Device device = fixture.net.parameters()[0].device();
  Random random(3);
  manual_seed(9);
  Tensors results;
  for (int step = 0; step < steps; ++step) {
    if (before_step) before_step(step);
    const Index batch = step % 4 == 3 ? 3 : 5;
    const Tensor x = random.uniform({batch, 2, fixture.side, fixture.side}).to(device, kFloat32);
    const Tensor y = random.integers({batch}, 0, 2).to(device, kInt64);
    results.push_back((is_captured ? captured(x, y) : plain(x, y)).detach());
  }
  for (Tensor& loss : results) loss = loss.cpu();
  for (const Tensor& tensor : fixture.state()) results.push_back(tensor);
  return results;
}

inline void check_all_same(const Tensors& actual, const Tensors& expected) {
  REQUIRE(actual.size() == expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    INFO("tensor ", i);
    CHECK_SAME(actual[i], expected[i]);
  }
}

/// Returns the number of calls that `action` makes to each op.
inline std::map<std::string, std::uint64_t> count_op_calls(const std::function<void()>& action) {
  const Profiler profiler;
  action();
  std::map<std::string, std::uint64_t> calls;
  for (const OpProfile& row : profiler.profile().ops) calls[row.op] += row.calls;
  return calls;
}

}  // namespace rote::test

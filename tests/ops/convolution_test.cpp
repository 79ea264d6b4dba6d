// Checks convolutions that are large enough for the Winograd kernel against direct float64
// convolution, and checks transposed convolutions.
#include <algorithm>

#include "tests/support/support.h"

using namespace rote;
using namespace rote::test;

namespace {

// Returns the output followed by the gradients of the input, the weight and the bias.
Tensors run_forward_backward(Dtype dtype, Tensors operands, const Tensor& grad,
                             const Shape& padding) {
  for (Tensor& operand : operands) operand = operand.to(dtype).detach().requires_grad_();
  const Tensor output = conv2d(operands[0], operands[1], operands[2], 1, padding);
  Tensors results = autograd::grad(output, operands, grad.to(dtype));
  results.insert(results.begin(), output.detach());
  return results;
}

double relative_error(const Tensor& actual, const Tensor& exact) {
  return ((actual - exact).norm() / exact.norm()).item<double>();
}

bool runs_winograd(const std::function<void()>& action) {
  const Profiler profiler;
  action();
  return std::ranges::contains(profiler.profile().ops, "winograd", &OpProfile::kernel);
}

}  // namespace

TEST_CASE("Winograd's convolution and its gradients keep the precision of float32") {
  Random random(77);
  for (int trial = 0; trial < 10; ++trial) {
    const Index inputs = random.between(16, trial < 2 ? 150 : 40);
    const Index outputs = random.between(16, trial < 2 ? 80 : 40);
    const Shape padding = {random.between(0, 1), random.between(0, 1)};
    const Index height = random.between(6, 11);
    const Index width = random.between(6, 11);
    const Index batch = (trial < 7 ? 256 : 1500) / (height * width) + 1;
    INFO("trial ", trial);
    const auto randomize_layout = [&](const Tensor& values) {
      if (trial % 3 == 0) return random.make_noncontiguous(values);
      return random.random_bool() ? values.to(MemoryFormat::ChannelsLast) : values;
    };
    const Tensors operands = {
        randomize_layout(random.uniform(
            {batch, inputs, height + 2 - 2 * padding[0], width + 2 - 2 * padding[1]}, 0, 1)),
        randomize_layout(random.uniform({outputs, inputs, 3, 3})), random.uniform({outputs})};
    const Tensor grad = randomize_layout(random.uniform({batch, outputs, height, width}));
    Tensors actual;
    const bool ran =
        runs_winograd([&] { actual = run_forward_backward(kFloat32, operands, grad, padding); });
    CHECK((ran || trial % 3 == 0));
    const Tensors exact = run_forward_backward(kFloat64, operands, grad, padding);
    for (std::size_t i = 0; i < exact.size(); ++i)
      CHECK(relative_error(actual[i], exact[i]) < (ran ? 5e-7 : 2e-6));
  }
}

TEST_CASE("a convolution output depends only on its window, and not on zero-weight taps") {
  Random random(78);
  const Tensor images = random.uniform({4, 16, 8, 8}).to(kFloat32);
  const Tensor weight = random.uniform({16, 16, 3, 3}).to(kFloat32);
  const auto count_changed_outputs = [&](Index row, Index col) {
    const Tensor changed = images.clone();
    changed[1][3][row][col] = 1e6;
    return (conv2d(changed, weight, {}, 1, 1) != conv2d(images, weight, {}, 1, 1))
        .sum()
        .item<Index>();
  };
  CHECK(runs_winograd([&] { CHECK(count_changed_outputs(3, 4) == 9 * 16); }));
  weight.select(3, 2).zero_();
  for (const Index col : {3, 4}) CHECK(count_changed_outputs(3, col) == 6 * 16);
}

TEST_CASE("each gradient of a large convolution can be requested alone") {
  Random random(81);
  const Tensors operands = {random.uniform({5, 18, 8, 7}), random.uniform({19, 18, 3, 3}),
                            random.uniform({19})};
  const Tensor grad = random.uniform({5, 19, 8, 7}).to(kFloat32);
  const Tensors all = run_forward_backward(kFloat32, operands, grad, {1, 1});
  for (std::size_t i = 0; i < operands.size(); ++i) {
    Tensors x;
    for (const Tensor& operand : operands) x.push_back(operand.to(kFloat32));
    x[i].requires_grad_();
    CHECK_SAME(autograd::grad(conv2d(x[0], x[1], x[2], 1, 1), x[i], grad)[0], all[i + 1]);
  }
}

TEST_CASE("infinities and NaN propagate through a large convolution as in direct convolution") {
  Random random(79);
  for (const double special : {HUGE_VAL, std::nan("")}) {
    for (const std::size_t target_index : {0, 1}) {
      const Tensors operands = {random.uniform({4, 16, 10, 10}), random.uniform({17, 16, 3, 3}),
                                random.uniform({17})};
      const Tensor grad = random.uniform({4, 17, 8, 8});
      (target_index == 0 ? operands[0] : grad)[2][5][4][3] = special;
      const Tensors actual = run_forward_backward(kFloat32, operands, grad, {0, 0});
      const Tensors exact = run_forward_backward(kFloat64, operands, grad, {0, 0});
      for (std::size_t i = 0; i < exact.size(); ++i) CHECK_CLOSE(actual[i], exact[i], 1e-4);
    }
  }
}

TEST_CASE("Winograd convolution is bitwise identical at any thread count") {
  Random random(80);
  const Tensors operands = {random.uniform({9, 20, 13, 14}), random.uniform({70, 20, 3, 3}),
                            random.uniform({70})};
  const Tensor grad = random.uniform({9, 70, 13, 14});
  const auto run_with_threads = [&](int count) {
    const ScopeExit threads = with_threads(count);
    return run_forward_backward(kFloat32, operands, grad, {1, 1});
  };
  const Tensors serial = run_with_threads(1);
  for (const int count : {3, 16}) {
    const Tensors parallel = run_with_threads(count);
    for (std::size_t i = 0; i < serial.size(); ++i) CHECK_SAME(parallel[i], serial[i]);
  }
}

TEST_CASE("conv_transpose3d is the adjoint of conv3d at any stride, padding and dilation") {
  Random random(82);
  for (int trial = 0; trial < 20; ++trial) {
    INFO("trial ", trial);
    Shape input_shape = {2, 4}, weight_shape = {6, 2}, stride, padding, dilation, output_padding;
    for (int axis = 0; axis < 3; ++axis) {
      weight_shape.push_back(random.between(1, 3));
      stride.push_back(random.between(1, 3));
      padding.push_back(random.between(0, 2));
      dilation.push_back(random.between(1, 2));
      const Index slack = random.between(0, 4);
      input_shape.push_back((weight_shape.back() - 1) * dilation[axis] + 1 + slack);
      output_padding.push_back((slack + 2 * padding[axis]) % stride[axis]);
    }
    const Tensor input = random.uniform(input_shape);
    const Tensor weight = random.uniform(weight_shape);
    const Tensor output = conv3d(input, weight, {}, stride, padding, dilation, 2);
    const Tensor other = random.uniform(output.sizes().vec());
    const Tensor transposed =
        conv_transpose3d(other, weight, {}, stride, padding, output_padding, 2, dilation);
    REQUIRE(transposed.sizes() == input.sizes());
    CHECK_CLOSE((transposed * input).sum(), (other * output).sum(), 1e-12);
  }
}

TEST_CASE("a transposed convolution has first and second derivatives") {
  Random random(83);
  const Tensors inputs = {random.uniform({1, 2, 2, 2, 3}).requires_grad_(),
                          random.uniform({2, 2, 2, 1, 2}).requires_grad_(),
                          random.uniform({2}).requires_grad_()};
  const auto function = [](const Tensors& x) {
    return conv_transpose3d(x[0], x[1], x[2], {1, 2, 2}, {1, 0, 0}, 1, 1, {2, 1, 1});
  };
  check_gradients(function, inputs);
  check_second_derivatives(function, inputs);
}

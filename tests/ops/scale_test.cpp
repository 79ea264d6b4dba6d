// Exact results at extreme values, and on the paths that only long inputs take.
#include "tests/support/scale_cases.h"

using namespace rote;
using namespace rote::test;

TEST_CASE("16-bit composites have float32 intermediates") { check_wide_intermediates(kCPU); }

TEST_CASE("squares stay in range") { check_squares_stay_in_range(kCPU); }

TEST_CASE("a few rows of a strided table are read and updated") {
  for (const Dtype dtype : {kFloat32, kFloat16, kBFloat16}) check_strided_tables(kCPU, dtype);
}

TEST_CASE("an update of a few 16-bit rows may go to a new tensor") {
  const Tensor table = Random(1).uniform({900, 3}).to(kBFloat16);
  const Tensor source = ones({1, 3}, kBFloat16);
  CHECK_SAME(call("index_add", {table, tensor({4}), source})[0],
             table.to(kFloat32).index_add(0, tensor({4}), source.to(kFloat32)).to(kBFloat16));
}

TEST_CASE("pow rejects a negative integer exponent however it is called") {
  check_negative_exponents(kCPU);
}

TEST_CASE("long inner products do not drift") {
  check_long_inner_products(kCPU, 3'000'000);
  manual_seed(1);
  const Tensor x = rand(10'000'000);
  check_relative_error(x.dot(x), x.to(kFloat64).square().sum(), 1.2e-7);

  const Tensor signal = full({1, 1, 3'000'000}, 0.1F);
  const Tensor weight = ones({1, 1, 1}, requires_grad());
  conv1d(signal, weight).backward(signal);
  check_relative_error(weight.grad(), signal.to(kFloat64).square().sum(), 4e-6);
  check_relative_error(avg_pool2d(signal.view({1, -1, 2}), {1'500'000, 1}), tensor(0.1, kFloat64),
                       4e-5);
}

TEST_CASE("a convolution's parameter gradients do not drift over a large batch") {
  manual_seed(1);
  const Tensor x = rand({509, 8, 64, 64}).contiguous(MemoryFormat::ChannelsLast);
  const Tensor weight = ones({8, 8, 1, 1}).requires_grad_();
  const Tensor bias = zeros(8).requires_grad_();
  conv2d(x, weight, bias).backward(x);
  const Tensor rows = x.permute({0, 2, 3, 1}).flatten(0, 2).to(kFloat64);
  check_relative_error(weight.grad().flatten(1), matmul(rows.t(), rows), 3e-5);
  check_relative_error(bias.grad(), rows.sum(0), 3e-5);
}

TEST_CASE("long windows match a sum over their unfolded elements") {
  Random random(1);
  const auto check_like = [&](const Tensor& actual, const Tensor& expected, const Tensors& leaves) {
    CHECK_CLOSE(actual, expected, 1e-11);
    const Tensor output_grad = random.uniform(expected.sizes().vec());
    const Tensors actual_grads = autograd::grad(actual, leaves, output_grad);
    const Tensors expected_grads = autograd::grad(expected, leaves, output_grad);
    for (std::size_t i = 0; i < leaves.size(); ++i)
      CHECK_CLOSE(actual_grads[i], expected_grads[i], 1e-11);
  };
  const Index stride = GENERATE(1, 2);
  const Tensor x = random.uniform({2, 1, 1500}).requires_grad_();
  const Tensor weight = random.uniform({1, 1, 131}).requires_grad_();
  const Tensor bias = random.uniform({1}).requires_grad_();
  const auto unfold_windows = [&](const Tensor& input) {
    return constant_pad_nd(input, {60, 60}).unfold(2, 131, stride);
  };
  check_like(conv1d(x, weight, bias, stride, 60), (unfold_windows(x) * weight).sum(3) + bias,
             {x, weight, bias});
  check_like(
      conv3d(x.view({2, 1, -1, 1, 1}), weight.view({1, 1, -1, 1, 1}), bias, stride, {60, 0, 0})
          .flatten(2),
      (unfold_windows(x) * weight).sum(3) + bias, {x, weight, bias});
  check_like(avg_pool1d(x, 131, stride, 60), unfold_windows(x).mean(3), {x});
  check_like(
      avg_pool2d(x.permute({1, 2, 0}).contiguous(), {1100, 1}, {stride, 1}).permute({2, 0, 1}),
      x.unfold(2, 1100, stride).mean(3), {x});
}

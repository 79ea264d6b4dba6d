// Special values, and boundary sizes of the kernels.
#include <algorithm>
#include <limits>
#include <numbers>

#include "tests/support/support.h"

using namespace rote;
using namespace rote::test;

namespace {

Tensor reference_matmul(const Tensor& a, const Tensor& b) {
  const Values left = get_values(a);
  const Values right = get_values(b.t());
  const Index k = a.size(1);
  return tabulate({a.size(0), b.size(1)}, [&](const Shape& i) {
    double sum = 0;
    for (Index j = 0; j < k; ++j) sum += left[i[0] * k + j] * right[i[1] * k + j];
    return sum;
  });
}

}  // namespace

TEST_CASE("NaN propagates from every position around the vector width") {
  for (const Dtype dtype : {kFloat32, kFloat64, kBFloat16}) {
    for (const Index length : {1, 3, 4, 7, 8, 9, 16, 17, 33, 67}) {
      for (Index position = 0; position < length; ++position) {
        const Tensor x = arange(length, dtype);
        x[position] = NAN;
        const Tensor image = x.view({1, 1, 1, length});
        const Tensor keys = x.view({1, 1, length, 1});
        for (const Tensor& result :
             {x.max(), x.min(), x.sum(), x.relu()[position], gelu(x)[position],
              x.sigmoid()[position], maximum(x, 99)[position], minimum(-1, x)[position],
              x.softmax(0)[0], x.log_softmax(0)[0],
              x.expand({5, length}).t().contiguous().amax(0)[4], max_pool2d(image, {1, length}),
              scaled_dot_product_attention(ones({1, 1, 1, 1}, dtype), keys, ones_like(keys))}) {
          CHECK(std::isnan(result.item<double>()));
        }
        CHECK(x.argmax().item<Index>() == position);
      }
    }
  }
  CHECK_VALUES(tensor({1e4, 1e4, -HUGE_VAL}).softmax(0), {0.5, 0.5, 0.0});
  CHECK_VALUES(max_pool2d(full({1, 1, 2, 2}, -HUGE_VAL), 2).view(1), {-HUGE_VAL});
}

TEST_CASE("sums do not saturate, and variances avoid catastrophic cancellation") {
  CHECK_VALUES(ones({8192, 2}, kFloat16).sum(0), {8192, 8192});
  CHECK_VALUES(ones({2, 8192}, kFloat16).sum(1), {8192, 8192});
  CHECK_VALUES(full(1, 0.1F).expand(20'000'000).mean(), 0.1F);
  CHECK_VALUES(full({1'000'000, 2}, 0.1F).mean(0), {0.1F, 0.1F});
  const Tensor large_mean = tensor({9999.0, 10001.0}).expand({3000, 2}).reshape({-1, 1});
  CHECK_CLOSE(batch_norm(large_mean, {}, {}, {}, {}, true, 0.1, 0), large_mean - 10000, 1e-6);
  CHECK_CLOSE(layer_norm(large_mean, large_mean.sizes(), {}, {}, 0), large_mean - 10000, 1e-6);
  CHECK_VALUES(cross_entropy(tensor({{1e6, 1e6}}), tensor({0})), std::numbers::ln2);
}

TEST_CASE("element counts and offsets can exceed 2^31") {
  constexpr Index kCount = (Index{1} << 31) + 1;
  {
    const Tensor x = ones(kCount, kInt8);
    x[-1] = 5;
    x.neg_();
    CHECK(x[-1].item<int>() == -5);
    CHECK(x.sum().item<Index>() == -kCount - 4);
  }
  trim_memory();
}

TEST_CASE("empty and 0-dim tensors have defined results with a poisoned pool") {
  for (Index size = 1; size < 600; size += 8)
    (void)Tensors{full(size, NAN), full(size, NAN), full(size, NAN)};
  CHECK_VALUES(empty({0, 2}).sum(0), {0, 0});
  CHECK(std::isnan(empty(0).mean().item<double>()));
  CHECK((empty({0, 3}) + ones(3)).softmax(1).amax(1).sizes() == Shape{0});
  CHECK_THROWS_CONTAINING(empty(0).max(), "amax: cannot reduce dimension 0, which has size 0");
  CHECK_VALUES(matmul(empty({2, 0}), empty({0, 1})), {{0}, {0}});
  CHECK_VALUES(linear(empty({1, 0}), empty({2, 0}), tensor({3.0, 4.0})), {{3, 4}});
  CHECK_VALUES(scaled_dot_product_attention(ones({1, 2}), empty({0, 2}), empty({0, 1})), {{0}});
  CHECK_VALUES(tensor(3.0).softmax(0) + tensor(2.0).sum(-1) + tensor(5.0).argmax(0), 3);

  const Tensor filters = ones({8, 8, 1, 1}, requires_grad());
  const Tensor gain = ones(8, requires_grad());
  const Tensor weight = ones({3, 8}, requires_grad());
  const Tensor images =
      batch_norm(conv2d(empty({0, 8, 2, 2}), filters, gain), gain, gain, {}, {}, true);
  const Tensor logits = linear(layer_norm(max_pool2d(images, 2).flatten(1), 8, gain, gain), weight);
  cross_entropy(logits, empty(0, kInt64), {}, Reduction::Sum).backward();
  for (const Tensor& parameter : {filters, gain, weight})
    CHECK_SAME(parameter.grad(), zeros_like(parameter));
}

TEST_CASE("matmul is correct at every tile and block boundary") {
  constexpr Index kSizes[] = {1, 2, 3, 5, 6, 7, 8, 13, 16, 17, 33, 49, 64, 100, 257, 530};
  for (int seed = 0; seed < 150; ++seed) {
    Random random(seed);
    const auto size = [&] { return kSizes[random.between(0, std::size(kSizes) - 1)]; };
    const Index k = size();
    const Dtype dtype = random.random_bool() ? kFloat32 : kFloat64;
    const Tensor a = random.make_noncontiguous(random.uniform({size(), k}).to(dtype));
    const Tensor b = random.make_noncontiguous(random.uniform({k, size()}).to(dtype));
    INFO("seed ", seed);
    CHECK_CLOSE(a.mm(b), reference_matmul(a, b), dtype == kFloat32 ? 3e-5 : 1e-12);
  }
}

// With the baseline SIMD target, these GEMMs use oneDNN on any CPU.
TEST_CASE("large matmuls are correct on Rote's kernel and on oneDNN's") {
  const bool transposed = GENERATE(false, true);
  Random random(2);
  const Tensor a = random.uniform({530, 1100});
  const Tensor b = random.uniform({1100, 290});
  const Tensor bias = random.uniform({290});
  const Tensor expected = reference_matmul(a, b);
  const auto apply_layout = [&](const Tensor& x) {
    return (transposed ? x.t().contiguous().t() : x).to(kFloat32);
  };
  CHECK_CLOSE(linear(apply_layout(a), apply_layout(b).t(), bias.to(kFloat32)), expected + bias,
              1e-4);
  Tensor sum = ones({530, 290});
  call_into(find_op("matmul"), {apply_layout(a), apply_layout(b)}, Output(sum, WriteRequest::Add));
  CHECK_CLOSE(sum, expected + 1, 1e-4);
}

TEST_CASE("matmuls larger than the CPU caches are correct in either layout") {
  const ScopeExit threads = with_threads(1);
  Random random(3);
  const Tensor a = random.uniform({1603, 801}).to(kFloat32);
  const Tensor b = random.uniform({801, 403}).to(kFloat32);
  for (const Tensor& left : {a, a.t().contiguous().t()})
    CHECK_CLOSE(left.mm(b).slice(0, 0, {}, 89), reference_matmul(a.slice(0, 0, {}, 89), b), 1e-4);
}

TEST_CASE("losses honour ignored targets and reject bad ones") {
  const Tensor logits = tensor({{std::log(3.0), 0.0}, {9.0, -9.0}}, requires_grad());
  const Tensor loss = cross_entropy(logits, tensor({0, -100}), {}, Reduction::Mean, -100, 0.2);
  loss.backward();
  CHECK_VALUES(loss, 0.397543);
  CHECK_VALUES(logits.grad(), {{-0.15, 0.15}, {0.0, 0.0}});
  CHECK_THROWS_CONTAINING(cross_entropy(logits, tensor({0, 2})),
                          "cross_entropy: the target of row 1 is 2, but there are 2 classes");
  CHECK_VALUES(cross_entropy(logits.t().unsqueeze(0), tensor({{1, 1}}), {}, Reduction::None),
               {{std::log(4.0), 18.0}});
  CHECK_VALUES(cross_entropy(logits[0], tensor(1)), std::log(4.0));
  CHECK_VALUES(mse_loss(tensor({1.0, 4.0}), tensor({2.0, 1.0})), 5);
}

TEST_CASE("batch norm updates its running statistics, unless it fails") {
  const Tensor mean = zeros(3);
  const Tensor variance = ones(3);
  CHECK_THROWS_CONTAINING(batch_norm(ones({1, 3}), {}, {}, mean, variance, true),
                          "more than 1 value per channel");
  batch_norm(tensor({{0.0, 1.0, 2.0}, {2.0, 1.0, 6.0}}), {}, {}, mean, variance, true, 0.5);
  CHECK_VALUES(mean, {0.5, 0.5, 2.0});
  CHECK_VALUES(variance, {1.5, 0.5, 4.5});
}

TEST_CASE("attention with a mask agrees with the fused kernel") {
  Random random(3);
  const Tensors x = {random.uniform({2, 5, 4}).requires_grad_(), random.uniform({2, 5, 4}),
                     random.uniform({2, 5, 3}).requires_grad_()};
  const Tensor lower = arange(5).unsqueeze(1) >= arange(5);
  const Tensor causal = scaled_dot_product_attention(x[0], x[1], x[2], {}, 0, true, 0.3);
  CHECK_CLOSE(scaled_dot_product_attention(x[0], x[1], x[2], lower, 0, false, 0.3), causal, 1e-12);
  lower[0] = false;
  CHECK_SAME(scaled_dot_product_attention(x[0], x[1], x[2], lower).select(1, 0),
             zeros({2, 3}, kFloat64));
  check_gradients(
      [&](const Tensors& in) { return scaled_dot_product_attention(in[0], in[1], in[2], lower); },
      x);
}

TEST_CASE("element-wise ops on many short rows match the column-major result") {
  Random random(6);
  for (Index cols = 2; cols <= 33; ++cols) {
    const Dtype dtype = std::array{kFloat32, kFloat64, kInt32}[cols % 3];
    const Index rows = random.between(32, 1500);
    const auto sample_tensor = [&](const Shape& shape) {
      return random.uniform(shape, -99, 99).to(dtype);
    };
    const auto to_column_major = [&](const Tensor& x) {
      return x.expand({3, rows, cols}).mT().contiguous().mT();
    };
    const Tensor dense = sample_tensor({3, rows, cols});
    const Tensor padded = sample_tensor({3, rows, cols + 3}).narrow(2, 1, cols);
    for (const Tensor& other :
         {sample_tensor({cols}), sample_tensor({3, 1, cols}), sample_tensor({rows, 1}), padded}) {
      INFO(other.spec());
      CHECK(equal(dense - other, to_column_major(dense) - to_column_major(other)));
      CHECK(equal(dense.clone().mul_(other), to_column_major(dense) * to_column_major(other)));
      CHECK(equal(empty_like(dense).copy_(other), to_column_major(other)));
    }
    CHECK(equal(padded * 3, to_column_major(padded) * 3));
    const Tensor guarded = zeros({3, rows, cols + 1}, dtype);
    guarded.narrow(2, 0, cols).copy_(dense);
    CHECK(equal(guarded.select(2, cols), zeros({3, rows}, dtype)));
  }
}

TEST_CASE("an output larger than the CPU caches is fully written, at any alignment") {
  const Index count = (1 << 22) + 1001;
  const Tensor x = arange(count);
  CHECK(equal(x + x, x.clone().add_(x)));
  const Tensor guarded = zeros(count + 2, kInt64);
  neg_out(guarded.narrow(0, 1, count), x);
  CHECK(guarded.sum().item<Index>() == -count * (count - 1) / 2);
  CHECK(guarded.narrow(0, 1, count).copy_(x).equal(x));
  CHECK(guarded.sum().item<Index>() == count * (count - 1) / 2);

  const Tensor table = arange(1031 * 4099, kFloat64).view({1031, 4099});
  CHECK(equal(table + table[1], table.clone().add_(table[1])));
  const auto formula = [](const Tensor& a, const Tensor& b) { return (a - b) * a + 2; };
  for (const Tensor& other : {table.flip(0), table[1], table.to(kFloat32)})
    CHECK(equal(fuse(formula)(table, other), formula(table, other)));
}

TEST_CASE("binary cross entropy with logits keeps its tails and infinities") {
  const Tensor logits = tensor({-20.0, 20.0, HUGE_VAL, -HUGE_VAL}).requires_grad_();
  const Tensor losses = binary_cross_entropy_with_logits(logits, tensor({0.0, 1.0, 1.0, 0.0}), {},
                                                         {}, Reduction::None);
  const double tail = std::exp(-20);
  CHECK_VALUES(losses / tail, {1, 1, 0, 0});
  CHECK_VALUES(autograd::grad(losses.sum(), logits)[0] / tail, {1, -1, 0, 0});
  CHECK(binary_cross_entropy_with_logits(tensor(HUGE_VAL), tensor(0.0)).isposinf().item<bool>());

  const Tensor zero = zeros({}).requires_grad_();
  const Tensor loss = binary_cross_entropy_with_logits(zero, tensor(0.3));
  CHECK_VALUES(autograd::grad(autograd::grad(loss, zero, {}, true, true), zero)[0], 0.25);
}

TEST_CASE("normalize computes float16 norms in float32") {
  CHECK_SAME(normalize(zeros({1, 2}, kFloat16)), zeros({1, 2}, kFloat16));
  CHECK_SAME(normalize(full({1, 4}, 60000, kFloat16)), full({1, 4}, 0.5, kFloat16));
}

TEST_CASE("a finite scalar beyond a floating-point dtype's range is an error") {
  const Tensor x = zeros(1, kFloat16);
  CHECK_THROWS_CONTAINING(x.masked_fill(tensor(true), -1e9), "does not fit in float16");
  CHECK_THROWS_CONTAINING(full(1, 1e39), "does not fit in float32");
  CHECK_VALUES(x.masked_fill(tensor(true), -HUGE_VAL), {-HUGE_VAL});
  CHECK_VALUES(x.fill_(65504), {65504});
}

TEST_CASE("interpolating to the input's size returns its values") {
  const Tensor x = arange(4.0).view({1, 1, 2, 2});
  for (const char* mode : {"nearest", "nearest-exact", "bilinear", "bicubic", "area"})
    CHECK_SAME(interpolate(x, {}, 1.001, mode), x);
}

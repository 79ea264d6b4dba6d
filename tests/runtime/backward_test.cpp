// Autograd beyond `backward`: grad, hooks, custom functions, checkpoints and anomalies.
#include "tests/support/support.h"

using namespace rote;
using namespace rote::test;
using autograd::Context;

namespace {

Tensor make_leaf(const TensorLiteral& values) { return tensor(values, kFloat64).requires_grad_(); }

}  // namespace

TEST_CASE("grad accepts any tensor as input, and computes and accumulates no other gradient") {
  const Tensor x = make_leaf({1.0, 2.0});
  const Tensor other = make_leaf(3.0);
  const Tensor middle = x * x;
  const Tensor side = other * 2;
  side.register_hook([](const Tensor&) { FAIL("this gradient is not needed"); });
  const Tensor y = (middle * side).sum();
  const Tensors found = autograd::grad(y, {middle, x}, {}, true);
  CHECK_VALUES(found[0], {6, 6});
  CHECK_VALUES(found[1], {12, 24});
  CHECK(!x.grad().defined());
  CHECK_THROWS_CONTAINING(autograd::grad(y, make_leaf(1.0), {}, true), "do not depend on input 0");
  CHECK(!autograd::grad(y, make_leaf(1.0), {}, true, false, true)[0].defined());
}

TEST_CASE("higher-order derivatives are correct and leak nothing") {
  const auto differentiate = [] {
    const Tensor x = full(1000, 0.5, kFloat64).requires_grad_();
    Tensor y = (2 * x).exp().sin().log();
    for (int order = 0; order < 3; ++order) y = autograd::grad(y.sum(), x, {}, true, true)[0];
    const double u = std::exp(1.0);
    const double cot = 1 / std::tan(u);
    CHECK_VALUES(y[0], 8 * u * (cot - u * (3 - 2 * u * cot) * (1 + cot * cot)));
    return memory_stats().live_bytes;
  };
  const std::size_t initial_bytes = differentiate();
  CHECK(differentiate() <= initial_bytes);
}

TEST_CASE("a scalar keeps its precision in a gradient, and a repeated index counts once") {
  const Tensor x = make_leaf(1.0);
  CHECK(autograd::grad(x.lerp(x.detach(), 0.1), x)[0].item<double>() == 1 - 0.1);
  CHECK_VALUES(autograd::grad(zeros(3, kFloat64).index_fill(0, tensor({2, 0, 2}), x).sum(), x)[0],
               2);
}

TEST_CASE("hooks receive the fully accumulated gradient once, in order, and may replace it") {
  const Tensor x = make_leaf({1.0, 2.0});
  const Tensor y = x * 3;
  Tensors seen;
  y.retain_grad();
  const unsigned doubling = y.register_hook([](const Tensor& grad) { return grad * 2; });
  y.register_hook([&](const Tensor& grad) { seen.push_back(grad); });
  x.register_hook([](const Tensor& grad) { return grad + 0.5; });
  const Tensor loss = (y + y * y).sum();
  loss.backward({}, true);
  y.remove_hook(doubling);
  loss.backward();
  CHECK_VALUES(stack(seen), {{14, 26}, {7, 13}});
  CHECK_VALUES(y.grad(), {21, 39});
  CHECK_VALUES(x.grad(), {64, 118});
}

TEST_CASE(
    "a leaf's hook runs after its gradient is accumulated, and before any leaf's grad changes") {
  const Tensor first = make_leaf(2.0);
  const Tensor shared = make_leaf(3.0);
  const Tensor last = make_leaf(5.0);
  const Tensor early = first * shared;
  const Tensor late = early.clone() * shared;
  const Tensor loss = late * last;
  std::string order;
  const auto log_gradient = [&](const Tensor& tensor, const char* name) {
    tensor.register_hook([&order, name](const Tensor& grad) {
      order += std::string(name) + "=" + std::to_string(grad.item<int>()) + " ";
    });
  };
  log_gradient(early, "early");
  log_gradient(late, "late");
  log_gradient(shared, "shared");
  log_gradient(last, "last");
  loss.backward({}, true);
  CHECK(order == "last=18 late=5 early=15 shared=60 ");

  shared.register_hook([](const Tensor&) { throw Error("refused"); });
  CHECK_THROWS_CONTAINING(loss.backward(), "refused");
  CHECK_VALUES(stack({first.grad(), shared.grad(), last.grad()}), {45, 60, 18});
}

TEST_CASE("a custom function has its own gradient, which can be differentiated again") {
  const autograd::Function cube(
      "cube", [](const Tensors& x) { return Tensors{x[0].pow(3)}; },
      [](const Context& call) { return Tensors{call.grad() * 3 * call.output() / call.input()}; });
  const auto function = [&](const Tensors& x) { return cube(x[0] * 2); };
  check_gradients(function, {make_leaf({1.0, -2.0})});
  check_second_derivatives(function, {make_leaf({1.0, -2.0})});
  const Tensor changed = make_leaf(1.0) * 2;
  const Tensor y = cube(changed);
  changed.add_(1);
  CHECK_THROWS_CONTAINING(y.backward(), "in place");
  const autograd::Function faulty(
      "careless", [](const Tensors& x) { return x; }, [](const Context&) { return Tensors(); });
  CHECK_THROWS_CONTAINING(faulty(make_leaf(1.0)).backward(), "returned 0 gradients for 1 inputs");
}

TEST_CASE("a checkpoint saves no activation, and preserves gradients and running statistics") {
  const Tensor weight = randn({64, 64}).div_(8).requires_grad_();
  const Tensor x = randn({256, 64}).requires_grad_();
  Tensors results[2];
  std::size_t retained_bytes[2];
  for (const int checkpointed : {0, 1}) {
    const Tensor mean = zeros(64);
    const auto block = [=, variance = ones(64)](Tensor h) {
      for (int layer = 0; layer < 4; ++layer)
        h = dropout(batch_norm(h.matmul(weight), {}, {}, mean, variance, true).tanh(), 0.2, true);
      return h;
    };
    manual_seed(1);
    const std::size_t before = memory_stats().live_bytes;
    const Tensor y = checkpointed == 1 ? autograd::checkpoint(block, x) : block(x);
    retained_bytes[checkpointed] = memory_stats().live_bytes - before;
    results[checkpointed] = autograd::grad(y.square().sum(), {x, weight});
    results[checkpointed].insert(results[checkpointed].end(), {mean, rand(3)});
  }
  for (std::size_t i = 0; i < results[0].size(); ++i) CHECK_SAME(results[1][i], results[0][i]);
  CHECK(retained_bytes[1] < 2 * x.nbytes());
  CHECK(retained_bytes[0] > 8 * x.nbytes());
}

TEST_CASE("anomaly mode names the op that first made a NaN") {
  const Tensor x = make_leaf({0.0, -1.0});
  {
    const autograd::DetectAnomalyGuard detecting;
    CHECK_THROWS_CONTAINING((x + 0).log().exp(), "log: produced a NaN");
    CHECK_THROWS_CONTAINING((x.abs().sqrt() * 0).sum().backward(),
                            "sqrt: its gradient for input 0 has a NaN");
    CHECK_VALUES(tensor(double{NAN}) + 1, double{NAN});
  }
  CHECK_VALUES(x.log()[1], double{NAN});
}

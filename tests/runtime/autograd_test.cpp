#include <pthread.h>

#include "tests/support/support.h"

using namespace rote;
using namespace rote::test;

namespace {

Tensor random_view(Random& random, const Tensor& x, bool may_repeat) {
  if (x.dim() == 0) return x.unsqueeze(0);
  const Index axis = random.between(0, x.dim() - 1);
  switch (random.between(0, may_repeat ? 6 : 4)) {
    case 0: return x.permute(random.permutation(x.dim()));
    case 1: return x.select(axis, random.between(0, x.size(axis) - 1));
    case 2: return x.slice(axis, random.between(0, x.size(axis) - 1), {}, random.between(1, 2));
    case 3: return x.unsqueeze(axis);
    case 4: return x.flatten();
    case 5: return x.unsqueeze(-1).expand_as(x.unsqueeze(-1) * ones(2));
    default:
      return x.is_contiguous() && x.numel() > 1 ? x.clone().as_strided({x.numel() - 1, 2}, {1, 1})
                                                : x;
  }
}

// Runs random views, in-place writes and plain ops. Sums and constant factors save no tensors, so
// no write invalidates a saved tensor.
Tensor random_program(int seed, const Tensors& leaves) {
  Random random(seed);
  Tensors writable = {leaves[0].clone(), leaves[1] * 2, ones({3, 4}, kFloat64)};
  const auto any = [&] { return writable[random.between(0, std::ssize(writable) - 1)]; };
  const auto readable = [&] {
    return random_view(random, random.random_bool() ? any() : leaves[random.between(0, 2)], true);
  };
  for (int step = 0; step < 12; ++step) {
    const Tensor target = any();
    switch (random.between(0, 6)) {
      case 0:
      case 1: writable.push_back(random_view(random, target, false)); break;
      case 2: target.add_(readable().mean()); break;
      case 3: target.copy_(readable().clone().tanh().sum() * 0.1); break;
      case 4: target.mul_(readable().mean()); break;
      case 5: random_view(random, target, false).zero_(); break;
      default: writable.push_back(random_view(random, readable(), true) + 1);
    }
  }
  Tensors flat;
  for (const Tensor& tensor : writable) flat.push_back(tensor.flatten());
  return cat(flat);
}

}  // namespace

TEST_CASE("gradients are correct through random views and in-place writes") {
  for (int seed = 0; seed < 300; ++seed) {
    INFO("seed ", seed);
    Random random(seed);
    const Tensors leaves = {random.make_noncontiguous(random.uniform({2, 3, 2})).requires_grad_(),
                            random.uniform({4, 2}).t().requires_grad_(),
                            random.make_noncontiguous(random.uniform({3, 3})).requires_grad_()};
    check_gradients([=](const Tensors& x) { return random_program(seed, x); }, leaves);
  }
}

TEST_CASE("gradients accumulate, in the leaf's own dtype, layout and memory") {
  const Tensor a = ones({2, 3}).t().requires_grad_();
  const Tensor b = ones({3, 2}, dtype(kFloat64).requires_grad(true));
  const Tensor start = ones({3, 2}, kFloat64);
  (a + b).backward(start);
  CHECK(a.grad().dtype() == kFloat32);
  CHECK(a.grad().strides() == a.strides());
  b.grad().mul_(5);
  CHECK_SAME(start, ones({3, 2}, kFloat64));
  (a + b).sum().backward();
  CHECK_SAME(a.grad(), full({3, 2}, 2.0));
  CHECK_SAME(b.grad(), full({3, 2}, 6, kFloat64));
}

TEST_CASE("a view of a leaf whose elements share memory gets its own gradient") {
  const Tensor leaf = ones(1).expand({2, 3}).requires_grad_();
  (leaf[1][2] * 4 + leaf.t()[0].sum()).backward();
  CHECK_VALUES(leaf.grad(), {{1, 0, 0}, {1, 0, 4}});
}

TEST_CASE("modifying a saved tensor is an error, and leaf gradients are unchanged") {
  const Tensor w = ones(4, requires_grad());
  const Tensor x = ones(4);
  const Tensor loss = (w * x).sum() + w.sum();
  x.view({2, 2})[1].add_(1);
  CHECK_THROWS_CONTAINING(
      loss.backward(),
      "mul: its gradient needs input 1, a float32[4] that has since been changed in place");
  CHECK(!w.grad().defined());
  CHECK_THROWS_CONTAINING(w.exp().add_(1).sum().backward(), "exp: its gradient needs output 0");
}

TEST_CASE("a graph is used once unless it is retained") {
  const Tensor w = tensor(3.0, requires_grad());
  const Tensor loss = w * w;
  loss.backward({}, true);
  loss.backward();
  CHECK_VALUES(w.grad(), 12);
  CHECK_THROWS_CONTAINING(loss.backward(), "freed by an earlier backward pass");
}

TEST_CASE("in-place writes that autograd cannot track are rejected") {
  const Tensor w = ones(2, requires_grad());
  CHECK_THROWS_CONTAINING(w.add_(1),
                          "add: cannot write in place to a leaf that requires a gradient");
  CHECK_THROWS_CONTAINING(w[0].zero_(), "a view of a leaf");
  CHECK_THROWS_CONTAINING(ones(2).backward(), "does not require a gradient");
  CHECK_THROWS_CONTAINING((w * 2).backward(), "needs an explicit gradient");
  CHECK_THROWS_CONTAINING(ones(2, kInt32).requires_grad_(), "only floating-point tensors");
  CHECK_THROWS_CONTAINING(batch_norm(ones({2, 2}), {}, {}, w, ones(2), true),
                          "would change input 3, which requires a gradient");
  Tensor untracked;
  {
    const NoGradGuard no_grad;
    w[0].add_(1);
    untracked = zeros(4).requires_grad_().slice(0, 0, 2);
    CHECK(!(w * 2).requires_grad());
  }
  CHECK_VALUES(w, {2, 1});
  CHECK_THROWS_CONTAINING(untracked.add_(w), "made under NoGradGuard");
  CHECK(!(w > 1).requires_grad());
  CHECK(!w.detach().requires_grad());
}

TEST_CASE("a temporary does not donate a buffer that backward needs") {
  const Tensor w = tensor({0.5, -1.0}, dtype(kFloat64).requires_grad(true));
  check_gradients(
      [](const Tensors& x) { return ((x[0] * 2).exp().neg() * (x[0] + 1)).abs().tanh().square(); },
      {w});
}

TEST_CASE("ties share the gradient of a maximum") {
  const Tensor x = tensor({2.0, 2.0, 1.0}, requires_grad());
  (x.max() + maximum(x, 1).sum()).backward();
  CHECK_VALUES(x.grad(), {1.5, 1.5, 0.5});
}

TEST_CASE("a million ops are differentiated and freed on a small stack") {
  const auto work = [](void*) -> void* {
    const Tensor w = ones(1, requires_grad());
    const Tensor one = ones(1);
    for (const bool differentiate : {false, true}) {
      Tensor x = w;
      for (int i = 0; i < 1'000'000; ++i) x = x * one;
      if (differentiate) x.backward();
    }
    CHECK_VALUES(w.grad(), {1});
    return nullptr;
  };
  const ScopeExit restored = with_cache_mode(CacheMode::On);
  const std::size_t before = memory_stats().live_bytes;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 128 << 10);
  pthread_t thread{};
  REQUIRE(pthread_create(&thread, &attributes, work, nullptr) == 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
  CHECK(memory_stats().live_bytes <= before);
  trim_memory();
}

TEST_CASE("an in-place write that makes a tensor depend on its consumer leaks nothing") {
  const Tensor w = ones(100'000, requires_grad());
  const std::size_t before = memory_stats().live_bytes;
  for (int i = 0; i < 10; ++i) {
    const Tensor x = w * 1;
    x[0].add_((x * w).sigmoid_().sum());
  }
  CHECK(memory_stats().live_bytes < before + w.nbytes());
}

TEST_CASE("a view made under NoGradGuard follows a recorded write to its base") {
  const Tensor base = zeros(2);
  const Tensor weight = ones(2).requires_grad_();
  const Tensor view = (NoGradGuard(), base.slice(0, 0, 1));
  base.add_(weight);
  (10 * view.sum() + weight.sum()).backward();
  CHECK_VALUES(weight.grad(), {11, 1});
}

TEST_CASE("a checkpoint whose recomputation gives other values is an error") {
  for (const Dtype dtype : {kFloat32, kFloat64, kBFloat16}) {
    const Tensor x = Random(1).uniform({7, 100}).to(dtype).requires_grad_();
    double scale = 2;
    const Tensor shift = zeros(100, dtype);
    const auto function = [&](const Tensor& input) {
      return (input * scale + shift).sin().softmax(1);
    };
    const std::function<void()> changes[] = {[&] { scale = 3; }, [&] { shift[5] = 2; }};
    for (const auto& change : changes) {
      const Tensor loss = autograd::checkpoint(function, x).square().sum();
      change();
      CHECK_THROWS_CONTAINING(loss.backward(), "recomputed outputs differ");
      CHECK_FALSE(x.grad().defined());
    }
  }
}

#include "tests/support/support.h"

using namespace rote;
using namespace rote::test;

namespace {

std::uint64_t count_copies(const std::function<void()>& action) {
  const Profiler profiler;
  action();
  std::uint64_t count = 0;
  for (const OpProfile& op : profiler.profile().ops) count += op.op == "copy" ? op.calls : 0;
  return count;
}

}  // namespace

TEST_CASE("autocast output dtypes match PyTorch's on CUDA") {
  const Tensor x = Random(1).uniform({4, 6}, 0.1, 0.9).to(kBFloat16);
  const Tensor parameter = ones(6);
  const Tensor target = arange(4);
  const AutocastGuard guard;
  for (const Tensor& result :
       {x.pow(3), x.square(), x.reciprocal(), x.tan(), x.norm(), x.logsumexp(1), x.sum(),
        layer_norm(x, 6), rms_norm(x, 6, parameter), group_norm(x, 2), cross_entropy(x, target),
        nll_loss(x, target), mse_loss(x, x), cosine_similarity(x, x)})
    CHECK(result.dtype() == kFloat32);
  for (const Tensor& result :
       {x.mean(), x.relu(), x * x, dropout(x, 0.5, true), prelu(x, parameter),
        batch_norm(x, parameter, parameter, zeros(6), ones(6), true),
        batch_norm(x, parameter, parameter, zeros(6), ones(6), false)})
    CHECK(result.dtype() == kBFloat16);
}

TEST_CASE("autocast converts a weight once for each guard, and again after a write") {
  const Tensor weight = ones({2, 3}).requires_grad_();
  const Tensor x = ones({1, 3}, kBFloat16);
  for (int guards = 0; guards < 2; ++guards) {
    weight.detach().fill_(1);
    const AutocastGuard guard;
    const std::uint64_t first_count = count_copies([&] { linear(x, weight); });
    CHECK(count_copies([&] { linear(x, weight); }) == first_count - 1);
    weight.detach().fill_(2);
    CHECK_VALUES(linear(x, weight), {{6, 6}});
    weight.transient_data_ptr<float>()[0] = 5;
    CHECK_VALUES(linear(x, weight), {{9, 6}});
  }
  const AutocastGuard guard;
  auto* values = weight.data_ptr<float>();
  CHECK_VALUES(linear(x, weight), {{9, 6}});
  values[0] = 6;
  CHECK_VALUES(linear(x, weight), {{10, 6}});
}

TEST_CASE("the gradients of an autocast weight accumulate in its own dtype, in any grad mode") {
  const Tensor weight = ones({1, 1}).requires_grad_();
  const AutocastGuard guard;
  {
    const NoGradGuard no_grad;
    CHECK(!linear(ones({1, 1}), weight).requires_grad());
  }
  (linear(full({1, 1}, 1024.0), weight).sum() + linear(ones({1, 1}), weight).sum()).backward();
  CHECK_VALUES(weight.grad(), {{1025}});
}

TEST_CASE("a long-lived guard does not retain freed leaves") {
  const AutocastGuard guard;
  const auto multiply = [] { ones({256, 256}).requires_grad_().matmul(ones(256)); };
  multiply();
  const std::uint64_t before = memory_stats(kCPU).live_bytes;
  for (int i = 0; i < 50; ++i) multiply();
  CHECK(memory_stats(kCPU).live_bytes <= before + (1 << 20));
}

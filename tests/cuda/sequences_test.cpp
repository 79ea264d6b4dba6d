// Captured functions and profiles on a GPU.
#include "gpu.h"
#include "tests/support/random_program.h"
#include "tests/support/sequence_cases.h"

using namespace rote;
using namespace rote::test;

TEST_SUITE("sequences") {
  TEST_CASE("a fused function and its gradient match the CPU's") {
    Random random(1);
    for (std::uint64_t seed = 0; seed < 6; ++seed) {
      INFO("seed ", seed);
      const Index rows = seed % 2 == 0 ? 3 : 2100;
      const Dtype dtype = seed == 5 ? kFloat64 : kFloat32;
      const auto fused = fuse(random_function(seed, 6));
      check_like_cpu(
          [&](const Tensors& x) {
            const Tensors leaves = {x[0].detach().requires_grad_(), x[1].detach().requires_grad_()};
            append_gradients(fused(leaves[0], leaves[1], x[2], 0.3), leaves);
            return append_gradients(fused(leaves[0], leaves[1], x[2], 0.3), leaves);
          },
          {random.uniform({rows, 4}).to(dtype), random.uniform({4}).to(dtype),
           random.uniform({rows, 1}).to(dtype)},
          2e-4);
    }
  }

  TEST_CASE("a fused function with many scalars and a reduction is one kernel") {
    const ScopeExit mode = with_cache_mode(CacheMode::On);
    const auto function = [](const Tensor& x, const Tensor& y) {
      Tensor total = y;
      for (int i = 1; i <= 16; ++i) total = total * x + 1.0 / i;
      return total.mean(1);
    };
    const auto fused = fuse(function);
    const Tensors inputs = {rand({5, 7}, kBFloat16), rand(7, kBFloat16)};
    const Tensors x = on_gpu(inputs);
    for (int call = 0; call < 2; ++call)
      CHECK_CLOSE(fused(x[0], x[1]).cpu(), function(inputs[0], inputs[1]), 1e-2);
    if (get_emulator() != nullptr) CHECK(record_launches([&] { fused(x[0], x[1]); }).size() == 1);
  }

  TEST_CASE("a captured step runs as CUDA graphs, and is bitwise equal to the eager one") {
    const ScopeExit mode = with_cache_mode(CacheMode::On);
    TrainingFixture eager(kCUDA);
    TrainingFixture captured(kCUDA);
    const long graphs_before = get_emulator() != nullptr ? get_emulator()->graph_launches : 0;
    const cuda::Stream side;
    const ScopeExit stream([] { cuda::set_current_stream(cuda::default_stream()); });
    const auto between = [&](int step) {
      if (step == 5) cuda::set_current_stream(side);
      if (step == 6) finalize(kCUDA);
    };
    check_all_same(train(captured, true, 16, between), train(eager, false, 16));
    if (get_emulator() != nullptr) CHECK(get_emulator()->graph_launches > graphs_before);
  }

  TEST_CASE("only the kernels whose arguments keep changing are launched outside a graph") {
    const ScopeExit mode = with_cache_mode(CacheMode::On);
    const Tensor batches = rand({12, 4, 4}, kCUDA);
    const Tensor total = zeros({4, 4}, kCUDA);
    const Tensor expected = zeros({4, 4}, kCUDA);
    const auto step = [](const Tensor& sum, const Tensor& x, double scale) {
      sum.add_(x.softmax(0).cumsum(1).softmax(1).cumsum(0) * scale);
    };
    const auto captured = capture(step);
    for (int i = 0; i < 12; ++i) {
      const long graphs_before = get_emulator() != nullptr ? get_emulator()->graph_launches : 0;
      captured(total, batches[i], 0.5 * i);
      if (get_emulator() != nullptr && i >= 9)
        CHECK(get_emulator()->graph_launches == graphs_before + 1);
      step(expected, batches[i], 0.5 * i);
      CHECK_SAME(total.cpu(), expected.cpu());
    }
  }

  TEST_CASE("random programs leave the same state captured and eager") {
    for (std::uint64_t seed = 0; seed < 3; ++seed)
      check_random_program(seed, kCUDA, kFloat32, 4, 12);
  }

  TEST_CASE("a profile reports GPU kernel times and GPU memory") {
    const Tensor x = ones(1000, kCUDA);
    const Profiler profiler;
    for (int i = 0; i < 3; ++i) x.exp();
    cuda::synchronize();
    const Profile profile = profiler.profile();
    REQUIRE(profile.ops.size() == 1);
    CHECK(profile.ops[0].device == "cuda:0");
    CHECK(profile.ops[0].kernel_seconds > 0);
    // On the emulator each launch takes a millisecond.
    if (get_emulator() != nullptr) CHECK(profile.ops[0].kernel_seconds == doctest::Approx(0.003));
    CHECK(profile.memory.at(1).live_bytes >= x.nbytes());
  }
}

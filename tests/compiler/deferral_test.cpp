// The hazards of deferring kernels: other threads, host memory, failures and growth.
#include <xmmintrin.h>

#include <latch>

#include "tests/support/random_program.h"

using namespace rote;
using namespace rote::test;

namespace {

using In = const Tensor&;

constexpr Index kSize = 1 << 14;  // Large enough to be deferred.

// Returns the bytes that `action` takes from the system, which the pool still holds afterwards.
std::size_t measure_peak_bytes(const std::function<void()>& action) {
  const auto get_held_bytes = [] {
    return memory_stats().live_bytes + memory_stats().pooled_bytes;
  };
  trim_memory();
  const std::size_t bytes_before = get_held_bytes();
  action();
  return get_held_bytes() - bytes_before;
}

}  // namespace

TEST_CASE("random programs leave the same state captured and eager") {
  for (std::uint64_t seed = 0; seed < 60; ++seed)
    check_random_program(seed, kCPU, std::array{kFloat32, kFloat64, kBFloat16}[seed % 3], 92,
                         6 + static_cast<Index>(seed % 30));
}

TEST_CASE("compiled traces of random programs pass verification") {
  const ScopeExit mode = with_cache_mode(CacheMode::Verify);
  for (std::uint64_t seed = 100; seed < 108; ++seed)
    check_random_program(seed, kCPU, seed % 2 == 0 ? kFloat32 : kFloat16, 92, 25);
}

TEST_CASE("threads that run one captured backward pass add to a shared gradient") {
  const Tensor weight = ones(kSize).requires_grad_();
  const auto step = capture([&](In x) { (weight * x * 2).sum().backward(); });
  {
    std::latch start(4);
    std::vector<std::jthread> threads;
    threads.reserve(4);
    for (int t = 0; t < 4; ++t) {
      threads.emplace_back([&] {
        start.arrive_and_wait();
        for (int i = 0; i < 50; ++i) step(ones(kSize));
      });
    }
  }
  CHECK(weight.grad().equal(full(kSize, 400.0)));
}

TEST_CASE("pending kernels run before finalize, on any thread") {
  const auto step = capture([](In x, bool is_on_other_thread) {
    const Tensor doubled = x * 2;
    if (is_on_other_thread) std::thread([] { finalize(kCPU); }).join();
    else finalize(kCPU);
    return doubled + 1;
  });
  for (int i = 0; i < 6; ++i) CHECK(step(ones(kSize), i % 2 == 0).equal(full(kSize, 3.0)));
}

TEST_CASE("a deferred kernel runs in the floating-point mode of its call") {
  const auto step = capture([](In x) {
    const Tensor subnormal = x * x;
    _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
    const Tensor flushed = x * x;
    _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_OFF);
    return std::pair(subnormal, flushed);
  });
  const auto [subnormal, flushed] = step(full(kSize, 1e-20));
  CHECK(subnormal.min().item<double>() > 0);
  CHECK(flushed.max().item<double>() == 0);
}

TEST_CASE("results that a failed flush did not compute cannot be read") {
  const ScopeExit mode = with_cache_mode(CacheMode::On);
  const Tensor state = ones(kSize);
  Tensor huge;
  Tensor result;
  const auto step = capture([&](In x) {
    huge = x.expand({Index{1} << 30, kSize}) * 2;
    result = huge[0] + 1;
    state.add_(result);
  });
  CHECK_THROWS_AS(step(ones(kSize)), OutOfMemoryError);
  CHECK_THROWS_CONTAINING(result.sum(), "failed before computing them");
  CHECK_THROWS_CONTAINING(capture([&] { return result * 2; })(), "failed before computing them");
  CHECK(state.equal(ones(kSize)));
  CHECK(result.zero_().equal(zeros(kSize)));
}

TEST_CASE("a captured loop does not keep the tensors that it has finished with") {
  const ScopeExit mode = with_cache_mode(CacheMode::On);
  static constexpr Index kCount = 1 << 18;
  const auto add_noise = [] {
    Tensor total = zeros(kCount);
    for (int i = 0; i < 100; ++i) total = total * 0.5 + rand(kCount);
  };
  CHECK(measure_peak_bytes(capture(add_noise)) <= measure_peak_bytes(add_noise) + (3 << 20));
}

TEST_CASE("a step with ever-changing lengths needs no more memory than eager code") {
  const ScopeExit mode = with_cache_mode(CacheMode::On);
  const nn::Sequential net(
      nn::Linear(64, 256), [](In x) { return x * x.sigmoid(); }, nn::Linear(256, 1));
  const auto step = [&](In x) {
    net.zero_grad();
    net(x).square().mean().backward();
  };
  const auto measure = [&](const auto& function) {
    return measure_peak_bytes([&] {
      for (Index length = 500; length < 600; ++length) function(ones({length, 64}));
    });
  };
  CHECK(measure(capture(step)) <= measure(step) * 11 / 10);
}

TEST_CASE("compiled traces are bounded, and are dropped by finalize") {
  const ScopeExit mode = with_cache_mode(CacheMode::On);
  const ScopeExit limits = with_cache_limits("capture", {.entries = 3});
  const auto step = capture([](In x) { return (x + 1) * 2; });
  for (Index size = kSize; size < kSize + 8; ++size) {
    for (int i = 0; i < 3; ++i) CHECK(step(ones(size)).equal(full(size, 4.0)));
  }
  CHECK(cache_stats("capture").entries == 3);
  finalize(kCPU);
  CHECK(cache_stats("capture").entries == 0);
}

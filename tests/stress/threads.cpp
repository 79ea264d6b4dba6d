#include <atomic>
#include <thread>

#include "stress.h"

using namespace rote;
using namespace rote::test;

TEST_CASE(
    "eight threads compute while others finalize, register ops, profile and change the thread "
    "limit") {
  const ScopeExit threads = with_threads(2);
  manual_seed(1);
  const Tensor weight = randn({64, 64}, kFloat64) / 8;
  const Tensor x = randn({300, 64}, kFloat64);
  const auto activation = fuse([](const Tensor& h) { return h.tanh() * h; });
  const auto work = [&](const Tensor& input) {
    const Tensor local_weight = weight.detach().requires_grad_();
    return autograd::grad(activation(linear(input, local_weight)).softmax(1).square().sum(),
                          local_weight)[0];
  };
  const auto captured = capture(work);
  const Tensor expected = work(x);

  std::atomic<Index> mismatch_count{0};
  std::atomic<Index> background_iterations{0};
  std::vector<std::jthread> background_threads;
  const auto start_background_task = [&](const std::function<void(Index)>& task) {
    background_threads.emplace_back([&, task](const std::stop_token& stop) {
      for (Index i = 0; !stop.stop_requested(); ++i, ++background_iterations) {
        task(i);
        std::this_thread::sleep_for(std::chrono::milliseconds(5));
      }
    });
  };
  start_background_task([](Index) { finalize(kCPU); });
  start_background_task([](Index i) { set_num_threads(static_cast<int>(1 + i % 4)); });
  start_background_task([](Index i) {
    define_op("stress_" + std::to_string(i), "Does nothing.").input("x", "A tensor.");
  });
  start_background_task([](Index i) {
    const Profiler profiler;
    set_cache_limits("plan", {.entries = i % 2 == 0 ? 5U : 8192U, .bytes = 256 << 20});
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    profiler.profile(Spans::With);
  });
  {
    std::vector<std::jthread> callers;
    callers.reserve(8);
    for (int t = 0; t < 8; ++t) {
      callers.emplace_back([&, t] {
        for (Index i = 0; i < select_size(100, 3000); ++i)
          mismatch_count += equal(t % 2 == 0 ? work(x) : captured(x), expected) ? 0 : 1;
      });
    }
  }
  background_threads.clear();
  set_cache_limits("plan", {.entries = 8192, .bytes = 256 << 20});
  CHECK(mismatch_count == 0);
  CHECK(background_iterations > 4);
}

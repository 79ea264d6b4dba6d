// Memory leaks, sizes beyond 32 bits, and scaling with the problem size.
#include <malloc.h>

#include <ctime>
#include <thread>

#include "stress.h"

using namespace rote;
using namespace rote::test;

std::size_t test::get_heap_bytes() {
  const auto heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

namespace {

// The first fifth fills the caches and the pool.
void check_no_heap_growth(Index count, const std::function<void(Index)>& action) {
  std::size_t baseline_bytes = 0;
  for (Index i = 0; i < count; ++i) {
    if (i == count / 5) baseline_bytes = get_heap_bytes();
    action(i);
  }
  CHECK(get_heap_bytes() < baseline_bytes + (256 << 10));
}

struct ResourceUsage {
  double seconds;
  double bytes;
};

ResourceUsage measure_usage(const std::function<void(Index)>& job, Index size) {
  ResourceUsage best = {HUGE_VAL, 0};
  for (int round = 0; round < 3; ++round) {
    finalize(kCPU);
    const std::size_t before = get_heap_bytes();
    const std::clock_t start = std::clock();
    job(size);
    // The pool still holds what was in use at the peak.
    best = {std::min(best.seconds, static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC),
            static_cast<double>(get_heap_bytes()) - static_cast<double>(before)};
  }
  return best;
}

}  // namespace

TEST_SUITE("heap") {
  TEST_CASE("short-lived threads leak no memory") {
    const Tensor weight = ones({8, 8}).requires_grad_();
    check_no_heap_growth(select_size(1000, 10'000), [&](Index i) {
      std::thread([&] {
        autograd::grad(linear(ones({1 + i % 7, 8}), weight).tanh().sum(), weight);
      }).join();
    });
  }

  TEST_CASE("calls with distinct shapes leak no memory, also under a profiler") {
    const Tensor base = ones(1 << 22);
    const auto call = [&](Index i) {
      const Tensor x = base.as_strided({1 + i % 5, 2}, {2 + i / 5 % 999'983, 1});
      i % 2 == 0 ? x + x : x.sum(0);
    };
    check_no_heap_growth(select_size(200'000, 10'000'000), call);
    if (!is_full_run()) return;
    const Profiler profiler;
    check_no_heap_growth(2'000'000, call);
  }

  TEST_CASE("time and memory scale about linearly with the problem size" *
            doctest::skip(!is_full_run())) {
    const ScopeExit serial = with_threads(1);
    const std::pair<const char*, std::function<void(Index)>> jobs[] = {
        {"a long graph",
         [](Index size) {
           Tensor x = ones(2).requires_grad_();
           for (Index i = 0; i < 2 * size; ++i) x = (x * 0.5).tanh();
           x.sum().backward();
         }},
        {"many views of one tensor",
         [](Index size) {
           Tensor total = zeros(4);
           for (const Tensor& row : (ones({size, 4}).requires_grad_() * 2).unbind())
             total = total + row;
           total.sum().backward();
         }},
        {"many operands",
         [](Index size) { stack(Tensors(size, ones(4).requires_grad_())).sum().backward(); }},
        {"many parameters",
         [](Index size) {
           Tensors parameters;
           for (Index i = 0; i < size / 4; ++i) parameters.push_back(ones(3).requires_grad_());
           optim::Adam adam(parameters);
           add_n(parameters).sum().backward();
           adam.step();
           adam.load_state_dict(adam.state_dict());
         }},
        {"a long captured step",
         [](Index size) {
           const auto step = capture([&](Tensor x) {
             for (Index i = 0; i < size / 2; ++i) x = x.sin() + 1;
             return x;
           });
           for (int i = 0; i < 3; ++i) step(ones(4));
         }},
        {"a large batch",
         [](Index size) {
           const nn::Sequential net(nn::Linear(64, 64), nn::BatchNorm1d(64), nn::ReLU(),
                                    nn::Linear(64, 10));
           cross_entropy(net(ones({2 * size, 64})), zeros(2 * size, kInt64)).backward();
         }},
        {"sorting", [](Index size) { rand(40 * size).sort(); }},
        {"sparse sums", [](Index size) {
           const Tensor table = ones({size, 8}).requires_grad_();
           for (int i = 0; i < 2; ++i)
             embedding(table, randint(size, {4 * size}), -1, false, true).sum().backward();
         }}};
    for (const auto& [name, job] : jobs) {
      const ResourceUsage small = measure_usage(job, 20'000);
      const ResourceUsage large = measure_usage(job, 200'000);
      MESSAGE(std::string(name), ": ", large.seconds / small.seconds, " times the time, ",
              large.bytes / small.bytes, " times the memory");
      // The larger job exceeds the CPU caches; quadratic scaling would take 100 times as long.
      CHECK(large.seconds < 25 * small.seconds);
      CHECK(large.bytes < 13 * small.bytes + (1 << 20));
    }
  }
}

TEST_CASE("tensors with more than 2^31 elements" * doctest::skip(!is_full_run())) {
  constexpr Index kRows = (1 << 16) + 1;
  constexpr Index kCols = 1 << 15;
  constexpr Index kCount = kRows * kCols;
  const Tensor x = zeros({kRows, kCols}, kInt8);
  x[-1][-1] = 5;
  x.add_(1);
  const Tensor flat = x.view(-1);
  CHECK(x.sum().item<Index>() == kCount + 5);
  CHECK(x.sum(0)[-1].item<Index>() == kRows + 5);
  CHECK(x.t().amax(0)[-1].item<Index>() == 6);
  CHECK((x > 1).sum().item<Index>() == 1);
  CHECK(x.t().contiguous()[-1][-1].item<Index>() == 6);
  CHECK(flat.flip(0)[0].item<Index>() == 6);
  CHECK(flat.index_select(0, tensor({kCount - 1})).item<Index>() == 6);
  CHECK(cat({flat, flat.slice(0, -2)})[-1].item<Index>() == 6);
  CHECK(fuse([](const Tensor& a) { return (a * 0.5 - 0.5).sum(); })(x).item<double>() == 2.5);
  CHECK(flat.argmax().item<Index>() == kCount - 1);
  trim_memory();
}

#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/task_arena.h>
#include <sys/wait.h>
#include <unistd.h>
#include <xmmintrin.h>

#include <atomic>
#include <mutex>
#include <set>
#include <thread>

#include "tests/support/support.h"

using namespace rote;
using namespace rote::test;

namespace {

void run_on_threads(int count, const std::function<void()>& work) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int i = 0; i < count; ++i) threads.emplace_back(work);
}

// The kernel's workers make nested Rote calls, and throw if a row starts with a negative value.
const Op& get_nesting_op() {
  static const Op& op =
      define_op("test_nesting", "Doubles rows in parallel.")
          .input("x", "A matrix.")
          .kernel({.run = [](const KernelArgs& args) {
            static Cost cost("test_nesting", kFloat32);
            parallel_for(cost, args.input(0).size(0), 1 << 22, [&](Index begin, Index end) {
              for (Index row = begin; row < end; ++row) {
                if (args.input(0)[row][0].item<float>() < 0) throw IndexError("a negative row");
                args.output().detach()[row] = args.input(0)[row] * 2;
              }
            });
          }});
  return op;
}

// Destroyed at exit, and when a thread ends.
const Tensor kGlobal = ones(100'000) * 2;
thread_local Tensor per_thread;

}  // namespace

TEST_CASE("a layer shared by eight threads matches the serial result and sums their gradients") {
  manual_seed(1);
  const nn::Conv2d conv(16, 16, 3);
  const nn::Linear head(16 * 10 * 10, 20);
  const Tensor x = randn({4, 16, 12, 12});
  const Tensor expected = head(conv(x).flatten(1));
  expected.sum().backward();
  const Tensor one_gradient = conv.weight.grad().clone();
  std::atomic<int> mismatch_count = 0;
  run_on_threads(8, [&] {
    for (int i = 0; i < 10; ++i) {
      per_thread = head(conv(x).flatten(1));
      mismatch_count += per_thread.equal(expected) ? 0 : 1;
      per_thread.sum().backward();
    }
  });
  CHECK(mismatch_count == 0);
  CHECK_CLOSE(conv.weight.grad() / 81, one_gradient, 1e-4);
}

TEST_CASE("calls race with finalize, registration and the thread limit") {
  const ScopeExit restored = with_threads(4);
  const Tensor images = ones({2, 8, 6, 6});
  const Tensor filters = ones({8, 8, 3, 3});
  const Op& nesting = get_nesting_op();
  std::atomic<bool> stop = false;
  std::atomic<int> mismatch_count = 0;
  std::atomic<int> rounds = 0;
  std::jthread callers(run_on_threads, 3, [&] {
    while (!stop) {
      mismatch_count += (kGlobal + 1).sum().item<float>() == 300'000 ? 0 : 1;
      mismatch_count += conv2d(images, filters).mean().item<float>() == 72 ? 0 : 1;
      mismatch_count += call(nesting, {ones({8, 3})}).sum().item<float>() == 48 ? 0 : 1;
      ++rounds;
    }
  });
  const OpTable<int> table("test_race");
  for (int i = 0; i < 30; ++i) {
    for (const int seen = rounds; rounds == seen;) std::this_thread::yield();
    finalize(kCPU);
    set_num_threads(1 + i % 5);
    find_op("add").set(table, i, i);
    (void)cache_stats();
    (void)memory_stats();
  }
  stop = true;
  callers.join();
  CHECK(mismatch_count == 0);
}

TEST_CASE("finalize is not starved while other threads keep the workers busy") {
  const ScopeExit restored = with_threads(4);
  const Tensor x = ones({400, 400}, kFloat64);
  std::atomic<bool> stop = false;
  std::atomic<int> matmul_count = 0;
  const std::jthread callers(run_on_threads, 4, [&] {
    while (!stop) matmul_count += x.mm(x).data_ptr<double>()[0] == 400 ? 1 : -1000;
  });
  for (int i = 0; i < 10; ++i) {
    for (const int seen = matmul_count; matmul_count == seen;) std::this_thread::yield();
    finalize(kCPU);
  }
  stop = true;
  CHECK(matmul_count >= 10);
}

TEST_CASE("a worker's error reaches the caller") {
  const ScopeExit restored = with_threads(4);
  const Tensor x = ones({8, 3});
  x[7] = -1;
  CHECK_THROWS_CONTAINING(call(get_nesting_op(), {x}),
                          "test_nesting: a negative row: x is float32[8, 3]");
  CHECK_THROWS_AS(call(get_nesting_op(), {x}), IndexError);
  CHECK_SAME(call(get_nesting_op(), {x.abs()}), full({8, 3}, 2.0));
}

TEST_CASE("the thread limit is enforced and does not affect the host's TBB settings") {
  const int host_concurrency = tbb::this_task_arena::max_concurrency();
  for (const int limit : {1, 3}) {
    const ScopeExit restored = with_threads(limit);
    std::mutex mutex;
    std::set<std::thread::id> seen;
    Index covered = 0;
    static Cost cost("test", kFloat32);
    parallel_for(cost, 64, 1 << 22, [&](Index begin, Index end) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
      const std::scoped_lock lock(mutex);
      seen.insert(std::this_thread::get_id());
      covered += end - begin;
    });
    CHECK(covered == 64);
    CHECK(std::ssize(seen) <= limit);
    CHECK(tbb::this_task_arena::max_concurrency() == host_concurrency);
    CHECK(tbb::global_control::active_value(tbb::global_control::max_allowed_parallelism) == 8);
  }
  CHECK_THROWS_CONTAINING(set_num_threads(0), "is not between 1 and");
}

TEST_CASE("a child forked after parallel work can compute and finalize") {
  const ScopeExit restored = with_threads(4);
  const Tensor images = ones({8, 8, 64, 64});
  const auto is_correct = [&] {
    return conv2d(images + 1, ones({8, 8, 1, 1})).mean().item<float>() == 16;
  };
  REQUIRE(is_correct());
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    const bool before = is_correct();
    finalize(kCPU);
    _exit(before && is_correct() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
  CHECK(is_correct());
}

TEST_CASE("workers compute in the floating-point mode of each call's thread") {
  const ScopeExit threads_restored = with_threads(2);
  set_parallelism(Parallelism::Always);
  const ScopeExit parallelism_restored([] { set_parallelism(Parallelism::Auto); });
  const Tensor tiny = full(1 << 16, 1e-20);
  const auto count_denormal_squares = [&](unsigned flush_mode) {
    Tensor squares;
    std::jthread([&] {
      _MM_SET_FLUSH_ZERO_MODE(flush_mode);
      squares = tiny.square();
    }).join();
    return squares.count_nonzero().item<int64_t>();
  };
  finalize(kCPU);  // The next call creates the arena.
  CHECK(count_denormal_squares(_MM_FLUSH_ZERO_ON) == 0);
  CHECK(count_denormal_squares(_MM_FLUSH_ZERO_OFF) == tiny.numel());
}

TEST_CASE("threads that copy one handle release its memory once, after the last") {
  float value = 1;
  std::atomic<int> release_count = 0;
  {
    const Tensor shared = from_blob(&value, 1, [&](void*) { ++release_count; });
    const auto copy_handle = [&] { const Tensors copies(100'000, shared); };
    {
      const std::jthread other(copy_handle);
      copy_handle();
    }
    CHECK(release_count == 0);
  }
  CHECK(release_count == 1);
}

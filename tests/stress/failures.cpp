// Allocation failures and SIGKILL.
#include <malloc.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <thread>

#include "stress.h"
#include "tests/support/temp_directory.h"

using namespace rote;
using namespace rote::test;

#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)

namespace {

// The pool retries once, so two consecutive allocations fail: when this counter is 0 and -1.
std::atomic<Index> allocations_left{-2};

bool may_allocate() { return allocations_left < -1 || allocations_left.fetch_sub(1) > 0; }

}  // namespace

// These replace the C and C++ libraries' own, for Rote too.
int allocate_aligned(void** block, std::size_t alignment, std::size_t bytes) asm("posix_memalign");
int allocate_aligned(void** block, std::size_t alignment, std::size_t bytes) {
  *block = may_allocate() ? memalign(alignment, bytes) : nullptr;
  return *block != nullptr ? 0 : ENOMEM;
}

[[gnu::noinline]] void* operator new(std::size_t bytes) {
  void* block = may_allocate() ? std::malloc(bytes) : nullptr;
  if (block == nullptr) throw std::bad_alloc();
  return block;
}
[[gnu::noinline]] void operator delete(void* block) noexcept { std::free(block); }
[[gnu::noinline]] void operator delete(void* block, std::size_t) noexcept { std::free(block); }

TEST_CASE("a failure at any allocation of a step throws, leaks nothing, and corrupts no state" *
          doctest::test_suite("heap")) {
  const ScopeExit serial = with_threads(1);
  // Returns the parameters after one complete step, whether the step threw, and whether
  // `allocation` was past the step's last allocation.
  const auto train_failing_at = [](Index allocation) {
    manual_seed(1);
    const nn::Sequential net(nn::Conv2d(2, 4, 3), nn::BatchNorm2d(4), nn::ReLU(), nn::MaxPool2d(2),
                             nn::Flatten(), nn::Dropout(0.2), nn::Linear(16, 3));
    optim::Adam adam(net.parameters());
    const Tensor x = randn({5, 2, 6, 6});
    const Tensor y = randint(3, {5});
    const auto step = [&] {
      manual_seed(2);
      adam.zero_grad();
      cross_entropy(net(x), y).backward();
      adam.step();
    };
    finalize(kCPU);
    bool has_thrown = false;
    allocations_left = allocation;
    try {
      step();
    } catch (const std::exception&) {
      has_thrown = true;
    }
    const bool is_past_the_end = allocations_left.exchange(-2) >= 0;
    if (has_thrown) step();
    Values all;
    for (const Tensor& parameter : net.parameters())
      std::ranges::copy(get_values(parameter), std::back_inserter(all));
    return std::tuple(all, has_thrown, is_past_the_end);
  };
  const Values expected = std::get<0>(train_failing_at(-2));
  finalize(kCPU);
  const std::size_t live = memory_stats().live_bytes;
  const std::size_t heap = get_heap_bytes();
  Index failures = 0;
  for (Index allocation = 0;; ++allocation) {
    INFO("allocation ", allocation);
    const auto [parameters, has_thrown, is_past_the_end] = train_failing_at(allocation);
    finalize(kCPU);
    REQUIRE((parameters == expected));
    REQUIRE(memory_stats().live_bytes == live);
    failures += has_thrown ? 1 : 0;
    if (is_past_the_end) break;
  }
  MESSAGE(failures, " failures");
  CHECK(failures > 300);
  CHECK(get_heap_bytes() < heap + (64 << 10));
}

#endif

TEST_CASE("SIGKILL during a save leaves a valid checkpoint") {
  const TempDirectory directory;
  const std::string path = directory.get_path("run.checkpoint");
  nn::Linear layer(500, 500);
  Index step = 0;
  Checkpoint checkpoint;
  checkpoint.add("model", layer).add("step", step);
  const auto save = [&] {
    ++step;
    for (const Tensor& parameter : layer.parameters()) parameter.detach().fill_(step);
    checkpoint.save(path);
  };
  save();
  Random random(1);
  Index kills_while_writing = 0;
  for (Index round = 0; round < select_size(20, 200); ++round) {
    const pid_t child = fork();
    if (child == 0) {
      for (;;) save();
    }
    std::this_thread::sleep_for(std::chrono::microseconds(random.between(2000, 20'000)));
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
    for (const auto& file : std::filesystem::directory_iterator(directory.get_path("")))
      kills_while_writing += file.path().extension() == ".partial" ? 1 : 0;
    const Index before = step;
    checkpoint.load(path);
    REQUIRE(step >= before);
    for (const Tensor& parameter : layer.parameters())
      REQUIRE((parameter == step).all().item<bool>());
  }
  CHECK(kills_while_writing > 0);
}

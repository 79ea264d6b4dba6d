// The allocator, errors and finalize.
#include <sys/wait.h>
#include <unistd.h>

#include <map>

#include "gpu.h"

using namespace rote;
using namespace rote::test;

namespace {

constexpr Index kMiB = 1 << 20;

Tensor allocate_on_gpu(Index count) { return empty(count, device(kCUDA).dtype(kUInt8)); }

struct Net : nn::Module {
  nn::Conv2d conv = register_module("conv", nn::Conv2d(1, 4, 3, {.padding = 1}));
  nn::BatchNorm2d norm = register_module("norm", nn::BatchNorm2d(4));
  nn::Linear out = register_module("out", nn::Linear(4 * 3 * 3, 3));

  Tensor forward(const Tensor& x) const {
    return out(max_pool2d(norm(conv(x)), 2).relu().flatten(1));
  }
};

class Training {
 public:
  explicit Training(Device device) : device_(device) { net_.to(device); }

  Tensor step() {
    adam_.zero_grad();
    Tensor loss = cross_entropy(net_.forward(images_.to(device_)), labels_.to(device_));
    loss.backward();
    adam_.step();
    return loss;
  }

 private:
  Device device_;
  Tensor images_ = (manual_seed(1), randn({6, 1, 6, 6}));
  Tensor labels_ = randint(3, 6);
  Net net_;
  optim::Adam adam_{net_.parameters(), {.lr = 0.01}};
};

}  // namespace

TEST_SUITE("lifetime") {
  TEST_CASE("training matches the CPU's, across a finalize") {
    Training cpu(kCPU);
    Training gpu(kCUDA);
    for (int step = 0; step < 8; ++step) {
      CHECK_CLOSE(gpu.step().cpu(), cpu.step(), 1e-4);
      if (step == 3) finalize(kCUDA);
    }
  }

  TEST_CASE("a steady-state step has no plan cache miss, allocation or synchronization") {
    const ScopeExit restored = with_cache_mode(CacheMode::On);
    Training training(kCUDA);
    for (int step = 0; step < 3; ++step) training.step();
    const auto counts = [] {
      return std::vector<std::uint64_t>{
          cache_stats("plan").misses, memory_stats(kCUDA).system_allocations,
          static_cast<std::uint64_t>(get_emulator() != nullptr
                                         ? get_emulator()->host_waits + get_emulator()->stream_waits
                                         : 0)};
    };
    const auto before = counts();
    for (int step = 0; step < 3; ++step) training.step();
    CHECK(counts() == before);
  }

  TEST_CASE("finalize releases everything but live tensors, and can be repeated") {
    {
      const Tensor kept = full(3, 7, kCUDA);
      {
        const cuda::StreamGuard guard{cuda::Stream()};
        Training(kCUDA).step();
      }
      finalize(kCUDA);
      finalize(kCUDA);
      if (get_emulator() != nullptr) CHECK(get_emulator()->live_objects == 0);
      CHECK(memory_stats(kCUDA).live_bytes == 512);
      CHECK_VALUES((kept + 1).cpu(), {8, 8, 8});
    }
    finalize(kCUDA);
    CHECK(memory_stats(kCUDA).pooled_bytes == 0);
    if (get_emulator() != nullptr) CHECK(get_emulator()->device_bytes == 0);
  }

  TEST_CASE("blocks never overlap, and coalesce when they are freed") {
    trim_memory(kCUDA);
    Random random(1);
    std::map<const std::byte*, Tensor> live;
    for (int step = 0; step < 3000; ++step) {
      if (live.size() > 40) live.erase(std::next(live.begin(), random.between(0, 40)));
      const Tensor block = allocate_on_gpu(random.between(1, Index{1} << random.between(4, 23)));
      const auto* start = static_cast<const std::byte*>(block.data_ptr());
      const auto [entry, is_new] = live.emplace(start, block);
      REQUIRE(is_new);
      if (std::next(entry) != live.end()) REQUIRE(start + block.numel() <= std::next(entry)->first);
      if (entry != live.begin())
        REQUIRE(std::prev(entry)->first + std::prev(entry)->second.numel() <= start);
    }
    CHECK(memory_stats(kCUDA).pooled_bytes < 200 * kMiB);
    live.clear();
    trim_memory(kCUDA);
    CHECK(memory_stats(kCUDA).live_bytes + memory_stats(kCUDA).pooled_bytes == 0);
  }

  TEST_CASE("blocks used on another stream are reused") {
    const cuda::Stream side;
    finalize(kCUDA);
    const auto before = memory_stats(kCUDA).system_allocations;
    for (int step = 0; step < 40; ++step) {
      const Tensor block = allocate_on_gpu(12 * kMiB);
      const cuda::StreamGuard guard(side);
      CHECK(block[0].fill_(step).item<int>() == step);
    }
    CHECK(memory_stats(kCUDA).system_allocations == before + 1);
  }

  TEST_CASE("out of memory is an error with the sizes, and the device stays usable") {
    CHECK_THROWS_AS(allocate_on_gpu(Index{1} << 44), OutOfMemoryError);
    CHECK_THROWS_CONTAINING(allocate_on_gpu(Index{1} << 44),
                            "cuda:0 is out of memory: tried to allocate 16777216.0 MiB, with ");
    CHECK(ones(3, kCUDA).sum().item<int>() == 3);
  }

  TEST_CASE("out of memory first trims the pool, other streams' blocks too" * emulator_only()) {
    finalize(kCUDA);
    const std::size_t limit = std::exchange(get_emulator()->memory_limit, 100 * kMiB);
    const ScopeExit restored([=] { get_emulator()->memory_limit = limit; });
    {
      const Tensor first = allocate_on_gpu(40 * kMiB);
      const cuda::StreamGuard guard{cuda::Stream()};
      first[0].fill_(1);
      allocate_on_gpu(40 * kMiB)[0].fill_(1);
    }
    const Tensor large = allocate_on_gpu(90 * kMiB);
    CHECK(allocate_on_gpu(5 * kMiB).numel() == 5 * kMiB);
    CHECK_THROWS_CONTAINING(
        allocate_on_gpu(30 * kMiB),
        "tried to allocate 30.0 MiB, with 90.0 MiB allocated and 0.0 MiB reserved but "
        "unallocated; 10.0 MiB of 100.0 MiB are free");
  }

  TEST_CASE(
      "an out-of-range index throws at the next synchronization, and the error names the op") {
    const Tensor table = ones({3, 2}, kCUDA);
    const Tensor indices = tensor({0, 5}, kCUDA);
    const Tensor gathered = table.index_select(0, indices);
    CHECK_THROWS_CONTAINING(gathered.cpu(),
                            "index_select: index 5 is out of range for a size of 3");
    CHECK_VALUES(gathered.cpu(), {{1, 1}, {0, 0}});

    table.index_add_(0, -indices, gathered);
    CHECK_THROWS_WITH_AS(cuda::synchronize(),
                         doctest::Contains("index_add: index -5 is out of range"), IndexError);
    CHECK_VALUES(table.cpu(), {{2, 2}, {1, 1}, {1, 1}});

    cross_entropy(gathered, indices);
    CHECK_THROWS_CONTAINING(cuda::current_stream().synchronize(),
                            "cross_entropy: a target is 5, but there are 2 classes");
    CHECK_NOTHROW(finalize(kCUDA));
  }

  TEST_CASE("a user's kernel runs on the current stream, in order") {
    static const Op& twice = define_op("twice_on_cuda", "Doubles.")
                                 .input("x", "A tensor.")
                                 .kernel({.device = kCUDA, .run = [](const KernelArgs& args) {
                                            args.output().copy_(args.input(0) * 2);
                                          }});
    const Tensor x = ones(2, kCUDA);
    const cuda::StreamGuard guard{cuda::Stream()};
    CHECK_VALUES(call(twice, {x}).cpu(), {2, 2});
  }

  TEST_CASE("a forked child gets a clear error from CUDA, and can still use the CPU") {
    const Tensor x = ones(2, kCUDA);
    const pid_t child = fork();
    if (child == 0)
      _exit(capture_error_message([&] { x.sum(); }).contains("forked") &&
                    ones(2).sum().item<int>() == 2
                ? 0
                : 1);
    int status = -1;
    waitpid(child, &status, 0);
    CHECK(status == 0);
  }
}

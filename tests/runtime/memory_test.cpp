#include <malloc.h>

#include <atomic>
#include <cstdlib>
#include <new>
#include <thread>

#include "tests/support/support.h"

using namespace rote;
using namespace rote::test;

namespace {

std::atomic<std::uint64_t> heap_allocations = 0;

std::size_t get_heap_bytes() {
  const struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

// Uses every kind of kernel; the convolution is on oneDNN if the images have 8 channels or more.
std::function<void()> make_training_step(Index channels) {
  struct Net : nn::Module {
    explicit Net(Index channels) : conv(register_module("conv", nn::Conv2d(channels, 4, 3))) {}
    nn::Conv2d conv;
    nn::BatchNorm2d norm = register_module("norm", nn::BatchNorm2d(4));
    nn::LayerNorm layer_norm = register_module("layer_norm", nn::LayerNorm(4));
    nn::Linear out = register_module("out", nn::Linear(16, 5));
  };
  const auto shared = std::make_shared<const Net>(channels);
  return [shared, adam = std::make_shared<optim::Adam>(shared->parameters()),
          x = randn({6, channels, 6, 6}), y = randint(5, 6)] {
    const Net& net = *shared;
    adam->zero_grad();
    const Tensor h = net.layer_norm(max_pool2d(net.norm(net.conv(x)).relu(), 2).view({6, 1, 4, 4}));
    cross_entropy(net.out(gelu(scaled_dot_product_attention(h, h, h) + h[0]).flatten(1)), y)
        .backward();
    adam->step();
  };
}

}  // namespace

// Rote allocates through these operators or through its pool, which has its own counters.
void* operator new(std::size_t bytes) {
  ++heap_allocations;
  if (void* block = std::malloc(bytes)) return block;
  throw std::bad_alloc();
}
void* operator new(std::size_t bytes, const std::nothrow_t&) noexcept {
  ++heap_allocations;
  return std::malloc(bytes);
}
[[gnu::noinline]] void operator delete(void* block) noexcept { std::free(block); }
[[gnu::noinline]] void operator delete(void* block, std::size_t) noexcept { std::free(block); }

TEST_CASE("a steady-state training step hits every plan and allocates nothing") {
  const Index channels = GENERATE(1, 8);
  const ScopeExit mode = with_cache_mode(CacheMode::On);
  const ScopeExit threads = with_threads(1);
  const std::function<void()> step = make_training_step(channels);
  for (int i = 0; i < 3; ++i) step();
  const std::uint64_t misses = cache_stats("plan").misses;
  const std::uint64_t from_system = memory_stats().system_allocations;
  const std::uint64_t from_heap = heap_allocations;
  for (int i = 0; i < 20; ++i) step();
  const std::uint64_t allocated = heap_allocations - from_heap;
  if (channels == 1) CHECK(allocated == 0);  // oneDNN allocates internally.
  CHECK(memory_stats().system_allocations == from_system);
  CHECK(cache_stats("plan").misses == misses);
}

TEST_CASE("memory usage is constant over a million distinct shapes") {
  const ScopeExit mode = with_cache_mode(CacheMode::On);
  const Tensor one = ones(1);
  const auto run = [&](Index first, Index last) {
    for (Index n = first; n < last; ++n) {
      Shape shape;
      for (Index digits = n; digits > 0; digits /= 4) shape.push_back(1 + digits % 2);
      Shape strides(shape.size(), 0);
      shape.insert(shape.end(), {1, 1});
      strides.insert(strides.end(), {n, 1});
      (void)one.as_strided(shape, strides).neg();
    }
  };
  const std::uint64_t misses = cache_stats("plan").misses;
  run(1'000'000, 1'100'000);
  const std::size_t baseline_bytes = get_heap_bytes();
  run(1'100'000, 2'000'000);
  CHECK(cache_stats("plan").misses - misses == 1'000'000);
  CHECK(get_heap_bytes() < baseline_bytes + (2 << 20));
}

TEST_CASE("the pool reuses, counts and trims") {
  trim_memory();
  const MemoryStats before = memory_stats();
  CHECK(before.pooled_bytes == 0);
  const void* first = nullptr;
  {
    const Tensor x = empty(1 << 20);
    first = x.data_ptr();
    CHECK(memory_stats().live_bytes - before.live_bytes >= x.nbytes());
    CHECK(memory_stats().peak_bytes >= x.nbytes());
  }
  CHECK(memory_stats().live_bytes == before.live_bytes);
  CHECK(memory_stats().pooled_bytes >= 4U << 20);
  CHECK(empty((1 << 20) - 5).data_ptr() == first);
  trim_memory();
  CHECK(memory_stats().pooled_bytes == 0);
}

TEST_CASE("growing tensors and short-lived threads leave little memory in the pool") {
  trim_memory();
  for (Index bytes = 1 << 20; bytes < 1 << 29; bytes += bytes / 8) (void)empty(bytes, kUInt8);
  CHECK(memory_stats().pooled_bytes < std::size_t{5} << 28);
  trim_memory();
  const std::size_t live = memory_stats().live_bytes;
  for (int i = 0; i < 200; ++i) std::thread([] { (void)(ones(100) + 1); }).join();
  CHECK(memory_stats().live_bytes <= live);
  CHECK(memory_stats().pooled_bytes < 1U << 20);
}

TEST_CASE("running out of memory throws a recoverable error that reports the size") {
  CHECK_THROWS_AS(empty(Index{1} << 50), OutOfMemoryError);
  CHECK_THROWS_CONTAINING(ones(1).expand(Index{1} << 50) + 1,
                          "add: out of memory on cpu: tried to allocate 4503599627370496 bytes");
  CHECK_VALUES(ones(1) + 1, {2});
}

TEST_CASE("set_data frees the old storage once no view references it") {
  const auto live = [] { return memory_stats().live_bytes; };
  finalize(kCPU);  // Plans that are evicted meanwhile would free memory too.
  const auto before = live();
  {
    const Tensor tensor = ones(1 << 20);
    Tensor view = tensor.detach();
    tensor.set_data(zeros(1));
    tensor.set_data(view);
    tensor.set_data(zeros(1));
    CHECK_VALUES(view.mean(), 1);
    view = Tensor();
    CHECK(live() < before + (1 << 20));
  }
  finalize(kCPU);
  CHECK(live() == before);
}

TEST_CASE("views keep their values when their bases are freed or reassigned") {
  Random random(41);
  finalize(kCPU);
  const auto before = memory_stats().live_bytes;
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<std::pair<Tensor, double>> held;
    for (int step = 0; step < 24; ++step) {
      held.emplace_back(full(random.random_bool() ? 4 : 4096, 1.0 * step), step);
      const auto choose_entry = [&] {
        return held.begin() + random.between(0, std::ssize(held) - 1);
      };
      const auto [tensor, value] = *choose_entry();
      const auto other = choose_entry();
      switch (random.between(0, 4)) {
        case 0: held.emplace_back(tensor.view(-1), value); break;
        case 1: held.emplace_back(tensor.detach().view(-1).requires_grad_(), value); break;
        case 2: held.emplace_back(tensor.detach().view(-1) + 1, value + 1); break;
        case 3: {
          const Tensor moved = other->first;
          if (!moved.is_leaf()) break;
          moved.set_data(tensor);
          other->second = value;
          break;
        }
        default: held.erase(other);
      }
      if (held.size() > 4) held.erase(choose_entry());
      for (const auto& [each, expected] : held) REQUIRE(at(each, 3) == expected);
    }
  }
  finalize(kCPU);
  CHECK(memory_stats().live_bytes == before);
}

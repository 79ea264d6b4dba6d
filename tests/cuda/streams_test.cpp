#include <algorithm>
#include <future>
#include <thread>

#include "gpu.h"

using namespace rote;
using namespace rote::test;

namespace {

template <class Action>
auto run_on_stream(cuda::Stream stream, const Action& action) {
  const cuda::StreamGuard guard(stream);
  return action();
}

long count_increase(long cuda_emulator::Control::* counter, const std::function<void()>& action) {
  const long before = get_emulator()->*counter;
  action();
  return get_emulator()->*counter - before;
}

// Writes, reads and frees on random streams, without explicit synchronization.
Tensors run_random_work(std::uint64_t seed, const std::vector<cuda::Stream>& streams) {
  Random random(seed);
  const auto choose = [&](const auto& list) {
    return list[random.between(0, std::ssize(list) - 1)];
  };
  Tensors tensors;
  for (int i = 0; i < 4; ++i)
    tensors.push_back(full(300, i, streams.empty() ? Device(kCPU) : streams[0].device()));
  for (int step = 0; step < 150; ++step) {
    std::optional<cuda::StreamGuard> guard;
    const Index choice = random.between(0, 59);
    if (!streams.empty()) guard.emplace(streams[choice % streams.size()]);
    const Device device =
        streams.empty() ? Device(kCPU) : streams[choice % streams.size()].device();
    Tensor& target = tensors[random.between(0, 3)];
    const Tensor other = choose(tensors);
    const Index kind = random.between(0, 2);
    if (kind == 0) target.sub_(other.to(target.device()) * 2);
    else if (kind == 1) target = other.to(device) + choose(tensors).to(device);
    else target.narrow(0, 100, 50).copy_(other.narrow(0, 0, 50) + 1);
  }
  return tensors;
}

}  // namespace

TEST_SUITE("streams") {
  // Also run alone, while the default stream is the only one.
  TEST_CASE("the first side stream waits for earlier work") {
    const Tensor x = ones(5, kCUDA);
    x.add_(1);
    CHECK_VALUES(run_on_stream(cuda::Stream(), [&] { return (x * 2).cpu(); }), {4, 4, 4, 4, 4});
  }

  TEST_CASE("each thread has its own current stream, and a guard restores it") {
    const cuda::Stream side;
    CHECK(side != cuda::default_stream());
    CHECK(side != cuda::Stream());
    {
      const cuda::StreamGuard guard(side);
      CHECK(cuda::current_stream() == side);
      std::thread([] { CHECK(cuda::current_stream() == cuda::default_stream()); }).join();
    }
    CHECK(cuda::current_stream() == cuda::default_stream());
    CHECK(cuda::default_stream().handle() == nullptr);
    CHECK(side.handle() != nullptr);
  }

  TEST_CASE("ops on any streams and devices give the results of running in order") {
    std::vector<cuda::Stream> streams;
    for (int index = 0; index < std::min(cuda::device_count(), 2); ++index) {
      const Device device(kCUDA, index);
      streams.insert(streams.end(),
                     {cuda::default_stream(device), cuda::Stream(device), cuda::Stream(device)});
    }
    for (int seed = 0; seed < 10; ++seed) {
      const Tensors actual = run_random_work(seed, streams);
      const Tensors expected = run_random_work(seed, {});
      for (std::size_t i = 0; i < actual.size(); ++i) CHECK_SAME(actual[i].cpu(), expected[i]);
    }
  }

  TEST_CASE("the emulator detects a missing dependency and a use after free" * emulator_only()) {
    const auto capture_violation = [](const std::function<void()>& action) {
      const std::size_t before = get_emulator()->violations.size();
      capture_error_message(action);
      std::string found =
          get_emulator()->violations.size() > before ? get_emulator()->violations.back() : "";
      get_emulator()->violations.resize(before);
      finalize(kCUDA);
      return doctest::String(found.c_str());
    };
    CHECK(capture_violation([] {
            get_emulator()->ignores_stream_waits = true;
            const ScopeExit restored([] { get_emulator()->ignores_stream_waits = false; });
            const Tensor x = ones(3, kCUDA);
            run_on_stream(cuda::Stream(), [&] { return x * 2; });
          }) == doctest::Contains("a missing stream dependency"));
    CHECK(capture_violation([] {
            const Tensor dangling = from_blob(ones(3 << 20, kCUDA).data_ptr(), 3, kCUDA);
            trim_memory(kCUDA);
            dangling.sum();
          }) == doctest::Contains("a use after free"));
    CHECK(capture_violation([] {
            const Tensor pinned = ones(3).pin_memory();
            pinned.to(kCUDA, true);
            pinned.zero_();
            cuda::synchronize();
          }) == doctest::Contains("the host wrote to pinned memory"));
  }

  TEST_CASE("streams wait only where they must" * emulator_only()) {
    const cuda::Stream a;
    const cuda::Stream b;
    const Tensor shared = ones(4, kCUDA);
    const auto read_on_both = [&] {
      for (const cuda::Stream stream : {a, b, a, b})
        run_on_stream(stream, [&] { return shared * 2; });
    };
    CHECK(count_increase(&cuda_emulator::Control::stream_waits, read_on_both) == 2);
    CHECK(count_increase(&cuda_emulator::Control::stream_waits, read_on_both) == 0);

    // An explicit wait_event satisfies the dependency, even if more work was queued after the
    // event.
    const Tensor batch = run_on_stream(a, [] { return ones(4, kCUDA); });
    cuda::Event ready;
    ready.record(a);
    run_on_stream(a, [] { return ones(4, kCUDA); });
    b.wait_event(ready);
    CHECK(count_increase(&cuda_emulator::Control::stream_waits,
                         [&] { run_on_stream(b, [&] { return batch * 2; }); }) == 0);
  }

  TEST_CASE("a block is not reused while another stream may be reading it") {
    finalize(kCUDA);
    const cuda::Stream side;
    Tensor x = ones(1 << 10, kCUDA);
    const void* first = x.data_ptr();
    const Tensor doubled = run_on_stream(side, [&] { return x * 2; });
    x = Tensor();
    CHECK(zeros(1 << 10, kCUDA).data_ptr() != first);
    CHECK(doubled.sum().item<int>() == 2 << 10);
  }

  TEST_CASE("backward runs each op on its forward stream") {
    const cuda::Stream side;
    const Tensor w = full(3, 0.5, device(kCUDA).requires_grad(true));
    const Tensor loss = run_on_stream(side, [&] { return w.sigmoid(); }).tanh().sum();
    if (get_emulator() != nullptr) {
      const LaunchLog launch_log = record_launches([&] { loss.backward(); });
      const auto find_stream = [&](const char* formula) {
        const auto found = std::ranges::find_if(
            launch_log, [&](const auto& entry) { return entry.first.contains(formula); });
        REQUIRE(found != launch_log.end());
        return found->second;
      };
      CHECK(find_stream("sigmoid") == side.handle());
      CHECK(find_stream("tanh") == nullptr);
    } else {
      loss.backward();
    }
    CHECK(cuda::current_stream() == cuda::default_stream());
    CHECK(w.grad()[0].item<double>() == doctest::Approx(0.163166));
  }

  TEST_CASE("events complete in order, and time the work between them") {
    cuda::Event start({.enable_timing = true});
    cuda::Event end({.enable_timing = true});
    CHECK(start.query());
    CHECK_THROWS_CONTAINING(start.elapsed_time(end), "both events must be recorded");
    start.record();
    const Tensor x = ones(1 << 12, kCUDA);
    end.record();
    if (get_emulator() != nullptr) CHECK(!(end.query() || cuda::default_stream().query()));
    CHECK(start.elapsed_time(end) > 0);
    CHECK(end.query());
    CHECK(cuda::default_stream().query());
    finalize(kCUDA);
    cuda::Stream().wait_event(end);
    CHECK(start.elapsed_time(end) > 0);
  }

  TEST_CASE("pinned memory is copied asynchronously, and outlives its tensor") {
    const Tensor values = arange(1000);
    CHECK(!values.is_pinned());
    CHECK(values.pin_memory()[5].is_pinned());
    CHECK_THROWS_CONTAINING(ones(1, kCUDA).pin_memory(), "only a tensor on the CPU can be pinned");
    const Tensor back = zeros(1000, dtype(kInt64).pinned_memory(true));
    const auto round_trip = [&] {
      const Tensor gpu_copy = values.pin_memory().to(kCUDA, true);
      zeros(1000, dtype(kInt64).pinned_memory(true));
      back.copy_(gpu_copy + 1, true);
    };
    if (get_emulator() != nullptr)
      CHECK(count_increase(&cuda_emulator::Control::host_waits, round_trip) == 0);
    else round_trip();
    cuda::current_stream().synchronize();
    CHECK_SAME(back, values + 1);

    // Without non_blocking, a copy has finished using host memory when it returns.
    const Tensor gpu_copy = back.cuda();
    back.zero_();
    CHECK_SAME(back.copy_(gpu_copy), values + 1);
    CHECK(cuda::current_stream().query());
  }

  TEST_CASE("a non-blocking upload of pageable memory neither waits nor reads it later") {
    Random random(1);
    for (const Index count : {Index{1} << 18, (Index{1} << 18) + 1, (Index{9} << 18) + 5}) {
      const Tensor expected = random.uniform({count}).to(kFloat32);
      const Tensor source = expected.clone();
      const Tensor target = empty(count, kCUDA);
      const auto upload = [&] { target.copy_(source, true); };
      if (get_emulator() != nullptr)
        CHECK(count_increase(&cuda_emulator::Control::host_waits, upload) == 0);
      else upload();
      source.zero_();
      CHECK(target.cpu().equal(expected));
    }
  }

  TEST_CASE("an upload pins memory in the context of its own GPU" * emulator_only()) {
    for (int index = 0; index < cuda::device_count(); ++index) {
      const Device device(kCUDA, index);
      finalize(device);
      get_emulator()->pinned_allocation_device = -1;
      ones(4).to(device);
      CHECK(get_emulator()->pinned_allocation_device == index);
    }
  }

  TEST_CASE("synchronize waits for another thread's stream capture to end" * emulator_only()) {
    const ScopeExit mode = with_cache_mode(CacheMode::On);
    std::future<void> synchronized;
    get_emulator()->on_capture_begin = [&] {
      synchronized = std::async(std::launch::async, [] { cuda::synchronize(); });
      CHECK(synchronized.wait_for(std::chrono::milliseconds(100)) == std::future_status::timeout);
    };
    const ScopeExit restored([] { get_emulator()->on_capture_begin = {}; });
    const auto step = capture([](const Tensor& x) { return (x * 2).cumsum(0); });
    for (int call = 0; call < 6; ++call) CHECK_VALUES(step(ones(2, kCUDA)).cpu(), {2, 4});
    REQUIRE(synchronized.valid());
    CHECK_NOTHROW(synchronized.get());
  }

  TEST_CASE("a user's own work on a stream is ordered with Rote's" * emulator_only()) {
    const cuda::Stream side;
    const Tensor x = ones(3, kCUDA);
    CHECK(count_increase(&cuda_emulator::Control::stream_waits, [&] {
            side.submit(x, [&](CUstream_st* handle) { CHECK(handle == side.handle()); });
          }) == 1);
    CHECK(count_increase(&cuda_emulator::Control::stream_waits, [&] { x.sum(); }) == 1);
  }

  TEST_CASE("threads share tensors across streams while the device is finalized") {
    const Tensor weight = full({8, 8}, 0.5, kCUDA);
    std::vector<std::jthread> threads;
    threads.reserve(4);
    for (int t = 1; t <= 4; ++t) {
      threads.emplace_back([&, t] {
        const cuda::StreamGuard guard{cuda::Stream()};
        for (int i = 0; i < 20; ++i)
          CHECK(linear(full({2, 8}, t, kCUDA).to(kFloat32), weight).sum().item<int>() == 64 * t);
      });
    }
    for (int i = 0; i < 5; ++i) finalize(kCUDA);
  }

  TEST_CASE("gradients flow between GPUs, and finalizing one keeps the other's plans" *
            doctest::skip(cuda::device_count() < 2)) {
    const ScopeExit restored = with_cache_mode(CacheMode::On);
    const Device second("cuda:1");
    const Tensor w = full(2, 3.0, device(kCUDA).requires_grad(true));
    const Tensor gpu_copy = w.to(second);
    CHECK_THROWS_CONTAINING(gpu_copy + w,
                            "the operands are on different devices, cuda:1 and cuda:0");
    (gpu_copy * gpu_copy).sum().backward();
    CHECK_VALUES(w.grad().cpu(), {6, 6});
    finalize(kCUDA);
    const std::uint64_t misses = cache_stats("plan").misses;
    (void)(gpu_copy * gpu_copy);
    CHECK(cache_stats("plan").misses == misses);
  }
}

// A second backend, built only from what extend.h offers. Its "device" is host memory.
#include <algorithm>
#include <cstdlib>

#include "tests/support/support.h"

using namespace rote;
using namespace rote::test;

namespace {

std::vector<std::string> events;
std::size_t live_bytes = 0;

class HostBackend final : public Backend {
 public:
  int device_count() const override { return 2; }
  void* allocate(Device, std::size_t bytes) override {
    live_bytes += bytes;
    return std::malloc(bytes);
  }
  void deallocate(Device, void* block, std::size_t bytes) noexcept override {
    live_bytes -= bytes;
    std::free(block);
  }
  MemoryStats memory_stats(Device) override { return {.live_bytes = live_bytes}; }
  void synchronize(Device device) override { events.push_back("synchronize " + to_string(device)); }
  void trim(Device) override { events.emplace_back("trim"); }
  void release(Device) override { events.emplace_back("release"); }
};

Tensor view_on_host(const Tensor& tensor) {
  return from_blob(tensor.data_ptr(), tensor.sizes(), tensor.strides(), tensor.dtype());
}

void register_kernel(const char* op, const Launch& launch) {
  find_op(op).kernel(
      {.device = kPrivateUse1, .dtypes = kAllDtypes, .prepare = [=](KernelSetup& setup) {
         setup.take_as_given();
         return launch;
       }});
}

struct SecondBackend {
  SecondBackend() {
    [[maybe_unused]] static const bool registered = [] {
      register_backend(kPrivateUse1, std::make_unique<HostBackend>());
      register_kernel("copy", [](const KernelArgs& args) {
        view_on_host(args.output()).copy_(view_on_host(args.input(0)));
      });
      register_kernel("mul", [](const KernelArgs& args) {
        view_on_host(args.output())
            .copy_(view_on_host(args.input(0)) * view_on_host(args.input(1)));
      });
      return true;
    }();
  }

  ScopeExit finalized{[] {
    for (const int index : {0, 1}) finalize({kPrivateUse1, index});
  }};
};

}  // namespace

TEST_CASE_FIXTURE(SecondBackend, "tensors and gradients move to another backend and back") {
  const Device device("privateuseone:1");
  {
    const Tensor w = tensor({1.0, 2.0}, requires_grad());
    const Tensor on_device = w.to(device) * 3;
    CHECK(on_device.device() == device);
    CHECK(memory_stats(device).live_bytes == 8);
    CHECK(to_string(on_device) == "tensor([3., 6.], float32[2] on privateuseone:1, requires_grad)");
    on_device.cpu().sum().backward();
    CHECK_VALUES(w.grad(), {3, 3});
    CHECK_THROWS_CONTAINING(on_device * w,
                            "mul: the operands are on different devices, privateuseone:1 and cpu");
    CHECK_THROWS_CONTAINING(on_device.exp(), "exp: has no kernel for float32 on privateuseone:1");
  }
  CHECK(live_bytes == 0);
}

TEST_CASE_FIXTURE(SecondBackend,
                  "finalizing one device keeps the others' plans, and its own tensors") {
  const ScopeExit restored = with_cache_mode(CacheMode::On);
  const Tensor first = full(2, 3.0, Device(kPrivateUse1, 0));
  const Tensor second = full(2, 4.0, Device(kPrivateUse1, 1));
  const auto count_plan_misses = [](const Tensor& x) {
    const std::uint64_t before = cache_stats("plan").misses;
    (void)(x * x);
    return cache_stats("plan").misses - before;
  };
  count_plan_misses(first);
  count_plan_misses(second);
  events.clear();
  finalize(first.device());
  CHECK(events == std::vector<std::string>{"synchronize privateuseone:0", "trim", "release"});
  CHECK(count_plan_misses(second) == 0);
  CHECK(count_plan_misses(first) == 1);
  CHECK_VALUES((first * first).cpu(), {9, 9});
}

TEST_CASE_FIXTURE(SecondBackend, "a device that does not exist is a clear error") {
  CHECK_THROWS_CONTAINING(ones(1).to(Device(kCUDA, cuda::device_count())), "is not available: ");
  CHECK_THROWS_CONTAINING(cuda::Stream(Device(kCUDA, cuda::device_count())), "is not available: ");
  CHECK_THROWS_CONTAINING(cuda::synchronize(kCPU), "cpu is not a CUDA device");
  CHECK(!ones(1).is_pinned());
  CHECK_THROWS_CONTAINING(ones(1, Device(kPrivateUse1, 2)), "the device count is 2");
  CHECK_THROWS_CONTAINING(Device("cuda:x"), "'cuda:x' is not a device");
}

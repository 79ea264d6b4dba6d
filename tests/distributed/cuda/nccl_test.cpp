// CUDA tensors, with an emulated device for each rank.
#include <dlfcn.h>

#include <thread>

#include "tests/cuda/emulator/control.h"
#include "tests/distributed/ranks.h"

using namespace rote;
using namespace rote::test;
using namespace rote::distributed;

namespace {

Device get_local_gpu() { return {kCUDA, local_rank()}; }

cuda_emulator::Control& get_emulator() {
  void* find = dlsym(RTLD_DEFAULT, "emulator_control");
  if (find == nullptr) throw Error("these tests need the CUDA emulator preloaded");
  return *reinterpret_cast<decltype(&emulator_control)>(find)();
}

// The job must end within this time.
void wait_for_watchdog() {
  std::this_thread::sleep_for(std::chrono::seconds(100));
  FAIL("the watchdog did not end the job");
}

}  // namespace

// First, before another test uses both GPUs.
TEST_CASE("uploads and pinned memory start no context on another rank's GPU") {
  CHECK(ones(4).pin_memory().is_pinned());
  trim_memory(get_local_gpu());
  {
    const Tensor pinned = tensor({1, 2}).pin_memory();
    CHECK(get_emulator().started_contexts == 0);
    CHECK_VALUES(pinned.to(get_local_gpu(), true).cpu(), {1, 2});
    CHECK(get_emulator().pinned_allocation_device == local_rank());
  }
  const Tensor uploaded = ones(4).to(get_local_gpu());
  std::jthread([] { CHECK(empty(3 << 20).pin_memory().is_pinned()); }).join();
  finalize(get_local_gpu());
  CHECK(get_emulator().started_contexts == 1U << local_rank());
  CHECK(get_emulator().violations.empty());
}

// watchdog_test.sh runs these two.
TEST_CASE("watchdog: a network error ends the job" * doctest::skip()) {
  all_reduce(ones(4).to(get_local_gpu()));
  get_emulator().has_nccl_error = rank() == 1;
  wait_for_watchdog();
}

// On the emulator, work is unfinished until the host waits for it.
TEST_CASE("watchdog: a stuck collective ends the job, and a finished one does not" *
          doctest::skip()) {
  all_reduce(ones(4).to(get_local_gpu()));
  if (rank() == 0) cuda::synchronize(get_local_gpu());
  wait_for_watchdog();
}

TEST_CASE("the collectives accept CUDA tensors, on one GPU for each rank") {
  const Tensor all = shared_randn({world_size(), 4}, 0, kFloat32);
  const Tensor local = all[rank()].to(get_local_gpu());
  const Tensors parts = all_gather(local.slice(0, 0, rank() + 1));
  CHECK(parts[1].device() == get_local_gpu());
  CHECK_SAME(parts[1].cpu(), all[1].slice(0, 0, 2));
  all_reduce(local);
  CHECK_SAME(local.cpu(), all.sum(0));
  local.copy_(all[rank()]);
  broadcast(local, 1);
  CHECK_SAME(local.cpu(), all[1]);
  CHECK_THROWS_CONTAINING(broadcast(empty(1, Device(kCUDA, 1 - local_rank()))),
                          "a rank uses one GPU");
  CHECK_THROWS_CONTAINING(broadcast(rank() == 0 ? local.cpu() : local), "float32[4] on cuda");
  CHECK(get_emulator().violations.empty());
}

TEST_CASE(
    "gradients go through NCCL during backward, on a separate stream, without a host "
    "synchronization") {
  nn::Module net;
  const Tensor first = net.register_parameter("first", full(4, 2.0 + rank(), get_local_gpu()));
  const Tensor second = net.register_parameter("second", full(4, 3.0, get_local_gpu()));
  const DataParallel parallel(net, {.bucket_bytes = 1});
  const Tensor x = full(4, 1.0 + 2 * rank(), get_local_gpu());
  cuda_emulator::Control& control = get_emulator();
  for (int step = 0; step < 2; ++step) {
    net.zero_grad();
    const Tensor loss = (x * first * second).sum();
    control.logs_launches = step == 1;
    const long host_waits = control.host_waits;
    parallel.backward(loss);
    CHECK(control.host_waits == host_waits);
    control.logs_launches = false;
    CHECK_VALUES(first.grad().cpu(), {6, 6, 6, 6});
    CHECK_VALUES(second.grad().cpu(), {4, 4, 4, 4});
  }
  std::string order;
  for (const auto& [name, stream] : control.launch_log) {
    const bool is_nccl = name == "ncclAllReduce";
    CHECK(is_nccl == (stream != control.launch_log[0].second));
    if (is_nccl || !order.ends_with("compute ")) order += is_nccl ? "send " : "compute ";
  }
  CHECK(order == "compute send compute send ");
  CHECK(control.violations.empty());
}

TEST_CASE("row-sparse gradients go through NCCL") {
  const nn::Embedding table(9, 1, {.sparse = true});
  table.to(get_local_gpu());
  DataParallel(table).backward(table(tensor({rank(), 7}).to(get_local_gpu())).sum());
  const Tensor grad = table.weight.grad();
  CHECK_VALUES(grad.row_indices().cpu(), {0, 1, 7});
  CHECK_VALUES(grad.values().cpu().flatten(), {0.5, 0.5, 1.0});
  CHECK(get_emulator().violations.empty());
}

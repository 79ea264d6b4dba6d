// The CUDA StreamBackend. Wraps every CUDA kernel, including user-defined ones, in cross-stream
// dependency tracking.
#include <algorithm>
#include <vector>

#include "backends/cuda/kernels/tensor/copy.h"
#include "backends/cuda/runtime/device_assert.h"
#include "backends/cuda/runtime/graph.h"
#include "backends/cuda/runtime/kernels.h"
#include "backends/cuda/runtime/pool.h"
#include "backends/cuda/runtime/resources.h"
#include "rote/extend/op.h"
#include "runtime/device/cuda_backend.h"
#include "runtime/dispatch/vendor_fallback.h"

namespace rote::cuda {
namespace {

class CudaEventHandle final : public EventHandle {
 public:
  CudaEventHandle(StreamState& stream_state, EventOptions options)
      : event_(stream_state, options) {}

  bool is_complete() const override { return is_done(cuEventQuery(event_.handle())); }
  void synchronize() const override {
    check(cuEventSynchronize(event_.handle()), "waiting for an event");
    check_device_asserts(event_.get_position().stream_state->device());
  }
  void block_stream(Stream stream) const override { StreamState::of(stream).wait_for(event_); }
  double milliseconds_until(const EventHandle& end) const override {
    float milliseconds = 0;
    check(cuEventElapsedTime(&milliseconds, event_.handle(),
                             static_cast<const CudaEventHandle&>(end).event_.handle()),
          "timing two events, which must be on the same device");
    return milliseconds;
  }

 private:
  RecordedEvent event_;
};

class CudaBackend final : public StreamBackend {
 public:
  explicit CudaBackend(int devices) : devices_(devices), has_multiple_streams_(devices > 1) {}

  int device_count() const override { return devices_; }

  void* allocate(Device device, std::size_t bytes) override {
    return bytes == 0 ? nullptr : Pool::of(device).allocate(bytes, &StreamState::current(device));
  }
  void deallocate(Device device, void* block, std::size_t) noexcept override {
    if (block != nullptr) Pool::of(device).deallocate(block);
  }
  MemoryStats memory_stats(Device device) override { return Pool::of(device).stats(); }

  void synchronize(Device device) override {
    if (!has_context(device)) return;
    synchronize_context(device);
    check_device_asserts(device);
  }
  void trim(Device device) override {
    Pool::of(device).trim();
    Pool::of(kCPU).trim();
  }
  void release(Device device) override {
    if (!has_context(device)) return;
    release_resources(device);
    StreamState::release_all(device);
  }

  Launch prepare(const Kernel& kernel, KernelSetup& setup) override {
    const ContextScope context_scope(setup.device());
    Launch launch = kernel.launch_for(setup);
    if (!launch) return {};
    return [this, launch = std::move(launch), device = setup.device(),
            mutated = setup.mutated_inputs().vec()](const KernelArgs& args) {
      if (StreamState::capture_stream != nullptr) return capture_launch(launch, args);
      const ContextScope context(device);
      StreamAccessGuard access_guard(StreamState::current(device));
      if (has_multiple_streams_) add_operand_accesses(access_guard, args, mutated);
      launch(args);
    };
  }

  void enable_side_streams() override {
    if (!std::exchange(has_multiple_streams_, true)) Pool::of(kCUDA).assume_all_written();
  }
  void synchronize_stream(Stream stream) override {
    StreamState::of(stream).synchronize();
    check_device_asserts(stream.device());
  }
  bool is_idle(Stream stream) override {
    const ContextScope context(stream.device());
    return is_done(cuStreamQuery(handle(stream)));
  }
  CUstream handle(Stream stream) override { return StreamState::of(stream).handle(); }
  void submit(Stream stream, TensorList tensors,
              const std::function<void(CUstream)>& enqueue) override {
    const ContextScope context(stream.device());
    StreamAccessGuard access_guard(StreamState::of(stream));
    for (const Tensor& tensor : tensors) {
      if (tensor.is_cuda() || tensor.is_cpu())
        access_guard.add_access(tensor.device(), tensor.transient_data_ptr(), true);
    }
    enqueue(handle(stream));
  }
  std::shared_ptr<const EventHandle> record(Stream stream, EventOptions options) override {
    return std::make_shared<CudaEventHandle>(StreamState::of(stream), options);
  }

  Launch make_graph(Device device, std::vector<const void*> accessed,
                    const std::function<void()>& enqueue) override {
    return [this, device, accessed = std::move(accessed),
            graph = std::make_shared<Graph>(device, enqueue)](const KernelArgs&) {
      const ContextScope context(device);
      StreamAccessGuard access_guard(StreamState::current(device));
      for (std::size_t i = 0; has_multiple_streams_ && i < accessed.size(); ++i)
        access_guard.add_access(device, accessed[i], true);
      graph->launch(StreamState::current(device));
    };
  }
  std::uint64_t get_upload_count() override { return staged_upload_count; }

  void* allocate_pinned(std::size_t bytes) override {
    return Pool::of(kCPU).allocate(bytes, nullptr);
  }
  void free_pinned(void* block) noexcept override { Pool::of(kCPU).deallocate(block); }
  bool is_pinned(const void* address) override { return Pool::of(kCPU).contains(address); }

 private:
  // No fallback during a stream capture: the fallback kernel's temporaries would be freed while the
  // graph still refers to them.
  static void capture_launch(const Launch& launch, const KernelArgs& args) {
    try {
      launch(args);
    } catch (const VendorError& error) {
      throw Error(std::string("cannot record a CUDA graph: ") + error.what());
    }
  }

  static void add_operand_accesses(StreamAccessGuard& access_guard, const KernelArgs& args,
                                   ArrayRef<std::uint32_t> mutated) {
    const auto add_access = [&](const Tensor& tensor, bool writes) {
      if (tensor.defined() && tensor.is_cuda() && tensor.numel() > 0)
        access_guard.add_access(tensor.device(), tensor.impl()->get_data(), writes);
    };
    for (std::uint32_t i = 0; i < args.input_count(); ++i)
      add_access(args.input(i), std::ranges::binary_search(mutated, i));
    for (std::size_t o = 0; o < args.output_count(); ++o) add_access(args.output(o), true);
  }

  const int devices_;
  // A single stream needs no dependency tracking. Written only while the world is stopped.
  bool has_multiple_streams_;
};

// Static initializers append kernels here at load time. They are registered only if a GPU exists.
std::vector<std::pair<std::string, Kernel>>& get_pending_kernels() {
  static auto* const kernels = new std::vector<std::pair<std::string, Kernel>>;
  return *kernels;
}

}  // namespace

void attach(std::string_view op, Kernel kernel) {
  kernel.device = kCUDA;
  kernel.is_builtin = true;
  get_pending_kernels().emplace_back(op, std::move(kernel));
}

}  // namespace rote::cuda

rote::cuda::StreamBackend* rote_start_cuda() {
  using namespace rote::cuda;
  auto backend = std::make_unique<CudaBackend>(initialize_driver());
  for (auto& [op, kernel] : std::exchange(get_pending_kernels(), {}))
    rote::find_op(op).kernel(std::move(kernel));
  return backend.release();
}

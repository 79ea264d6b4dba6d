// The driver-independent part of streams, events and pinned memory.
#include "rote/cuda.h"

#include <array>

#include "base/fail.h"
#include "rote/creation.h"
#include "runtime/device/cuda_loader.h"
#include "runtime/device/device.h"
#include "runtime/tensor/storage.h"

namespace rote {
namespace cuda {
namespace {

constinit thread_local std::array<std::uint8_t, Device::kMaxPerType> current_ids = {};

Device require_cuda(Device device) {
  if (!device.is_cuda()) fail("{} is not a CUDA device", device);
  return device;
}

StreamBackend& get_stream_backend(Device device) {
  return static_cast<StreamBackend&>(detail::get_backend(require_cuda(device)));
}

// Holds a call scope, so that `finalize` cannot run while the backend is in use. See
// Note [Safepoints]. Whatever uses a stream comes after this thread's pending kernels.
class BackendScope {
 public:
  explicit BackendScope(Device device) : backend_(get_stream_backend(device)) {
    detail::flush_current_trace();
  }
  StreamBackend* operator->() const { return &backend_; }

 private:
  StreamBackend& backend_;
  detail::InlineCallScope call_scope_;
};

std::uint8_t next_side_id(Device device) {
  static constinit std::atomic<bool> side_streams_enabled{false};
  static constinit std::array<std::atomic<unsigned>, Device::kMaxPerType> next_index = {};
  StreamBackend& backend = get_stream_backend(device);
  if (!side_streams_enabled) {
    const detail::StopTheWorldGuard world_guard("making the first side stream");
    backend.enable_side_streams();
    side_streams_enabled = true;
  }
  return 1 + next_index[device.index()]++ % (Stream::kPerDevice - 1);
}

}  // namespace

int device_count() {
  const StreamBackend* backend = detail::cuda_library().backend;
  return backend != nullptr ? backend->device_count() : 0;
}

void synchronize(Device device) { BackendScope(device)->synchronize(device); }

Stream::Stream(Device device) : Stream(device, next_side_id(device)) {}

Stream::Stream(Device device, std::uint8_t id) : device_(require_cuda(device)), id_(id) {}

void Stream::synchronize() const { BackendScope(device_)->synchronize_stream(*this); }

bool Stream::query() const { return BackendScope(device_)->is_idle(*this); }

void Stream::wait_event(const Event& event) const {
  const BackendScope backend(device_);
  if (event.handle_) event.handle_->block_stream(*this);
}

void Stream::wait_stream(Stream other) const {
  Event event;
  event.record(other);
  wait_event(event);
}

CUstream_st* Stream::handle() const { return BackendScope(device_)->handle(*this); }

void Stream::submit(TensorList tensors, const std::function<void(CUstream_st*)>& enqueue) const {
  BackendScope(device_)->submit(*this, tensors, enqueue);
}

Stream default_stream(Device device) { return {device, 0}; }

Stream current_stream(Device device) { return {device, current_ids[device.index()]}; }

void set_current_stream(Stream stream) { current_ids[stream.device().index()] = stream.id(); }

void Event::record(Stream stream) {
  handle_ = BackendScope(stream.device())->record(stream, options_);
}

bool Event::query() const {
  const detail::InlineCallScope call_scope;
  return !handle_ || handle_->is_complete();
}

void Event::synchronize() const {
  const detail::InlineCallScope call_scope;
  if (handle_) handle_->synchronize();
}

double Event::elapsed_time(const Event& end) const {
  for (const Event* event : {this, &end}) {
    if (!event->handle_ || !event->options_.enable_timing)
      fail("elapsed_time: both events must be recorded, and made with enable_timing");
    event->synchronize();
  }
  const detail::InlineCallScope call_scope;
  return handle_->milliseconds_until(*end.handle_);
}

}  // namespace cuda

Tensor detail::new_pinned_tensor(const TensorSpec& spec) {
  if (!spec.device().is_cpu()) fail("only a tensor on the CPU can be pinned, not {}", spec);
  cuda::StreamBackend& backend = cuda::get_stream_backend(kCUDA);
  const InlineCallScope allocation_scope;
  const auto release = [](void* block) {
    const InlineCallScope call_scope;
    loaded_cuda_backend()->free_pinned(block);
  };
  std::unique_ptr<void, decltype(release)> block(
      backend.allocate_pinned(std::max<std::size_t>(spec.span_bytes(), 1)));
  Tensor pinned = wrap_memory(block.get(), spec, release);
  std::ignore = block.release();
  return pinned;
}

bool Tensor::is_pinned() const {
  const detail::InlineCallScope call_scope;
  cuda::StreamBackend* backend = detail::loaded_cuda_backend();
  return is_cpu() && backend != nullptr && get().storage->owner == detail::Storage::Owner::User &&
         backend->is_pinned(get().storage->data);
}

}  // namespace rote

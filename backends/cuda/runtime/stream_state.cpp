#include "backends/cuda/runtime/stream_state.h"

#include <algorithm>
#include <array>
#include <vector>

#include "rote/extend/result_cache.h"

namespace rote::cuda {

/// The streams and reusable events of one device.
struct DeviceStreams {
  static DeviceStreams& of(Device device) {
    static auto* const all = [] {
      auto* created = new std::array<DeviceStreams, Device::kMaxPerType>;
      for (int index = 0; index < Device::kMaxPerType; ++index) {
        for (StreamState& stream_state : (*created)[index].streams)
          stream_state.device_ = {kCUDA, index};
        (*created)[index].streams[0].is_default_ = true;
      }
      return created;
    }();
    return (*all)[device.index()];
  }

  std::array<StreamState, Stream::kPerDevice> streams;
  std::mutex mutex;
  std::array<std::vector<CUevent>, 2> free_events;  // Without and with timing.
};

RecordedEvent::RecordedEvent(StreamState& stream_state, EventOptions options)
    : position_(stream_state.get_current_position()), timed_(options.enable_timing) {
  const ContextScope context(stream_state.device());
  CUstream stream = stream_state.handle();
  DeviceStreams& device = DeviceStreams::of(stream_state.device());
  const std::scoped_lock lock(device.mutex);
  std::vector<CUevent>& free_list = device.free_events[timed_ ? 1 : 0];
  if (free_list.empty()) {
    check(cuEventCreate(&handle_, timed_ ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING),
          "creating an event");
    free_list.push_back(handle_);
  }
  handle_ = free_list.back();
  check(cuEventRecord(handle_, stream), "recording an event");
  free_list.pop_back();
}

RecordedEvent::~RecordedEvent() {
  const CallScope finalize_guard;
  DeviceStreams& device = DeviceStreams::of(position_.stream_state->device());
  const std::scoped_lock lock(device.mutex);
  device.free_events[timed_ ? 1 : 0].push_back(handle_);
}

StreamState& StreamState::of(Device device, int id) {
  return DeviceStreams::of(device).streams[id];
}

void StreamState::release_all(Device device) {
  const ContextScope context(device);
  DeviceStreams& all = DeviceStreams::of(device);
  for (StreamState& stream_state : all.streams) {
    stream_state.probe_.reset();
    stream_state.record_finished(stream_state.get_current_position().sequence_number);
    if (CUstream stream = stream_state.handle_.exchange(nullptr)) cuStreamDestroy(stream);
  }
  for (std::vector<CUevent>& free_list : all.free_events) {
    for (CUevent event : std::exchange(free_list, {})) cuEventDestroy(event);
  }
}

CUstream StreamState::create_handle() {
  const std::scoped_lock lock(mutex_);
  if (handle_ == nullptr) {
    const ContextScope context(device_);
    CUstream stream = nullptr;
    check(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "creating a stream");
    handle_ = stream;
  }
  return handle_;
}

void StreamState::wait_for(StreamPosition other) {
  if (other.stream_state == this || other.sequence_number <= other.stream_state->finished_) return;
  {
    const std::scoped_lock lock(mutex_);
    if (other.sequence_number <= awaited_[other.stream_state]) return;
  }
  wait_for(RecordedEvent(*other.stream_state));
}

void StreamState::wait_for(const RecordedEvent& event) {
  const ContextScope context(device_);
  check(cuStreamWaitEvent(handle(), event.handle(), 0), "making a stream wait for an event");
  const std::scoped_lock lock(mutex_);
  std::uint64_t& awaited = awaited_[event.get_position().stream_state];
  awaited = std::max(awaited, event.get_position().sequence_number);
}

bool StreamState::has_finished(std::uint64_t sequence_number) {
  if (sequence_number <= finished_) return true;
  const std::scoped_lock lock(mutex_);
  if (!probe_) probe_.emplace(*this);
  if (!is_done(cuEventQuery(probe_->handle()))) return false;
  record_finished(probe_->get_position().sequence_number);
  probe_.reset();
  return has_finished(sequence_number);
}

void StreamState::synchronize() {
  const std::uint64_t sequence_number = get_current_position().sequence_number;
  const ContextScope context(device_);
  if (is_default_ || handle_ != nullptr)
    check(cuStreamSynchronize(handle()), "synchronizing a stream");
  record_finished(sequence_number);
}

void StreamState::record_finished(std::uint64_t sequence_number) {
  const std::scoped_lock lock(mutex_);
  finished_ = std::max(finished_.load(), sequence_number);
}

}  // namespace rote::cuda

// A stream with a sequence number that each op increments. Sequence numbers remain valid after the
// stream's handle is destroyed.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "backends/cuda/runtime/driver.h"
#include "rote/cuda.h"

namespace rote::cuda {

class StreamState;

/// All work on a stream up to `sequence_number`.
struct StreamPosition {
  StreamState* stream_state;
  std::uint64_t sequence_number;
};

/// An event recorded at a stream's current position. The destructor makes no driver call, so it is
/// safe at process exit.
class RecordedEvent {
 public:
  explicit RecordedEvent(StreamState& stream_state, EventOptions options = {});
  ~RecordedEvent();
  RecordedEvent(const RecordedEvent&) = delete;
  RecordedEvent& operator=(const RecordedEvent&) = delete;

  CUevent handle() const { return handle_; }
  StreamPosition get_position() const { return position_; }

 private:
  StreamPosition position_;
  bool timed_;
  CUevent handle_ = nullptr;
};

class StreamState {
 public:
  static StreamState& of(Device device, int id);
  static StreamState& of(Stream stream) { return of(stream.device(), stream.id()); }
  static StreamState& current(Device device) { return of(current_stream(device)); }
  /// Destroys the streams and pooled events of `device`, which must be idle.
  static void release_all(Device device);

  Device device() const { return device_; }
  /// The stream that receives all of this thread's work during a graph capture, or null.
  static inline constinit thread_local CUstream capture_stream = nullptr;
  CUstream handle() {
    if (capture_stream != nullptr) return capture_stream;
    CUstream stream = handle_.load(std::memory_order_acquire);
    return stream != nullptr || is_default_ ? stream : create_handle();
  }

  StreamPosition get_current_position() {
    return {this, sequence_number_.load(std::memory_order_acquire)};
  }
  /// Call after enqueuing work, never before: an event must cover all work up to the sequence
  /// number that it observed.
  StreamPosition advance() {
    return {this, sequence_number_.fetch_add(1, std::memory_order_acq_rel) + 1};
  }

  /// Makes later work on this stream wait for `other`, unless it is already ordered after it.
  void wait_for(StreamPosition other);
  void wait_for(const RecordedEvent& event);
  /// Non-blocking. May return false once more after the work has completed.
  bool has_finished(std::uint64_t sequence_number);
  void synchronize();

 private:
  friend struct DeviceStreams;
  CUstream create_handle();
  void record_finished(std::uint64_t sequence_number);

  Device device_;
  bool is_default_ = false;
  std::atomic<CUstream> handle_{nullptr};
  std::atomic<std::uint64_t> sequence_number_{0};
  std::atomic<std::uint64_t> finished_{0};
  std::recursive_mutex mutex_;
  std::unordered_map<const StreamState*, std::uint64_t> awaited_;
  std::optional<RecordedEvent> probe_;
};

}  // namespace rote::cuda

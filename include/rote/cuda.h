// CUDA support. The backend is a separate library, loaded on first use of a CUDA device.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "rote/tensor.h"

struct CUstream_st;

#pragma GCC visibility push(default)
namespace rote::cuda {

/// Returns 0 if the driver, a GPU or the backend is missing; using the device then reports which.
int device_count();
inline bool is_available() { return device_count() > 0; }

/// Blocks until all of the device's streams are idle. Like every synchronization, throws if a
/// kernel reported an out-of-range index.
void synchronize(Device device = kCUDA);

/// Which float32 ops may round their inputs to TF32, for tensor cores.
struct Tf32 {
  bool matmul = false;
  bool convolution = false;
};
void allow_tf32(Tf32 ops);
Tf32 allowed_tf32();

class Event;

/// A queue of work on one device. Streams run concurrently, but an op always waits for the earlier
/// ops, on any stream, that write its operands or read its outputs.
class Stream {
 public:
  /// Number of streams per device, including the default stream, whose id is 0.
  static constexpr int kPerDevice = 32;

  /// Selects the device's next non-default stream, round-robin.
  explicit Stream(Device device = kCUDA);

  Device device() const { return device_; }
  int id() const { return id_; }
  friend bool operator==(Stream, Stream) = default;

  void synchronize() const;
  /// Returns true if all work on the stream has completed.
  bool query() const;
  /// Makes later work on this stream wait for `event`, without blocking the host.
  void wait_event(const Event& event) const;
  void wait_stream(Stream other) const;

  /// The cudaStream_t, which is valid until the device is finalized.
  CUstream_st* handle() const;
  /// Calls `enqueue`, which launches user work on `tensors`, and orders that work with Rote's ops.
  void submit(TensorList tensors, const std::function<void(CUstream_st*)>& enqueue) const;

 private:
  friend Stream default_stream(Device device);
  friend Stream current_stream(Device device);
  Stream(Device device, std::uint8_t id);

  Device device_;
  std::uint8_t id_;
};

/// CUDA's legacy default stream.
Stream default_stream(Device device = kCUDA);
/// Returns the stream on which this thread launches ops for `device`.
Stream current_stream(Device device = kCUDA);
void set_current_stream(Stream stream);

class StreamGuard {
 public:
  explicit StreamGuard(Stream stream) : previous_(current_stream(stream.device())) {
    set_current_stream(stream);
  }
  ~StreamGuard() { set_current_stream(previous_); }
  StreamGuard(const StreamGuard&) = delete;
  StreamGuard& operator=(const StreamGuard&) = delete;

 private:
  Stream previous_;
};

struct EventOptions {
  bool enable_timing = false;
};

struct EventHandle;

/// A position in a stream. An event that was never recorded counts as completed.
class Event {
 public:
  explicit Event(EventOptions options = {}) : options_(options) {}

  void record(Stream stream = current_stream());
  bool query() const;
  void synchronize() const;
  /// Synchronizes with both events and returns the time between them in milliseconds.
  double elapsed_time(const Event& end) const;

 private:
  friend class Stream;

  EventOptions options_;
  std::shared_ptr<const EventHandle> handle_;
};

}  // namespace rote::cuda
#pragma GCC visibility pop

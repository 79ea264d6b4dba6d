// Error checking and context management for the CUDA driver API.
#pragma once

#include <cuda.h>

#include <optional>
#include <shared_mutex>

#include "rote/device.h"

namespace rote::cuda {

[[noreturn]] void throw_driver_error(CUresult result, const char* action);

inline void check(CUresult result, const char* action) {
  if (result != CUDA_SUCCESS) [[unlikely]]
    throw_driver_error(result, action);
}

/// Interprets the result of cuEventQuery or cuStreamQuery: true if the work has completed.
inline bool is_done(CUresult result) {
  if (result != CUDA_ERROR_NOT_READY) check(result, "querying a stream or event");
  return result == CUDA_SUCCESS;
}

/// Initializes the driver and returns the device count. Throws if the count is 0.
int initialize_driver();
int count_devices();

CUdevice get_device_handle(Device device);

/// The device's primary context, shared with other CUDA code in the process. It is retained for the
/// process lifetime, since live tensors outlast `finalize`.
CUcontext get_context(Device device);
bool has_context(Device device);

/// For work that can use any context: returns the device whose context is current, or else the
/// first device that has a context.
std::optional<Device> find_initialized_device();

/// cuCtxSynchronize invalidates every stream capture in its context, on any thread. So a capture
/// holds this mutex exclusively, and a synchronization holds it shared.
std::shared_mutex& get_capture_mutex(Device device);

/// Waits for another thread's stream capture to end, and then for all of the device's streams.
void synchronize_context(Device device);

/// Makes the device's context current, and restores the previous context, if any, on scope exit.
class ContextScope {
 public:
  explicit ContextScope(Device device);
  ~ContextScope() {
    if (previous_ != nullptr) cuCtxSetCurrent(previous_);
  }
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

 private:
  CUcontext previous_ = nullptr;
};

inline CUdeviceptr device_pointer(const void* address) {
  return reinterpret_cast<CUdeviceptr>(address);
}

}  // namespace rote::cuda

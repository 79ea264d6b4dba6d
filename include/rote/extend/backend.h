#pragma once

#include <cstddef>
#include <memory>

#include "rote/device.h"
#include "rote/extend/kernel.h"

#pragma GCC visibility push(default)
namespace rote {

/// Memory management and lifecycle for one device type. Kernels are registered on ops separately; a
/// "copy" kernel enables `Tensor::to`. A device is initialized on first use, and again after
/// `finalize`.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual int device_count() const = 0;
  /// Throws OutOfMemoryError.
  virtual void* allocate(Device device, std::size_t bytes) = 0;
  virtual void deallocate(Device device, void* block, std::size_t bytes) noexcept = 0;
  virtual MemoryStats memory_stats(Device device) = 0;
  /// Blocks until all queued work has completed.
  virtual void synchronize(Device device) = 0;
  /// Override to wrap the set-up or launch of every kernel on the device.
  virtual Launch prepare(const Kernel& kernel, KernelSetup& setup) {
    return kernel.launch_for(setup);
  }

  // `trim` and `release` run while no thread is inside a call.
  /// Gives pooled memory back.
  virtual void trim(Device device) = 0;
  /// Releases streams, handles and workers. No cached plan for the device exists any more.
  virtual void release(Device device) = 0;
};

/// Registers the backend for kPrivateUse1. May be called only once.
void register_backend(DeviceType type, std::unique_ptr<Backend> backend);

}  // namespace rote
#pragma GCC visibility pop

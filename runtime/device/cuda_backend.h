// The interface that librote_cuda implements for the core, in addition to Backend.
#pragma once

#include "rote/cuda.h"
#include "rote/extend/backend.h"

#pragma GCC visibility push(default)
namespace rote::cuda {

/// A recorded event.
struct EventHandle {
  virtual ~EventHandle() = default;
  virtual bool is_complete() const = 0;
  virtual void synchronize() const = 0;
  virtual void block_stream(Stream stream) const = 0;
  virtual double milliseconds_until(const EventHandle& end) const = 0;
};

/// Every method is called inside a call scope or while the world is stopped. See Note [Safepoints].
class StreamBackend : public Backend {
 public:
  /// Called while the world is stopped, before the first side stream is created.
  virtual void enable_side_streams() = 0;
  virtual void synchronize_stream(Stream stream) = 0;
  virtual bool is_idle(Stream stream) = 0;
  virtual CUstream_st* handle(Stream stream) = 0;
  virtual void submit(Stream stream, TensorList tensors,
                      const std::function<void(CUstream_st*)>& enqueue) = 0;
  virtual std::shared_ptr<const EventHandle> record(Stream stream, EventOptions options) = 0;

  /// Captures the kernels that `enqueue` launches into a CUDA graph, without running them, and
  /// returns the graph's launch. `touched` holds an address in each memory block that they use.
  virtual Launch make_graph(Device device, std::vector<const void*> touched,
                            const std::function<void()>& enqueue) = 0;
  /// The number of this thread's launches that uploaded a temporary host buffer, which a graph
  /// cannot replay.
  virtual std::uint64_t get_upload_count() = 0;

  virtual void* allocate_pinned(std::size_t bytes) = 0;
  virtual void free_pinned(void* block) noexcept = 0;
  virtual bool is_pinned(const void* address) = 0;
};

}  // namespace rote::cuda

/// The CUDA library's entry point: registers its kernels, or throws if there is no GPU.
extern "C" rote::cuda::StreamBackend* rote_start_cuda();
#pragma GCC visibility pop

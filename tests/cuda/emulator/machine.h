// The state of the emulated machine. Each stream has a vector clock, and shadow memory holds the
// latest write and reads, so a race is detected whichever access happens to run first.
#pragma once

#include <cuda.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "control.h"

namespace cuda_emulator {

struct Epoch {
  std::uint32_t stream;
  std::uint32_t time;  ///< Zero for never.
};

class Clock {
 public:
  bool covers(Epoch epoch) const {
    return epoch.time <= (epoch.stream < times_.size() ? times_[epoch.stream] : 0);
  }
  bool covers(const Clock& other) const;
  void join(Epoch epoch);
  void join(const Clock& other);

 private:
  std::vector<std::uint32_t> times_;
};

}  // namespace cuda_emulator

struct CUctx_st {
  int device;
};

struct CUstream_st {
  int device;
  cuda_emulator::Epoch latest;
  cuda_emulator::Clock clock = {};
  bool is_destroyed = false;
  CUgraph capture_graph = nullptr;
};

struct CUgraph_st {
  std::vector<std::function<void(CUstream)>> nodes;
};

namespace cuda_emulator {

inline constexpr int kHost = -1;
/// Few, so that even small tests make the blocks of a cooperative kernel loop.
inline constexpr int kMultiprocessorCount = 4;

struct Allocation {
  static constexpr std::size_t kGranuleBytes = 512;

  struct Granule {
    Epoch written;
    Epoch read[4];
    bool is_touched;
  };

  std::byte* start;
  std::size_t bytes;
  int device;
  Granule* granules;
  Clock uses = {};
  bool is_freed = false;
  bool is_open = false;  ///< While false, device memory is PROT_NONE, so a host access faults.
};

/// A snapshot of host memory used by a queued copy. It must not change until the host waits for the
/// copy.
struct PendingCopy {
  Epoch epoch;
  const std::byte* host;
  std::vector<std::byte> content;
};

/// Thrown to abort an API call that violates a rule.
struct Violation {
  std::string what;
};

struct Machine : Control {
  std::recursive_mutex mutex;
  std::vector<CUctx_st> contexts;
  std::vector<std::unique_ptr<CUstream_st>> streams;  ///< Each device's default one comes first.
  std::map<const std::byte*, Allocation> allocations;
  std::vector<std::size_t> used_bytes;
  std::vector<PendingCopy> pending_copies;
  Clock host;

  CUstream_st& add_stream(int device);
  /// Null means the current device's default stream.
  CUstream_st& stream(CUstream handle);
  /// Returns null when out of memory.
  void* allocate(int device, std::size_t bytes);
  void free(const void* address);
  /// For memory that the program has mapped itself.
  void register_host_memory(void* address, std::size_t bytes);
  void unregister_host_memory(const void* address);
  Allocation* find_allocation(const void* address);
  void wait_for(const Clock& clock);
};

Machine& machine();
CUcontext& current_context();
int current_device();

inline void require(bool condition, const char* rule) {
  if (!condition) throw Violation{rule};
}

/// Runs the body of an API function under the machine's lock. Records a Violation and returns
/// `failure`.
template <class Status, class Body>
Status run_guarded(Status failure, const Body& body) {
  const std::scoped_lock lock(machine().mutex);
  try {
    if constexpr (std::is_void_v<decltype(body())>) return body(), Status{};
    else return body();
  } catch (const Violation& violation) {
    machine().violations.push_back(violation.what);
    return failure;
  }
}

/// Runs `work`, or adds it to the graph if the stream is capturing. `work` must own its captures.
inline void enqueue(CUstream handle, std::function<void(CUstream)> work) {
  if (CUgraph graph = machine().stream(handle).capture_graph)
    graph->nodes.push_back(std::move(work));
  else work(handle);
}

/// One operation on a stream: a kernel, a copy or a library call.
class Work {
 public:
  Work(std::string name, CUstream handle);
  ~Work();
  Work(const Work&) = delete;
  Work& operator=(const Work&) = delete;

  Epoch epoch() const { return stream_.latest; }
  /// Call before each memory access. Returns a description of the violation, or null.
  const char* try_access(const void* address, std::size_t bytes, bool writes) noexcept;
  void access(const void* address, std::size_t bytes, bool writes);

  bool allows_peer_access = false;

 private:
  const char* open(const std::byte* address) noexcept;

  std::string name_;
  CUstream_st& stream_;
  std::vector<Allocation*> opened_;
  Allocation* latest_ = nullptr;
};

/// In a dry run, enqueues work that is only counted, and returns true.
inline bool skip_in_dry_run(const std::string& name, CUstream handle) {
  if (machine().is_dry_run) enqueue(handle, [name](CUstream on) { const Work counted(name, on); });
  return machine().is_dry_run;
}

/// Whether this vendor call is one of `vendor_failure_count`.
inline bool take_vendor_failure() {
  if (machine().vendor_failure_count == 0) return false;
  --machine().vendor_failure_count;
  return true;
}

}  // namespace cuda_emulator

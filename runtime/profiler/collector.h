// Collects one profile. Every method runs inside a call or while the world is stopped.
#pragma once

#include <optional>

#include "runtime/device/cuda_backend.h"
#include "runtime/dispatch/profiler_hooks.h"
#include "runtime/profiler/miss_history.h"

namespace rote::detail {

/// The CUDA events recorded before and after a kernel.
struct TimedKernel {
  std::shared_ptr<const cuda::EventHandle> start;
  std::shared_ptr<const cuda::EventHandle> end;
};

class ProfileCollector {
 public:
  /// Initializes the entry and byte counts from the caches' current contents.
  explicit ProfileCollector(const StopTheWorldGuard& world_guard);

  ProfileBufferWriter& writer() { return writer_; }

  void count_hit(const CacheState& cache, Words key);
  void count_miss(const CacheState& cache, Words key);
  void charge_miss(const CacheState& cache, Words key, std::int64_t nanoseconds);
  void count_stored(const CacheState& cache, const CacheEntry& entry);
  void count_dropped(const CacheState& cache, const CacheEntry& entry, RemovalReason reason);
  void count_call(const OpTimer::Timing& call);
  /// Queues `kernel`, whose time is counted once its end event completes.
  void defer_kernel_time(const OpTimer::Timing& call, const TimedKernel& kernel);

  /// Records memory usage and cache limits, and periodically extends the timeline.
  void sample(std::int64_t now);
  bool is_sample_due(std::int64_t now) const {
    return now >= static_cast<std::int64_t>(next_sample_.get());
  }
  void collect_kernel_times();

  /// For a forked child: resets the profile. The child's first call creates its file in
  /// `directory`.
  void reset_after_fork(std::string directory);

 private:
  Row& get_lookup_row(const CacheState& cache, Words key);
  Row& get_call_row(const OpTimer::Timing& call);
  void extend_timeline(std::int64_t now, const MemoryStats& memory);

  ProfileBufferWriter writer_;
  std::optional<MissHistory> history_{writer_};
  std::atomic<std::uint64_t> devices_{Device(kCPU).bit()};
  Counter next_sample_ = {};
  std::mutex mutex_;  // Guards the members below.
  std::int64_t timeline_interval_ = 500'000;
  std::int64_t next_on_timeline_ = 0;
  std::deque<std::pair<Row*, TimedKernel>> pending_kernels_;
  std::string pending_directory_;
};

/// The active collectors. Modified only while the world is stopped.
const std::vector<ProfileCollector*>& get_collectors();

/// This thread's counters, accumulated while profiling.
struct ThreadCounts {
  std::uint64_t calls;
  std::uint64_t plan_misses;
  std::uint64_t fallbacks;
  std::int64_t profiler_overhead_ns;  ///< Attributed to no op.
};
extern constinit thread_local ThreadCounts thread_counts;

/// Calls `fn` on each collector. Swallows exceptions, such as bad_alloc, because losing a
/// measurement must not fail the profiled call.
template <class Fn>
void for_each_collector(const Fn& fn) noexcept {
  for (ProfileCollector* collector : get_collectors()) {
    try {
      fn(*collector);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    }
  }
}

}  // namespace rote::detail

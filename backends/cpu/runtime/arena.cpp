#include "backends/cpu/runtime/arena.h"

#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/info.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>

#ifdef ROTE_UNDER_TSAN
#include <sanitizer/tsan_interface.h>
#endif

#include <algorithm>
#include <mutex>

#include "base/threads.h"
#include "runtime/dispatch/modes.h"

namespace rote {
namespace cpu {
namespace {

struct Arena {
  // TBB warns if the arena has more slots than the host program's parallelism limit.
  explicit Arena(int count)
      : threads(count),
        arena(static_cast<int>(std::min<std::size_t>(
            count,
            tbb::global_control::active_value(tbb::global_control::max_allowed_parallelism)))) {}

  int threads;
  tbb::task_arena arena;
};

constinit std::atomic<Arena*> current_arena{nullptr};
constinit std::mutex arena_mutex;

// The thread count changes only while the world is stopped, so no thread is still using an arena of
// another size.
tbb::task_arena& arena() {
  const int threads = get_num_threads();
  Arena* existing = current_arena.load(std::memory_order_acquire);
  if (existing != nullptr && existing->threads == threads) return existing->arena;
  const std::scoped_lock lock(arena_mutex);
  existing = current_arena.load();
  if (existing == nullptr || existing->threads != threads) {
    static Arena* replaced = nullptr;  // Another thread may still be reading its size.
    delete std::exchange(replaced, current_arena.exchange(new Arena(threads)));
  }
  return current_arena.load()->arena;
}

// ThreadSanitizer cannot see TBB's synchronization, so this file is not instrumented and annotates
// the happens-before edges explicitly.
#ifdef ROTE_UNDER_TSAN
class HappensBefore {
 public:
  /// For a task: it happens after the start of `loop` and before its end, even if it throws.
  explicit HappensBefore(HappensBefore& loop) : loop_(&loop) { __tsan_acquire(&loop); }
  /// For a parallel loop.
  HappensBefore() { __tsan_release(this); }
  ~HappensBefore() { loop_ != nullptr ? __tsan_release(&loop_->ends_) : __tsan_acquire(&ends_); }

 private:
  HappensBefore* loop_ = nullptr;
  char ends_ = 0;
};
#else
struct [[maybe_unused]] HappensBefore {};
#endif

class ParallelRegionGuard {
 public:
  ParallelRegionGuard() : previous_(std::exchange(detail::in_parallel_region, true)) {}
  ~ParallelRegionGuard() { detail::in_parallel_region = previous_; }
  ParallelRegionGuard(const ParallelRegionGuard&) = delete;
  ParallelRegionGuard& operator=(const ParallelRegionGuard&) = delete;

 private:
  bool previous_;
};

}  // namespace

int get_available_threads() {
  return detail::in_parallel_region || detail::is_forked_child() ? 1 : get_num_threads();
}

void run_parallel_chunks(std::int64_t items, int chunk_count, RangeBody body) {
  const detail::InlineCallScope blocks_stop_the_world;
  if (chunk_count < 2 || get_available_threads() < 2) {
    const ParallelRegionGuard region;
    body(0, items);
    return;
  }
  ++detail::parallel_region_count;
  const auto get_chunk_start = [&](std::int64_t chunk) {
    return items / chunk_count * chunk + std::min(chunk, items % chunk_count);
  };
  HappensBefore loop;
  // Isolated, so that cancelling the host program's tasks cannot leave a kernel half done. It takes
  // the caller's floating-point mode here, since entering the arena switches to the arena's.
  tbb::task_group_context context(tbb::task_group_context::isolated,
                                  tbb::task_group_context::fp_settings);
  arena().execute([&] {
    tbb::parallel_for(
        0, chunk_count,
        [&](int chunk) {
          const HappensBefore task_order(loop);
          const ParallelRegionGuard region;
          body(get_chunk_start(chunk), get_chunk_start(chunk + 1));
        },
        tbb::static_partitioner(), context);
  });
}

void release_arena() {
  Arena* released = current_arena.exchange(nullptr);
  if (!detail::is_forked_child()) delete released;
}

}  // namespace cpu

int get_num_threads() {
  const int configured = detail::modes.load(std::memory_order_relaxed).threads;
  if (configured > 0) return configured;
  static const int cores = tbb::info::default_concurrency();
  return cores;
}

}  // namespace rote

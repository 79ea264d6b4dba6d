// Cache events for the profiler.
#pragma once

#include <string_view>

#include "cache/cache_state.h"

namespace rote::detail {

/// Methods are called on any thread, either inside a call or while the world is stopped.
class CacheObserver {
 public:
  using Words = ArrayRef<std::uint64_t>;

  virtual void on_hit(const CacheState& cache, Words key) = 0;
  virtual void on_miss(const CacheState& cache, Words key) = 0;
  /// The result for this thread's latest miss is ready.
  virtual void on_computed(const CacheState& cache, Words key) = 0;
  virtual void on_stored(const CacheState& cache, const CacheEntry& entry) noexcept = 0;
  virtual void on_dropped(const CacheState& cache, const CacheEntry& entry,
                          RemovalReason reason) noexcept = 0;
  virtual void on_fallback(std::string_view op, std::string_view signature) = 0;

 protected:
  ~CacheObserver() = default;
};

/// Written only while the world is stopped. See Note [Safepoints].
extern constinit CacheObserver* cache_observer;
void set_cache_observer(const StopTheWorldGuard& world_guard, CacheObserver* observer);

std::vector<CacheState*> get_all_caches();

}  // namespace rote::detail

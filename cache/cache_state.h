// The process-wide state of one cache: its per-thread shards, its budget and its counters.
#pragma once

#include <atomic>
#include <mutex>
#include <string>
#include <vector>

#include "cache/table.h"

namespace rote::detail {

using InvalidationPredicate = std::function<bool(const CacheDependencies&)>;

/// Why an entry was removed from a cache.
enum class RemovalReason : std::uint8_t { Evicted, Finalized, Invalidated, ThreadEnded };

class CacheState {
 public:
  struct Shard : ThreadTable {
    Shard(CacheState& parent_cache, ThreadState& owner_thread);
    ~Shard() override;

    CacheState& cache;
    ThreadState& owner;
    Table table;
    SingleWriterCounter<std::uint64_t> hits, misses, evictions, invalidations;
  };

  CacheState(std::size_t id, std::string name, CacheLimits limits, const KeyReader* reader);

  std::size_t id() const { return id_; }
  const std::string& name() const { return name_; }
  CacheLimits limits() const { return limits_; }
  /// May be null.
  const KeyReader* reader() const { return reader_; }

  Shard& get_shard(ThreadState& thread) {
    if (id_ < thread.tables.size() && thread.tables[id_]) [[likely]]
      return static_cast<Shard&>(*thread.tables[id_]);
    return add_shard(thread);
  }

  /// Stores `entry`, evicting others to stay within the budget. Retires it if it cannot fit.
  void insert(Shard& shard, std::unique_ptr<CacheEntry> entry);
  void invalidate(const StopTheWorldGuard& world_guard, const InvalidationPredicate& predicate,
                  RemovalReason reason);
  /// The owner of `shard` must be the current thread, inside a call, or a suspended thread.
  void invalidate(Shard& shard, const InvalidationPredicate& predicate, RemovalReason reason);
  void for_each_entry(const StopTheWorldGuard& world_guard,
                      const std::function<void(const CacheEntry&)>& visit);
  void set_limits(const StopTheWorldGuard& world_guard, CacheLimits limits);
  CacheStats stats();

 private:
  Shard& add_shard(ThreadState& thread);
  void remove_shard(Shard& shard);
  bool over_budget() const;
  bool evict_for(Shard& shard);
  void evict_from(Shard& victim);
  void release_budget(const CacheEntry& entry, RemovalReason reason);
  Shard* find_largest_shard() const;

  const std::size_t id_;
  const std::string name_;
  const KeyReader* const reader_;
  CacheLimits limits_;  // Written only while the world is stopped.
  alignas(64) std::atomic<std::size_t> entries_{0};
  std::atomic<std::size_t> bytes_{0};
  std::mutex mutex_;
  std::vector<Shard*> shards_;
  CacheStats exited_thread_stats_;
};

/// Removes the entries that match `predicate` from every shard of every cache.
void invalidate_caches(const StopTheWorldGuard& world_guard, const InvalidationPredicate& predicate,
                       RemovalReason reason);

}  // namespace rote::detail

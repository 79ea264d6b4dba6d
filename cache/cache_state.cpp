#include "cache/cache_state.h"

#include <algorithm>

#include "cache/observer.h"

namespace rote::detail {
namespace {

void add_counters(CacheStats& total, const CacheState::Shard& shard) {
  total.hits += shard.hits.get();
  total.misses += shard.misses.get();
  total.evictions += shard.evictions.get();
  total.invalidations += shard.invalidations.get();
}

}  // namespace

CacheState::Shard::Shard(CacheState& parent_cache, ThreadState& owner_thread)
    : cache(parent_cache), owner(owner_thread) {}

CacheState::Shard::~Shard() { cache.remove_shard(*this); }

CacheState::CacheState(std::size_t id, std::string name, CacheLimits limits,
                       const KeyReader* reader)
    : id_(id), name_(std::move(name)), reader_(reader), limits_(limits) {}

CacheState::Shard& CacheState::add_shard(ThreadState& thread) {
  thread.tables.resize(std::max(thread.tables.size(), id_ + 1));
  auto shard = std::make_unique<Shard>(*this, thread);
  Shard& added = *shard;
  {
    const std::scoped_lock lock(mutex_);
    shards_.push_back(&added);
  }
  thread.tables[id_] = std::move(shard);
  return added;
}

void CacheState::remove_shard(Shard& shard) {
  {
    const std::scoped_lock lock(mutex_);
    std::erase(shards_, &shard);
    add_counters(exited_thread_stats_, shard);
  }
  while (shard.table.size() > 0) {
    const std::unique_ptr<CacheEntry> entry(shard.table.remove_coldest());
    release_budget(*entry, RemovalReason::ThreadEnded);
  }
}

void CacheState::insert(Shard& shard, std::unique_ptr<CacheEntry> entry) {
  shard.table.reserve_one();
  entries_.fetch_add(1, std::memory_order_relaxed);
  bytes_.fetch_add(entry->dependencies.bytes, std::memory_order_relaxed);
  if (cache_observer != nullptr) cache_observer->on_stored(*this, *entry);
  while (over_budget()) {
    if (entry->dependencies.bytes > limits_.bytes || !evict_for(shard)) {
      shard.evictions.add(1);
      release_budget(*entry, RemovalReason::Evicted);
      shard.owner.retire(entry.release());
      return;
    }
  }
  shard.table.add(entry.release());
}

bool CacheState::over_budget() const {
  return entries_.load(std::memory_order_relaxed) > limits_.entries ||
         bytes_.load(std::memory_order_relaxed) > limits_.bytes;
}

CacheState::Shard* CacheState::find_largest_shard() const {
  return *std::ranges::max_element(shards_, {},
                                   [](const Shard* shard) { return shard->table.size(); });
}

// A small shard evicts from the largest one if that shard's thread can be suspended, so that an
// idle thread cannot hold the entire budget. See Note [Safepoints].
bool CacheState::evict_for(Shard& shard) {
  if (2 * shard.table.size() < entries_.load(std::memory_order_relaxed)) {
    const std::scoped_lock lock(mutex_);
    Shard& largest = *find_largest_shard();
    if (&largest != &shard && try_suspend_threads(&largest.owner)) {
      const bool has_entries = largest.table.size() > 0;
      if (has_entries) evict_from(largest);
      resume_threads(&largest.owner);
      if (has_entries) return true;
    }
  }
  if (shard.table.size() == 0) return false;
  evict_from(shard);
  return true;
}

void CacheState::evict_from(Shard& victim) {
  CacheEntry* entry = victim.table.remove_coldest();
  victim.evictions.add(1);
  release_budget(*entry, RemovalReason::Evicted);
  this_thread().retire(entry);
}

void CacheState::release_budget(const CacheEntry& entry, RemovalReason reason) {
  if (cache_observer != nullptr) cache_observer->on_dropped(*this, entry, reason);
  entries_.fetch_sub(1, std::memory_order_relaxed);
  bytes_.fetch_sub(entry.dependencies.bytes, std::memory_order_relaxed);
}

void CacheState::invalidate(const StopTheWorldGuard&, const InvalidationPredicate& predicate,
                            RemovalReason reason) {
  for (Shard* shard : shards_) invalidate(*shard, predicate, reason);
  this_thread().destroy_retired();
}

void CacheState::invalidate(Shard& shard, const InvalidationPredicate& predicate,
                            RemovalReason reason) {
  shard.table.remove_if(predicate, [&](CacheEntry* entry) {
    shard.invalidations.add(1);
    release_budget(*entry, reason);
    this_thread().retire(entry);
  });
}

void CacheState::for_each_entry(const StopTheWorldGuard&,
                                const std::function<void(const CacheEntry&)>& visit) {
  for (const Shard* shard : shards_) shard->table.for_each(visit);
}

void CacheState::set_limits(const StopTheWorldGuard&, CacheLimits limits) {
  limits_ = limits;
  while (over_budget()) evict_from(*find_largest_shard());
}

CacheStats CacheState::stats() {
  const std::scoped_lock lock(mutex_);
  CacheStats total = exited_thread_stats_;
  for (const Shard* shard : shards_) add_counters(total, *shard);
  total.name = name_;
  total.entries = entries_.load(std::memory_order_relaxed);
  total.bytes = bytes_.load(std::memory_order_relaxed);
  total.limits = limits_;
  return total;
}

}  // namespace rote::detail

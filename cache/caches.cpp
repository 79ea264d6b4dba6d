// The cache registry, the cache mode, and the lookup path common to all caches.
#include "rote/caches.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cstdlib>
#include <cstring>
#include <ostream>

#include "base/fail.h"
#include "cache/observer.h"

namespace rote {
namespace {

using detail::CacheState;
using detail::get_all_caches;

constexpr auto kModeNotRead = static_cast<CacheMode>(0xff);
std::atomic<CacheMode> current_mode{kModeNotRead};
// True if the mode is known to be On and no observer is installed.
std::atomic<bool> fast_path_enabled{false};

CacheMode mode_from_environment() {
  const char* setting = std::getenv("ROTE_CACHE");
  const std::string_view name = setting == nullptr ? "" : setting;
  if (name.empty() || name == "on") return CacheMode::On;
  if (name == "off") return CacheMode::Off;
  if (name == "verify") return CacheMode::Verify;
  if (name == "collide") return CacheMode::Collide;
  fail("ROTE_CACHE is '{}', but must be on, off, verify or collide", name);
}

struct CacheList {
  std::mutex mutex;
  std::vector<CacheState*> all;
};

CacheList& get_cache_list() {
  static auto* const instance = new CacheList;
  return *instance;
}

CacheState& find_cache(std::string_view name) {
  for (CacheState* cache : get_all_caches()) {
    if (cache->name() == name) return *cache;
  }
  fail("there is no cache named '{}'", name);
}

[[gnu::noinline, gnu::flatten]] std::uint64_t hash_key(const Key& key, CacheMode mode) {
  if (mode == CacheMode::Collide) [[unlikely]]
    return 0;
  return XXH3_64bits(key.words().data(), key.words().size() * sizeof(std::uint64_t));
}

}  // namespace

CacheMode cache_mode() {
  CacheMode mode = current_mode.load(std::memory_order_relaxed);
  if (mode == kModeNotRead) [[unlikely]] {
    const CacheMode configured = mode_from_environment();
    if (current_mode.compare_exchange_strong(mode, configured)) return configured;
  }
  return mode;
}

void set_cache_mode(CacheMode mode) {
  const detail::StopTheWorldGuard world_guard("set_cache_mode");
  current_mode = mode;
  fast_path_enabled = false;
}

void set_cache_limits(std::string_view cache, CacheLimits limits) {
  const detail::StopTheWorldGuard world_guard("set_cache_limits");
  find_cache(cache).set_limits(world_guard, limits);
}

double CacheStats::hit_rate() const {
  return hits == 0 ? 0 : static_cast<double>(hits) / static_cast<double>(hits + misses);
}

std::vector<CacheStats> cache_stats() {
  const detail::InlineCallScope call_scope;
  std::vector<CacheStats> stats;
  for (CacheState* cache : get_all_caches()) stats.push_back(cache->stats());
  return stats;
}

CacheStats cache_stats(std::string_view cache) {
  const detail::InlineCallScope call_scope;
  return find_cache(cache).stats();
}

std::ostream& operator<<(std::ostream& out, const std::vector<CacheStats>& caches) {
  out << formatted("{:<10}{:>9}{:>12}{:>9}{:>9}{:>13}{:>9}{:>11}\n", "cache", "hit rate", "hits",
                   "misses", "evicted", "invalidated", "entries", "bytes");
  for (const CacheStats& cache : caches) {
    out << formatted("{:<10}{:>8.2f}%{:>12}{:>9}{:>9}{:>13}{:>9}{:>11}\n", cache.name,
                     100 * cache.hit_rate(), cache.hits, cache.misses, cache.evictions,
                     cache.invalidations, cache.entries, cache.bytes);
  }
  for (const auto& [op, signature, calls] : fallback_stats())
    out << formatted("{} calls of {}({}) fell back to dense\n", calls, op, signature);
  return out;
}

void Key::add_text(std::string_view text) {
  add(text.size());
  for (std::size_t start = 0; start < text.size(); start += sizeof(std::uint64_t)) {
    std::uint64_t word = 0;
    std::memcpy(&word, &text[start], std::min(sizeof word, text.size() - start));
    add(word);
  }
}

namespace detail {

constinit CacheObserver* cache_observer = nullptr;

void set_cache_observer(const StopTheWorldGuard&, CacheObserver* observer) {
  cache_observer = observer;
  fast_path_enabled = false;
}

std::vector<CacheState*> get_all_caches() {
  const InlineCallScope call_scope;
  const std::scoped_lock lock(get_cache_list().mutex);
  return get_cache_list().all;
}

CacheCore::CacheCore(std::string name, CacheLimits limits, const KeyReader* reader) {
  const InlineCallScope call_scope;
  const std::scoped_lock lock(get_cache_list().mutex);
  std::vector<CacheState*>& all = get_cache_list().all;
  state_ = all.emplace_back(new CacheState(all.size(), std::move(name), limits, reader));
}

namespace {

void count_hit(CacheState::Shard& shard, CacheEntry& entry) {
  shard.hits.add(1);
  if (!entry.is_referenced) entry.is_referenced = true;
}

[[gnu::noinline]] CacheCore::Probe probe_by_hash(CacheState::Shard& shard, const Key& key) {
  const CacheMode mode = cache_mode();
  if (mode == CacheMode::On && cache_observer == nullptr &&
      !fast_path_enabled.load(std::memory_order_relaxed))
    fast_path_enabled = true;
  CacheEntry* entry =
      mode == CacheMode::Off ? nullptr : shard.table.find(key.words(), hash_key(key, mode));
  if (entry != nullptr) count_hit(shard, *entry);
  else shard.misses.add(1);
  if (cache_observer != nullptr) {
    if (entry != nullptr) cache_observer->on_hit(shard.cache, key.words());
    else cache_observer->on_miss(shard.cache, key.words());
  }
  return {entry, entry != nullptr && mode != CacheMode::Verify};
}

}  // namespace

CacheCore::Probe CacheCore::probe(ThreadState& thread, const Key& key) const {
  CacheState::Shard& shard = state_->get_shard(thread);
  CacheEntry* entry = fast_path_enabled.load(std::memory_order_relaxed)
                          ? shard.table.find_predicted(key.words())
                          : nullptr;
  if (entry == nullptr) [[unlikely]]
    return probe_by_hash(shard, key);
  count_hit(shard, *entry);
  return {entry, true};
}

void CacheCore::insert(ThreadState& thread, const Key& key,
                       std::unique_ptr<CacheEntry> entry) const {
  const CacheMode mode = cache_mode();
  if (cache_observer != nullptr) cache_observer->on_computed(*state_, key.words());
  if (mode == CacheMode::Off) {
    thread.retire(entry.release());
    return;
  }
  entry->hash = hash_key(key, mode);
  entry->key.append(key.words());
  entry->dependencies.bytes += key.words().size() * sizeof(std::uint64_t);
  state_->insert(state_->get_shard(thread), std::move(entry));
}

void CacheCore::fail_verification() const {
  fail("the '{}' cache holds a result that differs from the recomputed one: its key is incomplete",
       state_->name());
}

void invalidate_caches(const StopTheWorldGuard& world_guard, const InvalidationPredicate& predicate,
                       RemovalReason reason) {
  for (CacheState* cache : get_all_caches()) cache->invalidate(world_guard, predicate, reason);
}

}  // namespace detail
}  // namespace rote

#pragma once

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <string>
#include <string_view>
#include <vector>

#pragma GCC visibility push(default)
namespace rote {

enum class CacheMode : std::uint8_t {
  On,
  Off,      ///< Every result is recomputed.
  Verify,   ///< Hits are recomputed too, and a mismatch throws.
  Collide,  ///< All keys have the same hash. Slow; results must not change.
};

/// The initial mode comes from ROTE_CACHE: on, off, verify or collide.
CacheMode cache_mode();
void set_cache_mode(CacheMode mode);

/// Capacity limits of one cache, summed over all threads.
struct CacheLimits {
  std::size_t entries = 4096;
  std::size_t bytes = std::size_t{16} << 20;
};
void set_cache_limits(std::string_view cache, CacheLimits limits);

/// One cache's counters, summed over all threads, including those that have exited.
struct CacheStats {
  std::string name;
  std::uint64_t hits = 0;
  std::uint64_t misses = 0;
  std::uint64_t evictions = 0;
  std::uint64_t invalidations = 0;
  std::size_t entries = 0;
  std::size_t bytes = 0;
  CacheLimits limits;

  /// Returns hits / lookups, or 0 before the first lookup.
  double hit_rate() const;
};
std::vector<CacheStats> cache_stats();
/// The built-in caches are "plan", "type", "storage", "kernel" and "gradient".
CacheStats cache_stats(std::string_view cache);

/// Counts the calls with one op and signature that converted sparse operands to dense.
struct FallbackStats {
  std::string op;
  std::string signature;
  std::uint64_t calls;
};

std::vector<FallbackStats> fallback_stats();

/// Prints a table, and then the sparse fallbacks.
std::ostream& operator<<(std::ostream& out, const std::vector<CacheStats>& caches);

}  // namespace rote
#pragma GCC visibility pop

// Profiling of op times and cache miss causes. `cache-stats` reports the same metrics.
#pragma once

#include <iosfwd>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "rote/caches.h"

#pragma GCC visibility push(default)
namespace rote {

/// Lookup statistics of one cache, or of one op in that cache.
struct LookupProfile : CacheStats {
  double miss_seconds = 0;
  std::string op;
};

struct MissCause {
  std::string cache;
  std::string op;
  /// "first use", "eviction", "finalize", "registration", "new thread", "cache off", "not stored",
  /// or "changed" if `field` is where the key differed from the nearest earlier one.
  std::string cause;
  std::string field;         ///< Such as "input 0, extent 0".
  std::uint64_t values = 0;  ///< Distinct values of `field`, capped at kMaxValues.
  std::uint64_t misses = 0;
  double seconds = 0;

  static constexpr std::uint64_t kMaxValues = 10'000;
  /// Returns a description such as "linear: input 0, extent 0 took 187 values".
  std::string text() const;
};

/// Statistics of the calls of one op that ran one kernel. A function that calls several ops counts
/// as one call, with the kernel "composite". Times exclude the calls that a kernel makes.
struct OpProfile {
  std::string op;
  std::string kernel;
  std::string device;
  std::uint64_t calls = 0;
  std::uint64_t parallel_calls = 0;
  std::uint64_t layout_copies = 0;
  double dispatch_seconds = 0;
  double kernel_seconds = 0;
  double copy_seconds = 0;  ///< Time in layout copies, which also count as calls of `copy`.
};

/// Statistics of the kernel sequences of `capture` that start and end in the same way.
struct TraceProfile {
  std::string first_op;
  std::string end;  ///< What ended them, such as "the function's return" or an op's name.
  std::string device;
  std::uint64_t runs = 0;
  std::uint64_t recorded_kernels = 0;  ///< Summed over the runs, like the next.
  std::uint64_t launched_kernels = 0;
  std::uint64_t compilations = 0;
  double compile_seconds = 0;
};

/// Statistics of one ProfileScope name, including nested scopes.
struct ScopeProfile {
  std::string name;
  std::uint64_t runs = 0;
  std::uint64_t calls = 0;
  std::uint64_t misses = 0;  ///< Plan cache misses.
  double seconds = 0;
};

struct MemoryProfile {
  std::string device;
  std::uint64_t live_bytes = 0;
  std::uint64_t pooled_bytes = 0;
  std::uint64_t peak_bytes = 0;
};

/// A timeline sample: cumulative plan cache counters, and memory usage summed over devices.
struct ProfileSample {
  double seconds = 0;
  std::uint64_t hits = 0;
  std::uint64_t misses = 0;
  std::uint64_t live_bytes = 0;
  std::uint64_t pooled_bytes = 0;
};

/// The host time interval of one op call or one run of a scope.
struct ProfileSpan {
  std::string name;
  std::string kernel;  ///< Empty for a scope.
  std::int64_t process = 0;
  std::int64_t thread = 0;
  double start_seconds = 0;
  double seconds = 0;
  bool missed = false;
};

struct Finding {
  std::string problem;
  std::string remedy;
  double seconds = 0;  ///< Time attributed to the problem.
};

/// Statistics summed over all threads. Each list is sorted by descending cost.
struct Profile {
  double seconds = 0;
  std::vector<LookupProfile> caches;
  std::vector<LookupProfile> lookups;  ///< By cache and op.
  std::vector<MissCause> causes;
  std::vector<OpProfile> ops;
  std::vector<FallbackStats> fallbacks;
  std::vector<ScopeProfile> scopes;
  std::vector<TraceProfile> traces;
  std::vector<MemoryProfile> memory;
  std::vector<Finding> findings;
  std::vector<ProfileSample> timeline;
  std::vector<ProfileSpan> spans;  ///< The most recent spans; only with Spans::With.

  /// Returns the statistics of cache `name`, or all zeros if it had no lookups.
  LookupProfile cache(std::string_view name) const;
};

/// A table of formatted metrics.
struct ProfileTable {
  std::string title;
  std::size_t name_columns;  ///< Leading text columns; the remaining columns are numeric.
  std::vector<std::string> header;
  std::vector<std::vector<std::string>> rows = {};
  std::size_t omitted_rows = 0;
};
std::vector<ProfileTable> make_tables(const Profile& profile, std::size_t max_rows = 12);
std::ostream& operator<<(std::ostream& out, const ProfileTable& table);
/// Prints the tables, then the findings.
std::ostream& operator<<(std::ostream& out, const Profile& profile);

/// Format a value with its unit, such as "1.25 ms" or "3.50 MiB".
std::string seconds_text(double seconds);
std::string bytes_text(std::uint64_t bytes);

enum class Spans : std::uint8_t { Without, With };

namespace detail {
class ProfileCollector;
}

/// Profiles every thread's calls during its lifetime. Construct and destroy it outside any op.
class Profiler {
 public:
  Profiler();
  ~Profiler();
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;

  Profile profile(Spans spans = Spans::Without) const;

 private:
  std::unique_ptr<detail::ProfileCollector> collector_;
};

/// Attributes this thread's work to `name` until destroyed. A no-op if no profiler is active.
class ProfileScope {
 public:
  explicit ProfileScope(std::string_view name);
  ~ProfileScope();
  ProfileScope(const ProfileScope&) = delete;
  ProfileScope& operator=(const ProfileScope&) = delete;

 private:
  std::string name_;
  std::int64_t start_ = 0;
  std::uint64_t calls_before_ = 0;
  std::uint64_t misses_before_ = 0;
};

/// Returns the merged profile of all processes, running or exited, started with
/// ROTE_PROFILE=`directory`.
Profile read_profile(const std::string& directory, Spans spans = Spans::Without);

}  // namespace rote
#pragma GCC visibility pop

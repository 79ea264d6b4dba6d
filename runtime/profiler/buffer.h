// A profile's raw counters, in one fixed-size block. As a memory-mapped file it can be read while
// the process runs, and after it exits or crashes.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <string_view>

#include "rote/array_ref.h"
#include "rote/profile.h"

namespace rote::detail {

/// Returns nanoseconds on a monotonic clock that all processes share.
inline std::int64_t clock_now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

class Counter {
 public:
  std::uint64_t get() const { return value_.load(std::memory_order_relaxed); }
  void set(std::uint64_t value) { value_.store(value, std::memory_order_relaxed); }
  /// Returns the previous value. Negative amounts subtract by unsigned wraparound.
  std::uint64_t add(std::uint64_t amount) {
    return amount == 0 ? get() : value_.fetch_add(amount, std::memory_order_relaxed);
  }

 private:
  std::atomic<std::uint64_t> value_;
};

/// The kind of a row. The comments list the row's names, and the structs below index its counts.
enum class RowKind : std::uint8_t {
  Lookups,    ///< Cache, op.
  Limits,     ///< Cache.
  Cause,      ///< Cache, op, cause, field.
  Calls,      ///< Op, kernel, device.
  Fallbacks,  ///< Op, signature or vendor cause.
  Scope,      ///< Name.
  Memory,     ///< Device.
  Trace,      ///< First op, end, device.
};
inline constexpr std::size_t kRowKindCount = 8;

// clang-format off
struct LookupCounts { enum : std::uint8_t { Hits, Misses, Evictions, Invalidations, Entries, Bytes, Time }; };
struct LimitCounts { enum : std::uint8_t { Entries, Bytes }; };
struct CauseCounts { enum : std::uint8_t { Misses, Values, Time }; };
struct CallCounts { enum : std::uint8_t { Calls, Parallel, Copies, DispatchTime, KernelTime, CopyTime }; };
struct ScopeCounts { enum : std::uint8_t { Runs, Calls, Misses, Time }; };
struct MemoryCounts { enum : std::uint8_t { Live, Pooled, Peak }; };
struct TraceCounts { enum : std::uint8_t { Runs, Recorded, Launched, Compilations, CompileTime }; };
// clang-format on

struct Row {
  static constexpr std::size_t kNames = 4;
  static constexpr std::size_t kCounts = 7;

  struct Name {
    std::uint32_t start;  ///< Offset into ProfileBuffer::text.
    std::uint32_t length;
  };

  RowKind kind;
  std::array<Name, kNames> names;
  std::array<Counter, kCounts> counts;

  Counter& operator[](std::size_t count) { return counts[count]; }
};
using RowNames = std::array<std::string_view, Row::kNames>;

/// Must be zero-initialized.
struct ProfileBuffer {
  static constexpr std::uint64_t kLayout = 0x324c'4745'544f'52;
  static constexpr std::string_view kSuffix = ".ledger";

  struct Sample {
    Counter time, hits, misses, live_bytes, pooled_bytes;
  };
  struct Span {
    Counter start, length;
    Counter packed_info;  ///< Bits 32-63: thread id. Bits 1-31: row index. Bit 0: cache miss.
  };

  std::atomic<std::uint64_t> layout;
  Counter process, start, latest;
  Counter profiler_overhead_ns;          ///< Time spent attributing cache misses.
  std::atomic<std::uint32_t> row_count;  ///< Incremented after the row's names are written.
  Counter sample_count, span_count;
  std::array<Row, 1 << 14> rows;
  std::array<char, 1 << 20> text;
  std::array<Sample, 1 << 10> samples;
  std::array<Span, 1 << 17> spans;  ///< A ring buffer.
};

/// Aggregates `buffers` into a Profile, including its findings.
Profile aggregate_profile(ArrayRef<const ProfileBuffer*> buffers, Spans spans);
std::vector<Finding> compute_findings(const Profile& profile, double overhead_seconds);

}  // namespace rote::detail

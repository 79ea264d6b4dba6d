// Determines the cause of a cache miss from the history of the key or of similar keys. Uses bounded
// memory.
#pragma once

#include <deque>
#include <unordered_map>
#include <unordered_set>

#include "cache/observer.h"
#include "runtime/profiler/buffer_writer.h"

namespace rote::detail {

using Words = ArrayRef<std::uint64_t>;

/// Returns the key's subject, such as an op name, or an empty string if the cache has no KeyReader.
const std::string& get_key_subject(const CacheState& cache, Words key);

class MissHistory {
 public:
  explicit MissHistory(ProfileBufferWriter& writer) : writer_(writer) {}

  /// Determines the cause of the miss and increments that cause's counter.
  void attribute_miss(const CacheState& cache, Words key);
  /// Adds `nanoseconds` to the cause of the key's most recent miss.
  void charge(const CacheState& cache, Words key, std::int64_t nanoseconds);
  /// Sets the cause to report for the key's next miss.
  void set_next_cause(const CacheState& cache, Words key, std::string_view cause);

 private:
  struct KeyHistory {
    std::string_view next_cause;
    Row* latest_miss = nullptr;
    const ThreadState* missed_by = nullptr;
  };
  struct Recent {
    std::deque<std::vector<std::uint64_t>> keys;  // The newest first.
    std::size_t words = 0;
  };

  KeyHistory& get_key_history(const CacheState& cache, Words key);
  Row& attribute_to_changed_field(const CacheState& cache, Words key);
  void add_recent_key(const CacheState& cache, Words key);

  ProfileBufferWriter& writer_;
  std::mutex mutex_;
  // Two generations, indexed by key hash. When the first is full, it replaces the second.
  std::array<std::unordered_map<std::uint64_t, KeyHistory>, 2> key_histories_;
  std::map<std::pair<const CacheState*, const std::string*>, Recent> recent_;
  std::unordered_map<const Row*, std::unordered_set<std::uint64_t>> values_;
  std::size_t value_count_ = 0;
};

}  // namespace rote::detail

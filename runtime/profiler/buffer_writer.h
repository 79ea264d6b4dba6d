// Owns a ProfileBuffer, and finds or creates its rows. Thread-safe; use only inside a call.
#pragma once

#include <map>
#include <mutex>
#include <vector>

#include "runtime/profiler/buffer.h"

namespace rote::detail {

class ProfileBufferWriter {
 public:
  ProfileBufferWriter();
  ~ProfileBufferWriter();
  ProfileBufferWriter(const ProfileBufferWriter&) = delete;
  ProfileBufferWriter& operator=(const ProfileBufferWriter&) = delete;

  ProfileBuffer& buffer() const { return *buffer_; }

  /// Finds or creates a row. Once the buffer is full, new names share one overflow row per kind.
  Row& row(RowKind kind, const RowNames& names);

  /// Lock-free row lookup, keyed by the addresses that identify the names. Calls `find` on a miss.
  using Identity = std::array<std::uintptr_t, 3>;
  template <class Find>
  Row& get_cached_row(const Identity& identity, const Find& find) {
    for (std::size_t slot_index = first_slot(identity);;
         slot_index = (slot_index + 1) % row_cache_.size()) {
      Row* cached_row = row_cache_[slot_index].row.load(std::memory_order_acquire);
      if (cached_row == nullptr) return cache_row(identity, find());
      if (row_cache_[slot_index].identity == identity) return *cached_row;
    }
  }

  void add_span(const Row& row, std::int64_t start, std::int64_t end, bool missed);

  /// Moves the buffer to a new mapped file in `directory`. No other thread may be updating
  /// counters.
  void publish(const std::string& directory);
  /// For a forked child: detaches from the parent's file and resets all counters.
  void reset_after_fork();

 private:
  struct RowCacheSlot {
    Identity identity;
    std::atomic<Row*> row;
  };

  static constexpr int kRowCacheBits = 13;

  static std::size_t first_slot(const Identity& identity) {
    constexpr std::uint64_t kOdd = 0x9e3779b97f4a7c15;
    return ((identity[0] * kOdd + identity[1]) * kOdd + identity[2]) * kOdd >> (64 - kRowCacheBits);
  }
  Row& cache_row(const Identity& identity, Row& row);
  Row::Name intern_name(std::string_view text);
  Row& add_row(RowKind kind, const RowNames& names);
  void initialize();

  ProfileBuffer* buffer_;
  std::mutex mutex_;
  std::map<std::string_view, Row::Name> names_;
  std::map<std::pair<RowKind, RowNames>, Row*> rows_;
  std::size_t text_bytes_ = 0;
  std::size_t scope_count_ = 0;
  std::vector<RowCacheSlot> row_cache_ = std::vector<RowCacheSlot>(1 << kRowCacheBits);
  std::size_t row_cache_count_ = 0;
};

}  // namespace rote::detail

// One thread's entries of one cache: a chained hash table with second-chance eviction.
#pragma once

#include <functional>
#include <vector>

#include "base/threads.h"

namespace rote::detail {

class Table {
 public:
  using Words = ArrayRef<std::uint64_t>;

  /// Successor prediction: checks the entry that followed the previous hit last time, without
  /// hashing `key`. Returns null on a misprediction.
  CacheEntry* find_predicted(Words key) {
    if (latest_ == nullptr || latest_->successor_generation != generation_ ||
        !keys_equal(key, latest_->successor->key))
      return nullptr;
    return latest_ = latest_->successor;
  }

  CacheEntry* find(Words key, std::uint64_t key_hash) {
    CacheEntry* entry = buckets_[get_bucket_index(key_hash)];
    while (entry != nullptr && (entry->hash != key_hash || !keys_equal(key, entry->key)))
      entry = entry->next_in_bucket;
    if (entry != nullptr && latest_ != nullptr) {
      latest_->successor = entry;
      latest_->successor_generation = generation_;
    }
    return latest_ = entry;
  }

  /// Grows the bucket array, if necessary, for one more entry. Strong exception guarantee.
  void reserve_one();
  void add(CacheEntry* entry) noexcept;
  /// Removes the oldest entry whose reference bit is clear, clearing the bits of those it skips.
  /// The table must not be empty.
  CacheEntry* remove_coldest() noexcept;
  /// Removes each entry that satisfies `matches` and passes it to `on_removed`.
  void remove_if(const std::function<bool(const CacheDependencies&)>& matches,
                 const std::function<void(CacheEntry*)>& on_removed);

  void for_each(const std::function<void(const CacheEntry&)>& visit) const {
    for (const CacheEntry* entry = oldest_; entry != nullptr; entry = entry->next_in_queue)
      visit(*entry);
  }

  std::size_t size() const { return size_.get(); }

 private:
  static bool keys_equal(Words a, Words b) {
    if (a.size() != b.size()) return false;
#pragma GCC unroll 4
    for (std::size_t i = 0; i < a.size(); ++i) {
      if (a[i] != b[i]) return false;
    }
    return true;
  }
  std::size_t get_bucket_index(std::uint64_t hash) const { return hash & (buckets_.size() - 1); }
  void link(CacheEntry* entry) noexcept;
  void unlink(CacheEntry* entry) noexcept;
  void enqueue(CacheEntry* entry) noexcept;
  CacheEntry* dequeue() noexcept;

  std::vector<CacheEntry*> buckets_ = std::vector<CacheEntry*>(64);
  CacheEntry* oldest_ = nullptr;
  CacheEntry* newest_ = nullptr;
  CacheEntry* latest_ = nullptr;
  std::uint64_t generation_ = 1;  // Each removal increments it, invalidating all successor links.
  SingleWriterCounter<std::size_t> size_;
};

}  // namespace rote::detail

#include "cache/table.h"

namespace rote::detail {

void Table::reserve_one() {
  if (4 * size() <= buckets_.size()) return;
  buckets_ = std::vector<CacheEntry*>(2 * buckets_.size());
  for (CacheEntry* entry = oldest_; entry != nullptr; entry = entry->next_in_queue) link(entry);
}

void Table::add(CacheEntry* entry) noexcept {
  link(entry);
  enqueue(entry);
  size_.add(1);
}

CacheEntry* Table::remove_coldest() noexcept {
  CacheEntry* entry = dequeue();
  while (std::exchange(entry->is_referenced, false)) {
    enqueue(entry);
    entry = dequeue();
  }
  unlink(entry);
  return entry;
}

void Table::remove_if(const std::function<bool(const CacheDependencies&)>& matches,
                      const std::function<void(CacheEntry*)>& on_removed) {
  for (std::size_t remaining = size(); remaining > 0; --remaining) {
    CacheEntry* entry = dequeue();
    if (matches(entry->dependencies)) {
      unlink(entry);
      on_removed(entry);
    } else {
      enqueue(entry);
    }
  }
}

void Table::link(CacheEntry* entry) noexcept {
  entry->next_in_bucket = std::exchange(buckets_[get_bucket_index(entry->hash)], entry);
}

void Table::unlink(CacheEntry* entry) noexcept {
  CacheEntry** slot = &buckets_[get_bucket_index(entry->hash)];
  while (*slot != entry) slot = &(*slot)->next_in_bucket;
  *slot = entry->next_in_bucket;
  size_.subtract(1);
  latest_ = nullptr;
  ++generation_;
}

void Table::enqueue(CacheEntry* entry) noexcept {
  entry->next_in_queue = nullptr;
  (oldest_ == nullptr ? oldest_ : newest_->next_in_queue) = entry;
  newest_ = entry;
}

CacheEntry* Table::dequeue() noexcept { return std::exchange(oldest_, oldest_->next_in_queue); }

}  // namespace rote::detail

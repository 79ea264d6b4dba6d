#include "base/pool.h"

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>

#include "base/fail.h"

namespace rote::detail {
namespace {

constexpr std::size_t kHugePage = std::size_t{2} << 20;
constexpr std::size_t kSlackBytes = std::size_t{64} << 20;

void* allocate_from_system(std::size_t bytes) {
  void* block = nullptr;
  if (posix_memalign(&block, bytes < kHugePage ? kBlockAlignment : kHugePage, bytes) != 0)
    return nullptr;
  if (bytes >= kHugePage) madvise(block, bytes, MADV_HUGEPAGE);
  return block;
}

class SharedPool {
 public:
  void* allocate_block(std::size_t index) {
    const std::size_t bytes = class_bytes(index);
    const std::scoped_lock lock(mutex_);
    last_request_[index] = ++request_count_;
    peak_allocated_ = std::max(peak_allocated_, reserved_ - pooled_ + bytes);
    if (lists_[index].head != nullptr) {
      pooled_ -= bytes;
      return lists_[index].pop();
    }
    // Without this, a workload with varying sizes would accumulate free blocks in every size class.
    shrink_to(peak_allocated_ + kSlackBytes);
    void* block = allocate_from_system(bytes);
    if (block == nullptr) {
      shrink_to(0);
      block = allocate_from_system(bytes);
    }
    if (block == nullptr) {
      peak_allocated_ = reserved_;
      return nullptr;
    }
    reserved_ += bytes;
    peak_reserved_ = std::max(peak_reserved_, reserved_);
    ++system_allocations_;
    return block;
  }

  void free_block(void* block, std::size_t index) {
    const std::scoped_lock lock(mutex_);
    lists_[index].push(block);
    pooled_ += class_bytes(index);
  }

  void trim() {
    const std::scoped_lock lock(mutex_);
    shrink_to(0);
    peak_allocated_ = reserved_;
  }

  MemoryStats stats() {
    const std::scoped_lock lock(mutex_);
    return {reserved_ - pooled_, pooled_, peak_reserved_, system_allocations_};
  }

 private:
  // Frees blocks of the least recently requested size classes first.
  void shrink_to(std::size_t pooled_bytes) {
    while (pooled_ > pooled_bytes) {
      std::size_t lru_class = kClassCount;
      for (std::size_t i = 0; i < kClassCount; ++i) {
        if (lists_[i].head != nullptr &&
            (lru_class == kClassCount || last_request_[i] < last_request_[lru_class]))
          lru_class = i;
      }
      while (lists_[lru_class].head != nullptr && pooled_ > pooled_bytes) {
        std::free(lists_[lru_class].pop());
        pooled_ -= class_bytes(lru_class);
        reserved_ -= class_bytes(lru_class);
      }
    }
  }

  std::mutex mutex_;
  std::array<FreeList, kClassCount> lists_{};
  std::array<std::uint64_t, kClassCount> last_request_{};
  std::uint64_t request_count_ = 0;
  std::uint64_t system_allocations_ = 0;
  std::size_t reserved_ = 0;
  std::size_t pooled_ = 0;
  std::size_t peak_allocated_ = 0;
  std::size_t peak_reserved_ = 0;
};

constinit SharedPool shared_pool;
static_assert(std::is_trivially_destructible_v<SharedPool>, "tensors are freed during exit");

}  // namespace

std::size_t get_physical_memory_bytes() {
  static const auto bytes =
      static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  return bytes;
}

void* allocate_shared(std::size_t bytes) {
  void* block = bytes <= kMaxBlockBytes ? shared_pool.allocate_block(size_class(bytes)) : nullptr;
  if (block == nullptr) {
    fail<OutOfMemoryError>("out of memory on cpu: tried to allocate {} bytes with {} bytes in use",
                           bytes, shared_pool.stats().live_bytes);
  }
  return block;
}

void free_shared(void* block, std::size_t bytes) noexcept {
  shared_pool.free_block(block, size_class(bytes));
}

void return_free_lists(ThreadState& thread) {
  for (std::size_t index = 0; index < kThreadClassCount; ++index) {
    FreeList& list = thread.free_lists[index];
    while (list.head != nullptr) shared_pool.free_block(list.pop(), index);
  }
}

void trim_pool(const StopTheWorldGuard& world_guard) {
  for (ThreadState* thread : world_guard.threads()) return_free_lists(*thread);
  shared_pool.trim();
  malloc_trim(0);
}

MemoryStats get_pool_stats() {
  std::size_t thread_cached_bytes = 0;
  for_each_thread([&](const ThreadState& thread) {
    for (std::size_t i = 0; i < kThreadClassCount; ++i)
      thread_cached_bytes += thread.free_lists[i].count.get() * class_bytes(i);
  });
  const InlineCallScope call_scope;
  MemoryStats stats = shared_pool.stats();
  thread_cached_bytes =
      std::min(thread_cached_bytes, stats.live_bytes);  // The two snapshots are not atomic.
  stats.live_bytes -= thread_cached_bytes;
  stats.pooled_bytes += thread_cached_bytes;
  return stats;
}

void* pool_allocate(std::size_t bytes) {
  const InlineCallScope call_scope;
  return allocate(call_scope.thread(), bytes);
}

void pool_free(void* block, std::size_t bytes) noexcept {
  const InlineCallScope call_scope;
  deallocate(call_scope.thread(), block, bytes);
}

}  // namespace rote::detail

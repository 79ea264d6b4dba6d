// The host caching allocator. Small blocks come from per-thread free lists, and all others from
// shared free lists under one mutex.
#pragma once

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

#include "base/threads.h"
#include "rote/device.h"

namespace rote::detail {

/// The capacity of a per-thread free list. Further blocks of that size go to the shared pool.
inline constexpr std::size_t kThreadListBytes = std::size_t{512} << 10;

/// Poisons `block` for AddressSanitizer, except for the first `used_bytes`. A free block uses only
/// its free-list link.
inline void* annotate_for_asan(void* block, [[maybe_unused]] std::size_t requested_bytes,
                               [[maybe_unused]] std::size_t used_bytes) {
#ifdef __SANITIZE_ADDRESS__
  ASAN_POISON_MEMORY_REGION(block, class_bytes(size_class(requested_bytes)));
  ASAN_UNPOISON_MEMORY_REGION(block, used_bytes);
#endif
  return block;
}

std::size_t get_physical_memory_bytes();

void* allocate_shared(std::size_t bytes);
void free_shared(void* block, std::size_t bytes) noexcept;

/// `thread` must be the current thread, inside a call scope. See Note [Safepoints].
inline void* allocate(ThreadState& thread, std::size_t bytes) {
  if (bytes <= kMaxThreadBlockBytes) [[likely]] {
    FreeList& list = thread.free_lists[size_class(bytes)];
    if (list.head != nullptr) [[likely]]
      return annotate_for_asan(list.pop(), bytes, bytes);
  }
  return annotate_for_asan(allocate_shared(bytes), bytes, bytes);
}

inline void deallocate(ThreadState& thread, void* block, std::size_t bytes) noexcept {
  annotate_for_asan(block, bytes, sizeof(void*));
  if (bytes <= kMaxThreadBlockBytes) [[likely]] {
    FreeList& list = thread.free_lists[size_class(bytes)];
    if (list.count.get() * bytes < kThreadListBytes) [[likely]] {
      list.push(block);
      return;
    }
  }
  free_shared(block, bytes);
}

void return_free_lists(ThreadState& thread);
void trim_pool(const StopTheWorldGuard& world_guard);
MemoryStats get_pool_stats();

/// A scoped, uninitialized array allocated from the pool.
template <class T>
class Scratch {
 public:
  explicit Scratch(std::size_t count)
      : bytes_(count * sizeof(T)), data_(static_cast<T*>(pool_allocate(bytes_))) {}
  ~Scratch() { pool_free(data_, bytes_); }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  T* data() const { return data_; }
  T& operator[](std::size_t i) const { return data_[i]; }

 private:
  std::size_t bytes_;
  T* data_;
};

/// A standard-library allocator backed by the pool.
template <class T>
struct PoolAllocator {
  using value_type = T;

  PoolAllocator() = default;
  template <class U>
  PoolAllocator(const PoolAllocator<U>&) {}

  T* allocate(std::size_t count) { return static_cast<T*>(pool_allocate(count * sizeof(T))); }
  void deallocate(T* block, std::size_t count) noexcept { pool_free(block, count * sizeof(T)); }
  friend bool operator==(PoolAllocator, PoolAllocator) = default;
};

}  // namespace rote::detail

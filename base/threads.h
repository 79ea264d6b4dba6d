// Per-thread state (cache tables and free lists), and the safepoints that give other threads access
// to it.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "base/size_classes.h"
#include "rote/extend/result_cache.h"

namespace rote::detail {

/// A counter with one writer at a time and many readers. Needs no atomic read-modify-write.
template <class T>
class SingleWriterCounter {
 public:
  T get() const { return value_.load(std::memory_order_relaxed); }
  void add(T amount) { value_.store(get() + amount, std::memory_order_relaxed); }
  void subtract(T amount) { value_.store(get() - amount, std::memory_order_relaxed); }

 private:
  std::atomic<T> value_{0};
};

struct FreeList {
  void* head = nullptr;
  SingleWriterCounter<std::size_t> count;

  void push(void* block) {
    *static_cast<void**>(block) = head;
    head = block;
    count.add(1);
  }
  void* pop() {
    void* block = head;
    head = *static_cast<void**>(block);
    count.subtract(1);
    return block;
  }
};

/// One thread's shard of one cache.
struct ThreadTable {
  virtual ~ThreadTable() = default;
};

// Note [Safepoints]
// ~~~~~~~~~~~~~~~~~
// Every op uses its thread's cache tables and free lists, so that access must not take a lock. Rare
// operations (finalize, registration, mode changes, fork, eviction from another thread's shard)
// need the same state from another thread. An asymmetric lock puts the whole cost on them:
//
//  - The owner, entering its outermost call scope, stores in_call and then loads suspend_flags,
//    with only a compiler fence in between. If it is suspended, it clears in_call and waits.
//  - A suspender sets kSuspended, calls membarrier, and then loads in_call. The membarrier acts as
//    the owner's missing fence, so at least one side sees the other's store. If any target is in a
//    call, try_suspend_threads clears the flags that it set and fails.
//  - Without membarrier, kNoMembarrier keeps suspend_flags non-zero, so the owner always goes
//    through wait_at_safepoint, which uses sequentially consistent operations.
//
// StopTheWorldGuard retries until it has suspended all threads at once. Meanwhile kSuspendRequested
// blocks new calls, except in the workers of a running call. On a timeout it withdraws the request
// and backs off, because a running call may be waiting for a thread that the request blocks.
//
// Invariants:
//  - Tables and free lists are modified only by their owner in a call scope, or by its suspender.
//  - State written only under StopTheWorldGuard (the registry, modes, cache limits) can be read in
//    a call scope without a lock.
//  - A thread cannot stop the world from inside a call scope: StopTheWorldGuard throws.
//  - A cache entry evicted during a call is retired, and lives until the outermost scope exits.
struct alignas(64) ThreadState {
  static constexpr std::uint8_t kSuspended = 1;
  static constexpr std::uint8_t kSuspendRequested = 2;  ///< Keeps a suspender from starving.
  static constexpr std::uint8_t kNoMembarrier = 4;      ///< membarrier is unavailable.
  std::atomic<bool> in_call{false};
  std::atomic<std::uint8_t> suspend_flags{0};

  bool holds_world_lock = false;
  int depth = 0;
  Retirable* retired = nullptr;
  std::vector<std::unique_ptr<ThreadTable>> tables;
  std::array<FreeList, kThreadClassCount> free_lists;

  void wait_at_safepoint();

  void retire(Retirable* object) {
    object->next_retired = retired;
    retired = object;
  }
  void destroy_retired() noexcept;
};

[[gnu::tls_model("initial-exec")]] extern constinit thread_local ThreadState* this_thread_state;
/// True while this thread runs a parallel task of some thread's call. The world cannot stop until
/// that call returns, so this thread ignores kSuspendRequested.
[[gnu::tls_model("initial-exec")]] extern constinit thread_local bool in_parallel_region;
/// The number of parallel regions that this thread has started.
[[gnu::tls_model(
    "initial-exec")]] extern constinit thread_local std::uint64_t parallel_region_count;
ThreadState& register_current_thread();

inline ThreadState& this_thread() {
  ThreadState* state = this_thread_state;
  return state != nullptr ? *state : register_current_thread();
}

// The owner's side of Note [Safepoints].
inline ThreadState& enter_call() {
  ThreadState& thread = this_thread();
  if (thread.depth++ == 0) {
    thread.in_call.store(true, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (thread.suspend_flags.load(std::memory_order_acquire) != 0) [[unlikely]]
      thread.wait_at_safepoint();
  }
  return thread;
}

inline void leave_call(ThreadState& thread) noexcept {
  if (thread.depth == 1) {
    if (thread.retired != nullptr) [[unlikely]]
      thread.destroy_retired();
    thread.in_call.store(false, std::memory_order_release);
  }
  --thread.depth;
}

/// CallScope, inlined for the library's hot paths.
class InlineCallScope {
 public:
  InlineCallScope() : thread_(enter_call()) {}
  ~InlineCallScope() { leave_call(thread_); }
  InlineCallScope(const InlineCallScope&) = delete;
  InlineCallScope& operator=(const InlineCallScope&) = delete;

  ThreadState& thread() const { return thread_; }

 private:
  ThreadState& thread_;
};

/// Suspends all of `threads`, or none if any is in a call or already suspended. Does not block.
/// See Note [Safepoints].
bool try_suspend_threads(ArrayRef<ThreadState*> threads);
void resume_threads(ArrayRef<ThreadState*> threads);

/// Keeps every other thread outside all calls for the guard's lifetime. See Note [Safepoints].
class StopTheWorldGuard {
 public:
  /// Inside a call, throws an error that names `purpose`. A no-op directly inside another guard.
  explicit StopTheWorldGuard(std::string_view purpose);
  ~StopTheWorldGuard();
  StopTheWorldGuard(const StopTheWorldGuard&) = delete;
  StopTheWorldGuard& operator=(const StopTheWorldGuard&) = delete;

  const std::vector<ThreadState*>& threads() const { return threads_; }

 private:
  const std::vector<ThreadState*>& threads_;
  bool is_outermost_;
};

/// Visits each thread without suspending it, so `visit` may read only its counters.
void for_each_thread(const std::function<void(const ThreadState&)>& visit);

/// Whether this process is a forked child, in which the parent's worker threads do not exist.
bool is_forked_child();

}  // namespace rote::detail

#include "base/threads.h"

#include <linux/membarrier.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <thread>

#include "base/fail.h"
#include "base/pool.h"

namespace rote::detail {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

bool run_membarrier(int command) { return syscall(SYS_membarrier, command, 0, 0) == 0; }

struct ThreadRegistry {
  std::recursive_mutex mutex;  // Held while the world is stopped.
  // Serializes stop_the_world, so that no other thread stops the world while one is backing off.
  std::mutex stop_mutex;
  std::mutex list_mutex;  // Writing `all` requires `mutex` too. Reading requires either.
  std::vector<ThreadState*> all;
  pthread_key_t exit_key{};
  bool stopped_for_fork = false;
  // Sandboxes may forbid membarrier.
  bool has_membarrier = run_membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
};

std::atomic<bool> forked_child{false};
ThreadRegistry& threads();

// Executes a memory fence on every thread of the process. A no-op if membarrier is unavailable.
void issue_membarrier() {
  if (!threads().has_membarrier || run_membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED)) return;
  // A forked child is not guaranteed to inherit the registration.
  if (run_membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) &&
      run_membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED))
    return;
  std::perror("rote: threads cannot be synchronized, because membarrier failed");
  std::abort();
}

bool is_in_call(const ThreadState* thread) { return thread->in_call.load(); }

// All or none: suspending only a worker could keep another thread's call from ever returning.
bool suspend_all_threads(Clock::duration timeout) {
  const auto deadline = Clock::now() + timeout;
  while (!try_suspend_threads(threads().all)) {
    if (Clock::now() > deadline) return false;
    std::this_thread::sleep_for(20us);
  }
  return true;
}

void set_suspend_requested(bool requested) {
  for (ThreadState* thread : threads().all) {
    if (requested) thread->suspend_flags |= ThreadState::kSuspendRequested;
    else thread->suspend_flags &= ~ThreadState::kSuspendRequested;
  }
}

// A running call may be waiting for a thread that the request blocks: one that is registering, or a
// user thread. So withdraw the request on a timeout, which doubles each time.
// See Note [Safepoints].
void stop_the_world(ThreadState& self) {
  const std::scoped_lock stop_lock(threads().stop_mutex);
  for (Clock::duration timeout = 2ms;; timeout *= 2) {
    threads().mutex.lock();
    set_suspend_requested(true);
    if (suspend_all_threads(timeout)) break;
    set_suspend_requested(false);
    threads().mutex.unlock();
    std::this_thread::sleep_for(timeout / 8);
  }
  self.depth = 1;
}

void resume_all_threads() {
  ThreadState& self = this_thread();
  self.destroy_retired();
  self.depth = 0;
  set_suspend_requested(false);
  resume_threads(threads().all);
}

void start_the_world() {
  resume_all_threads();
  threads().mutex.unlock();
}

// A pthread key's destructor runs after those of thread_local objects, which may still free
// tensors.
void unregister_thread(void* state) {
  auto* thread = static_cast<ThreadState*>(state);
  {
    const InlineCallScope call_scope;
    thread->tables.clear();
    return_free_lists(*thread);
  }
  {
    const std::scoped_lock lock(threads().mutex, threads().list_mutex);
    std::erase(threads().all, thread);
  }
  this_thread_state = nullptr;
  delete thread;
}

// Rote's other mutexes are locked only inside a call, so they are all unlocked in a child that is
// forked while the world is stopped.
void before_fork() {
  ThreadState& self = this_thread();
  if (self.depth > 0) return;
  stop_the_world(self);
  threads().stopped_for_fork = true;
}

bool consume_stopped_for_fork() {
  return this_thread().depth == 1 && std::exchange(threads().stopped_for_fork, false);
}

void after_fork_in_parent() {
  if (consume_stopped_for_fork()) start_the_world();
}

void after_fork_in_child() {
  forked_child = true;
  if (consume_stopped_for_fork()) resume_all_threads();
  // A recursive mutex identifies its owner by thread id, which differs in the child.
  std::construct_at(&threads().mutex);
  std::construct_at(&threads().stop_mutex);
}

ThreadRegistry& threads() {
  static auto* const instance = [] {
    auto* registry = new ThreadRegistry;
    pthread_key_create(&registry->exit_key, unregister_thread);
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
    return registry;
  }();
  return *instance;
}

}  // namespace

constinit thread_local ThreadState* this_thread_state = nullptr;
constinit thread_local bool in_parallel_region = false;
constinit thread_local std::uint64_t parallel_region_count = 0;

ThreadState& register_current_thread() {
  auto thread = std::make_unique<ThreadState>();
  const std::scoped_lock lock(threads().mutex, threads().list_mutex);
  if (!threads().has_membarrier) thread->suspend_flags = ThreadState::kNoMembarrier;
  threads().all.push_back(thread.get());
  this_thread_state = thread.release();
  pthread_setspecific(threads().exit_key, this_thread_state);
  return *this_thread_state;
}

void ThreadState::wait_at_safepoint() {
  const std::uint8_t blocking_flags =
      in_parallel_region ? kSuspended : kSuspended | kSuspendRequested;
  for (in_call = true; (suspend_flags & blocking_flags) != 0; in_call = true) {
    in_call = false;
    std::this_thread::yield();
    if (in_parallel_region) continue;
    const std::scoped_lock wait_until_resumed(threads().mutex);
  }
}

// The suspender's side of Note [Safepoints].
bool try_suspend_threads(ArrayRef<ThreadState*> threads) {
  if (std::ranges::any_of(threads, is_in_call)) return false;
  std::size_t suspended_count = 0;
  while (suspended_count < threads.size() &&
         (threads[suspended_count]->suspend_flags.fetch_or(ThreadState::kSuspended) &
          ThreadState::kSuspended) == 0)
    ++suspended_count;
  if (suspended_count == threads.size()) {
    if (suspended_count != 1 || threads[0] != this_thread_state) issue_membarrier();
    if (std::ranges::none_of(threads, is_in_call)) return true;
  }
  resume_threads(threads.slice(0, suspended_count));
  return false;
}

void resume_threads(ArrayRef<ThreadState*> threads) {
  for (ThreadState* thread : threads) thread->suspend_flags &= ~ThreadState::kSuspended;
}

void ThreadState::destroy_retired() noexcept {
  while (retired != nullptr) delete std::exchange(retired, retired->next_retired);
}

StopTheWorldGuard::StopTheWorldGuard(std::string_view purpose)
    : threads_(detail::threads().all), is_outermost_(!this_thread().holds_world_lock) {
  ThreadState& self = this_thread();
  if (self.depth > (is_outermost_ ? 0 : 1)) fail("{} is not allowed inside an op call", purpose);
  if (is_outermost_) stop_the_world(self);
  self.holds_world_lock = true;
}

StopTheWorldGuard::~StopTheWorldGuard() {
  if (!is_outermost_) return;
  this_thread().holds_world_lock = false;
  start_the_world();
}

void for_each_thread(const std::function<void(const ThreadState&)>& visit) {
  const std::scoped_lock lock(threads().list_mutex);
  for (const ThreadState* thread : threads().all) visit(*thread);
}

bool is_forked_child() { return forked_child.load(std::memory_order_relaxed); }

}  // namespace rote::detail

namespace rote {

CallScope::CallScope() : thread_(detail::enter_call()) {}

CallScope::~CallScope() { detail::leave_call(thread_); }

}  // namespace rote

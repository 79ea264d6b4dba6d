#include "train/data/worker_pool.h"

#include <pthread.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstdlib>
#include <utility>

namespace rote::data {
namespace {

// A task that is blocked, perhaps by the exiting thread, must not prevent the exit.
constexpr std::chrono::seconds kPauseTimeout{30};

// The pool whose task this thread is running.
constinit thread_local WorkerPool* running_pool = nullptr;

}  // namespace

// See Note [Workers at exit].
struct WorkerPool::Registry {
  std::mutex mutex;
  std::condition_variable task_finished;
  std::vector<WorkerPool*> pools;
  std::thread::id exiting_thread;
  std::uint64_t finished_count = 0;

  // Never destroyed. A forked child has none of the parent's workers, so it gets a new one.
  static Registry& get_instance() {
    static Registry* instance = [] {
      pthread_atfork(nullptr, nullptr, [] { instance = new Registry; });
      pause_at_process_exit();
      return new Registry;
    }();
    return *instance;
  }

  static void pause_at_process_exit() {
    std::atexit([] { get_instance().pause_pools(true); });
  }

  static void pause_at_thread_exit() {
    struct Guard {
      ~Guard() { get_instance().pause_pools(running_pool != nullptr); }
    };
    thread_local const Guard guard;
  }

  void pause_pools(bool is_process_exit) {
    const std::thread::id self = std::this_thread::get_id();
    std::unique_lock lock(mutex);
    if (is_process_exit) exiting_thread = self;
    // A task that called `exit` never returns.
    if (running_pool != nullptr) --std::exchange(running_pool, nullptr)->running_count_;
    const auto is_affected = [&](const WorkerPool* pool) {
      return is_process_exit || pool->consumer_ == self;
    };
    for (WorkerPool* pool : pools) pool->is_paused_ |= is_affected(pool);
    task_finished.wait_for(lock, kPauseTimeout, [&] {
      return std::ranges::none_of(pools, [&](const WorkerPool* pool) {
        return is_affected(pool) && pool->running_count_ > 0;
      });
    });
  }
};

WorkerPool::WorkerPool(int thread_count) : registry_(Registry::get_instance()) {
  for (int i = 0; i < thread_count; ++i)
    workers_.emplace_back([this](const std::stop_token& stop) { run_worker(stop); });
  const std::scoped_lock lock(registry_.mutex);
  is_paused_ = registry_.exiting_thread != std::thread::id();
  registry_.pools.push_back(this);
}

WorkerPool::~WorkerPool() {
  for (std::jthread& worker : workers_) worker.request_stop();
  workers_.clear();
  const std::scoped_lock lock(registry_.mutex);
  std::erase(registry_.pools, this);
}

std::future<std::shared_ptr<void>> WorkerPool::submit(Task task) {
  const std::scoped_lock lock(registry_.mutex);
  has_task_.notify_one();
  return tasks_.emplace_back(std::move(task)).get_future();
}

void WorkerPool::resume() {
  Registry::pause_at_thread_exit();
  const std::scoped_lock lock(registry_.mutex);
  consumer_ = std::this_thread::get_id();
  const bool may_run =
      registry_.exiting_thread == std::thread::id() || registry_.exiting_thread == consumer_;
  if (may_run && std::exchange(is_paused_, false)) has_task_.notify_all();
}

void WorkerPool::run_worker(const std::stop_token& stop) {
  Registry::pause_at_thread_exit();
  std::unique_lock lock(registry_.mutex);
  while (has_task_.wait(lock, stop, [this] { return !tasks_.empty() && !is_paused_; }) &&
         !stop.stop_requested()) {
    Task task = std::move(tasks_.front());
    tasks_.pop_front();
    ++running_count_;
    lock.unlock();
    running_pool = this;
    std::exchange(task, {})();
    running_pool = nullptr;
    lock.lock();
    --running_count_;
    registry_.task_finished.notify_all();
    // A handler precedes only the destructors of the statics that existed when it was registered.
    if (std::has_single_bit(++registry_.finished_count)) Registry::pause_at_process_exit();
  }
}

}  // namespace rote::data

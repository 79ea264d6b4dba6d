// The threads on which a loader prefetches batches.
#pragma once

#include <condition_variable>
#include <deque>
#include <future>
#include <thread>
#include <vector>

namespace rote::data {

// Note [Workers at exit]
// ~~~~~~~~~~~~~~~~~~~~~~
// `std::exit` destroys no local variable, so workers would run while static destructors tear down
// oneDNN and the program's datasets. No `atexit` handler is sure to run before those destructors,
// but the destructors of the exiting thread's thread-local objects are. So a pool is paused, after
// its running tasks, when the thread that last called `resume` ends, and all pools are paused when
// a task calls `exit`. An `atexit` handler covers an exit from any other thread.
class WorkerPool {
 public:
  using Task = std::packaged_task<std::shared_ptr<void>()>;

  explicit WorkerPool(int thread_count);
  /// Waits for the running tasks, and drops the others.
  ~WorkerPool();
  WorkerPool(const WorkerPool&) = delete;
  WorkerPool& operator=(const WorkerPool&) = delete;

  std::future<std::shared_ptr<void>> submit(Task task);
  /// Call before waiting for a task. See Note [Workers at exit].
  void resume();

 private:
  struct Registry;

  void run_worker(const std::stop_token& stop);

  Registry& registry_;  // Its mutex guards the members below.
  std::condition_variable_any has_task_;
  std::deque<Task> tasks_;
  std::thread::id consumer_;
  bool is_paused_ = false;
  int running_count_ = 0;
  std::vector<std::jthread> workers_;
};

}  // namespace rote::data

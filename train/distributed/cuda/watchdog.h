// A collective on a GPU waits forever for a broken link or a missing rank, and so does any thread
// that synchronizes with it. The watchdog's thread ends the job in both cases.
#pragma once

#include <chrono>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "train/distributed/cuda/libraries.h"

namespace rote::distributed {

/// Calls the driver directly, since cuda::Event would block behind a `finalize` that hangs.
class Watchdog {
 public:
  /// Requires the communicator's context to be current. The watchdog is never destroyed; its thread
  /// stops at exit.
  static Watchdog& start(const Libraries& libraries, ncclComm_t communicator);

  /// Starts the timeout for the collective that was just enqueued on `stream`.
  void watch_collective(CUstream stream);

 private:
  using Clock = std::chrono::steady_clock;

  Watchdog(const Libraries& libraries, ncclComm_t communicator);
  void poll_until_stopped(const std::stop_token& stop);
  /// Returns the error message, or an empty string if nothing has failed.
  std::string find_failure();
  [[noreturn]] void abort_job(const std::string& reason) const;

  const Libraries libraries_;
  ncclComm_t communicator_;
  const int rank_;
  const double timeout_seconds_;
  CUcontext context_ = nullptr;

  std::mutex mutex_;  // Guards the next three members.
  std::deque<CUevent> pending_events_;
  std::vector<CUevent> spare_events_;
  Clock::time_point latest_progress_;  // When the oldest pending collective became the oldest.

  std::jthread thread_;
};

}  // namespace rote::distributed

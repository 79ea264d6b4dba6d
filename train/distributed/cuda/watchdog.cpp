#include "train/distributed/cuda/watchdog.h"

#include <unistd.h>

#include <condition_variable>
#include <future>

#include "rote/distributed.h"
#include "train/distributed/job_failure.h"

namespace rote::distributed {
namespace {

using namespace std::chrono_literals;

constexpr auto kPollingInterval = 100ms;
constexpr auto kAbortTimeout = 10s;

void check(CUresult result, const char* function) {
  if (result != CUDA_SUCCESS)
    fail("{} failed with CUDA error {} while watching NCCL", function, static_cast<int>(result));
}

}  // namespace

Watchdog& Watchdog::start(const Libraries& libraries, ncclComm_t communicator) {
  static const pid_t process = getpid();
  auto* const watchdog = new Watchdog(libraries, communicator);
  // This runs before the exit handlers of the driver and of NCCL, which were registered earlier.
  on_exit(
      [](int, void* thread) {
        if (getpid() == process) *static_cast<std::jthread*>(thread) = {};
      },
      &watchdog->thread_);
  return *watchdog;
}

Watchdog::Watchdog(const Libraries& libraries, ncclComm_t communicator)
    : libraries_(libraries),
      communicator_(communicator),
      rank_(rank()),
      timeout_seconds_(read_timeout()) {
  check(libraries_.cuCtxGetCurrent(&context_), "cuCtxGetCurrent");
  thread_ = std::jthread([this](const std::stop_token& stop) { poll_until_stopped(stop); });
}

void Watchdog::watch_collective(CUstream stream) {
  std::unique_lock lock(mutex_);
  CUevent event = nullptr;
  if (!spare_events_.empty()) {
    event = spare_events_.back();
    spare_events_.pop_back();
  }
  // Recording blocks once the queue behind a stuck collective is full.
  lock.unlock();
  if (event == nullptr)
    check(libraries_.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), "cuEventCreate");
  check(libraries_.cuEventRecord(event, stream), "cuEventRecord");
  lock.lock();
  if (pending_events_.empty()) latest_progress_ = Clock::now();
  pending_events_.push_back(event);
}

void Watchdog::poll_until_stopped(const std::stop_token& stop) {
  libraries_.cuCtxSetCurrent(context_);
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any sleeper;
  while (!sleeper.wait_for(lock, stop, kPollingInterval, [&] { return stop.stop_requested(); })) {
    if (const std::string failure = find_failure(); !failure.empty()) abort_job(failure);
  }
}

std::string Watchdog::find_failure() {
  ncclResult_t state = ncclSuccess;
  const ncclResult_t result = libraries_.ncclCommGetAsyncError(communicator_, &state);
  if (result != ncclSuccess) state = result;
  if (state != ncclSuccess && state != ncclInProgress)
    return formatted("on rank {}, {}", rank_, libraries_.describe_error(state, communicator_));

  const std::scoped_lock lock(mutex_);
  // A device error also ends the collective, and the program's next CUDA call reports it.
  while (!pending_events_.empty() &&
         libraries_.cuEventQuery(pending_events_.front()) != CUDA_ERROR_NOT_READY) {
    spare_events_.push_back(pending_events_.front());
    pending_events_.pop_front();
    latest_progress_ = Clock::now();
  }
  const std::chrono::duration<double> waited = Clock::now() - latest_progress_;
  if (pending_events_.empty() || waited.count() <= timeout_seconds_) return {};
  return formatted(
      "rank {} has waited {} s for an NCCL collective; ROTE_DISTRIBUTED_TIMEOUT sets the timeout",
      rank_, timeout_seconds_);
}

// Aborting stops NCCL's kernels, which leaves their outputs undefined, so the job cannot go on. It
// can itself hang, or crash a thread that is inside NCCL, so `reason` is printed first.
void Watchdog::abort_job(const std::string& reason) const {
  std::fputs(formatted("rote: {}\n", reason).c_str(), stderr);
  const auto aborted =
      std::async(std::launch::async, [this] { libraries_.ncclCommAbort(communicator_); });
  aborted.wait_for(kAbortTimeout);
  end_job(formatted("rank {} has aborted NCCL and ends the job", rank_));
}

}  // namespace rote::distributed

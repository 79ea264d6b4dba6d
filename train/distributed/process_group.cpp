#include "train/distributed/process_group.h"

#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "base/fail.h"
#include "rote/distributed.h"
#include "train/distributed/consistency_check.h"
#include "train/distributed/job_failure.h"

namespace rote::distributed {
namespace {

using namespace std::chrono_literals;

constexpr auto kPollingInterval = 250us;
// Waking a thread costs more than a smaller message does.
constexpr std::size_t kMinPollingBytes = std::size_t{64} << 10;
constexpr auto kBusyWait = 20ms;

void check(int status) {
  if (status == MPI_SUCCESS) return;
  std::string text(MPI_MAX_ERROR_STRING, '\0');
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  fail("MPI failed: {}", text.substr(0, length));
}

}  // namespace

ProcessGroup& ProcessGroup::get() {
  static ProcessGroup* const job = new ProcessGroup;
  return *job;
}

ProcessGroup::ProcessGroup() : timeout_seconds_(read_timeout()) {
  int was_initialized = 0;
  check(MPI_Initialized(&was_initialized));
  owns_mpi_ = was_initialized == 0;
  if (!owns_mpi_) check(MPI_Query_thread(&thread_level_));
  if (owns_mpi_ || thread_level_ == MPI_THREAD_MULTIPLE) {
    std::promise<int> status;
    std::future<int> pending_status = status.get_future();
    service_thread_ = std::thread(&ProcessGroup::run_service_thread, this, std::move(status));
    const int initialization_status = pending_status.get();
    if (initialization_status != MPI_SUCCESS || thread_level_ < MPI_THREAD_SERIALIZED)
      end_job("MPI cannot be initialized with support for threads");
  }
  require_permitted_thread();
  check(MPI_Comm_dup(MPI_COMM_WORLD, &communicator_));
  check(MPI_Comm_set_errhandler(communicator_, MPI_ERRORS_RETURN));
  check(MPI_Comm_rank(communicator_, &rank));
  check(MPI_Comm_size(communicator_, &size));

  MPI_Comm node_communicator = MPI_COMM_NULL;
  check(MPI_Comm_split_type(communicator_, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL,
                            &node_communicator));
  check(MPI_Comm_rank(node_communicator, &local_rank));
  check(MPI_Comm_size(node_communicator, &local_size));
  check(MPI_Comm_free(&node_communicator));

  if (owns_mpi_)
    on_exit(
        [](int status, void* job) { static_cast<ProcessGroup*>(job)->finalize_at_exit(status); },
        this);
}

void ProcessGroup::start(TensorList tensors,
                         const std::function<int(MPI_Comm, MPI_Request*)>& begin) {
  if (getpid() != process_)
    fail("a forked child is not a rank, and cannot communicate with the ranks");
  require_permitted_thread();
  in_use_.insert(in_use_.end(), tensors.begin(), tensors.end());
  const std::scoped_lock lock(mutex_);
  check(begin(communicator_, &requests_.emplace_back(MPI_REQUEST_NULL)));
  if (!poll() && tensors[0].nbytes() >= kMinPollingBytes) has_requests_.notify_one();
}

void ProcessGroup::finish() {
  const auto start = std::chrono::steady_clock::now();
  std::unique_lock lock(mutex_);
  while (!poll()) {
    const std::chrono::duration<double> waited = std::chrono::steady_clock::now() - start;
    if (waited.count() > timeout_seconds_) {
      end_job(formatted(
          "rank {} has waited {} s for the others; ROTE_DISTRIBUTED_TIMEOUT sets the timeout", rank,
          timeout_seconds_));
    }
    if (waited < kBusyWait) std::this_thread::yield();
    else std::this_thread::sleep_for(kPollingInterval / 5);
  }
  in_use_.clear();
  check(std::exchange(failure_, MPI_SUCCESS));
}

// Requires `mutex_`. Returns true once no request is pending.
bool ProcessGroup::poll() {
  if (requests_.empty()) return true;
  int are_done = 0;
  const int status = MPI_Testall(static_cast<int>(requests_.size()), requests_.data(), &are_done,
                                 MPI_STATUSES_IGNORE);
  if (status != MPI_SUCCESS) failure_ = status;
  if (status != MPI_SUCCESS || are_done != 0) requests_.clear();
  return requests_.empty();
}

// MPI must be finalized on the thread that initialized it, and only this one is sure to outlive the
// program's. It also polls, as Open MPI makes progress only inside MPI calls. That needs
// MPI_THREAD_MULTIPLE, since the program may call MPI meanwhile. A blocking call would take a full
// core from the backward pass, so it sleeps between polls.
void ProcessGroup::run_service_thread(std::promise<int> initialization_status) {
  initialization_status.set_value(
      owns_mpi_ ? MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &thread_level_)
                : MPI_SUCCESS);
  std::unique_lock lock(mutex_);
  while (!is_finalizing_) {
    if (thread_level_ < MPI_THREAD_MULTIPLE || poll()) has_requests_.wait(lock);
    lock.unlock();
    std::this_thread::sleep_for(kPollingInterval);
    lock.lock();
  }
  MPI_Finalize();
}

void ProcessGroup::require_permitted_thread() const {
  int is_main_thread = 1;
  if (thread_level_ < MPI_THREAD_SERIALIZED) check(MPI_Is_thread_main(&is_main_thread));
  if (is_main_thread == 0)
    fail(
        "MPI was initialized below MPI_THREAD_SERIALIZED, so only its main thread may communicate");
}

// After a failure, finalizing would wait for ranks that wait for this one.
void ProcessGroup::finalize_at_exit(int status) {
  int is_finalized = 0;
  MPI_Finalized(&is_finalized);
  if (status != 0 || is_finalized != 0 || getpid() != process_) return;
  timeout_seconds_ = INFINITY;
  try {
    check_ranks_match("the end of the program");
  } catch (const std::exception& error) {
    end_job(error.what());
  }
  {
    const std::scoped_lock lock(mutex_);
    is_finalizing_ = true;
  }
  has_requests_.notify_one();
  service_thread_.join();
}

int rank() { return ProcessGroup::get().rank; }
int world_size() { return ProcessGroup::get().size; }
int local_rank() { return ProcessGroup::get().local_rank; }
int local_world_size() { return ProcessGroup::get().local_size; }

}  // namespace rote::distributed

// This process's rank, and its pending MPI requests.
#pragma once

#include <mpi.h>
#include <unistd.h>

#include <condition_variable>
#include <functional>
#include <future>
#include <mutex>
#include <thread>
#include <vector>

#include "rote/tensor.h"

namespace rote::distributed {

class ProcessGroup {
 public:
  /// Initializes MPI on the first call. The instance is never destroyed.
  static ProcessGroup& get();

  /// Calls `begin`, which starts a request on `tensors` and returns the MPI status.
  void start(TensorList tensors, const std::function<int(MPI_Comm, MPI_Request*)>& begin);
  /// Waits for all requests. MPI cannot cancel them, so a timeout ends the job.
  void finish();

  int rank = 0;
  int size = 1;
  int local_rank = 0;
  int local_size = 1;

 private:
  ProcessGroup();

  bool poll();
  void run_service_thread(std::promise<int> initialization_status);
  void require_permitted_thread() const;
  void finalize_at_exit(int status);

  double timeout_seconds_;
  pid_t process_ = getpid();
  MPI_Comm communicator_ = MPI_COMM_NULL;
  bool owns_mpi_ = false;  // False if the program initialized MPI.
  int thread_level_ = MPI_THREAD_SINGLE;
  std::thread service_thread_;
  std::vector<Tensor> in_use_;

  std::mutex mutex_;  // Guards the members below and every MPI call.
  std::condition_variable has_requests_;
  std::vector<MPI_Request> requests_;
  int failure_ = MPI_SUCCESS;
  bool is_finalizing_ = false;
};

}  // namespace rote::distributed

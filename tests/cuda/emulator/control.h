// An emulator of NVIDIA's driver and libraries, which tests preload on a machine without a GPU. The
// emulator runs all work synchronously on the host, and reports API misuse and races as violations.
#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "real_nvrtc.h"

namespace cuda_emulator {

/// Access this state only while no other thread uses CUDA.
struct Control {
  std::vector<std::string> violations;

  std::size_t memory_limit = std::size_t{8} << 30;  ///< Per device.
  bool vendors_decline = false;                     ///< cuBLASLt and cuDNN find no algorithm.
  bool ignores_stream_waits = false;                ///< For testing the race detector.
  bool cublas_rejects_arguments = false;  ///< The heuristic returns CUBLAS_STATUS_INVALID_VALUE.
  /// This many of the next cuBLASLt and cuDNN executions return NOT_SUPPORTED and write nothing.
  long vendor_failure_count = 0;
  std::atomic<bool> has_nccl_error = false;  ///< NCCL reports an asynchronous network error.
  /// Runs on a thread that has just begun a stream capture, while others may call the driver.
  std::function<void()> on_capture_begin;

  /// Work is only counted: no kernel is compiled or run, no device memory is accessed, and
  /// downloads return zeros. Set this flag before the first use of CUDA, and disable the disk
  /// cache.
  bool is_dry_run = false;
  std::vector<KernelProgram> skipped_compilations;  ///< In a dry run.

  long launches = 0;
  long graph_launches = 0;
  long compilations = 0;
  long host_waits = 0;
  long stream_waits = 0;
  long heuristic_queries = 0;
  long live_objects = 0;  ///< Streams, events, modules and library handles.
  std::size_t device_bytes = 0;
  unsigned started_contexts = 0;      ///< A bit for each device whose primary context was retained.
  int pinned_allocation_device = -1;  ///< The current device at the latest pinning of memory.
  /// The name and stream of each launch or library call.
  std::vector<std::pair<std::string, void*>> launch_log;
  bool logs_launches = false;
};

}  // namespace cuda_emulator

extern "C" cuda_emulator::Control* emulator_control();

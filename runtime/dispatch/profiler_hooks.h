// The dispatcher's interface to the profiler. Implemented in runtime/profiler/.
#pragma once

#include "runtime/dispatch/plan.h"

namespace rote::detail {

struct TimedKernel;

/// Times one op call. Must be used inside a call scope. A no-op if no profiler is active.
class OpTimer {
 public:
  explicit OpTimer(const Op& op);
  ~OpTimer();
  OpTimer(const OpTimer&) = delete;
  OpTimer& operator=(const OpTimer&) = delete;

  void record_plan(const Plan& plan);
  /// Runs the kernel of the innermost call.
  static void launch(const Plan& plan, const KernelArgs& args);
  /// Leaves the innermost call uncounted, since its kernel is counted when it runs.
  static void mark_deferred();

  struct Timing {
    const Op* op = nullptr;
    std::string_view kernel = "(failed)";
    Device device = kCPU;
    std::int64_t start = 0;  ///< These five are in nanoseconds.
    std::int64_t end = 0;
    std::int64_t in_dispatch = 0;
    std::int64_t in_kernel = 0;
    std::int64_t in_copies = 0;
    std::uint64_t copies = 0;
    bool is_parallel = false;
    bool missed = false;
  };

 private:
  friend class FunctionTimer;

  Timing timing_;
  std::vector<TimedKernel> cuda_kernels_;
  OpTimer* outer_ = nullptr;
  OpTimer* counted_as_ = nullptr;  // This timer, or that of the call that it continues.
  std::int64_t in_inner_calls_ = 0;
  std::uint64_t misses_before_ = 0;
  bool is_continued_ = false;  // The same op was redispatched with other operands.
  bool is_sparse_ = false;
  bool is_deferred_ = false;
  std::uint64_t fallbacks_before_ = 0;
};

/// Makes a profile count the op calls in its scope as one call of `function`, unless an outer
/// function or op is being timed. A call that falls back keeps its own row, for the findings.
class FunctionTimer {
 public:
  explicit FunctionTimer(const Op& function);
  ~FunctionTimer();
  FunctionTimer(const FunctionTimer&) = delete;
  FunctionTimer& operator=(const FunctionTimer&) = delete;

 private:
  friend class OpTimer;
  void add_call(const OpTimer& call);

  OpTimer::Timing timing_;
  std::vector<TimedKernel> cuda_kernels_;
  int call_count_ = 0;
  bool has_own_kernel_ = false;  // One of the calls is of the op with the function's name.
};

}  // namespace rote::detail

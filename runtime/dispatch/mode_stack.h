// This thread's stack of dispatch modes, and the flag that sends calls down the slow path.
#pragma once

#include <atomic>

#include "rote/extend/dispatch_mode.h"

namespace rote::detail {

/// The number of dispatch modes, profilers and pending interrupts, summed over all threads, plus
/// kMayDefer. The fast path tests only this word.
extern constinit std::atomic<int> slow_path_count;
/// Set for good by the first captured function, after which any operand may have pending kernels.
inline constexpr int kMayDefer = 1 << 30;

inline int get_slow_path_word() { return slow_path_count.load(std::memory_order_relaxed); }
inline bool needs_slow_path() { return (get_slow_path_word() & ~kMayDefer) != 0; }

void throw_if_interrupted();

[[gnu::tls_model("initial-exec")]] extern constinit thread_local const DispatchModeGuard* top_mode;

inline bool do_modes_allow_deferral() {
  for (const DispatchModeGuard* guard = top_mode; guard != nullptr; guard = guard->get_next()) {
    if (!guard->get_mode().allows_deferral()) return false;
  }
  return true;
}

// Each passes a call through the modes, and then runs it.
Value run_function_modes(const FunctionCall& call, const std::function<Value()>& run);
void run_op_modes(const OpCall& call, const std::function<void()>& run);
void run_kernel_modes(const Plan& plan, const KernelArgs& args, AttrsRef attrs);

}  // namespace rote::detail

// The runtime's interface to the step compiler. Implemented in compiler/trace/.
#pragma once

#include "rote/extend/kernel.h"

namespace rote::detail {

struct BoundKernel;
struct Plan;
class Trace;

/// The trace that receives this thread's kernels. Null unless it is in a captured function.
[[gnu::tls_model("initial-exec")]] extern constinit thread_local Trace* current_trace;

/// Whether a tensor with this spec should get its memory only when a kernel or the host uses it.
/// Requires a `current_trace`.
bool should_defer_allocation(const TensorSpec& spec);

/// Appends the kernel to the current trace, or launches it after the pending kernels that must
/// precede it.
void defer_or_launch(const Plan& plan, ArrayRef<Operand> inputs, ArrayRef<Output> outputs,
                     AttrsRef attrs);

enum class Access : std::uint8_t { Read, Write, Overwrite };

/// Runs the pending kernels of all threads that must precede an access, and allocates the memory.
/// Throws if the values were lost, unless all are overwritten.
void prepare_access(Storage& storage, Access access);

/// Runs this thread's pending kernels.
void flush_current_trace();

/// Returns true once after this thread deferred a call that autograd recorded.
bool take_backward_deferral_hint();

/// Runs the pending kernels of all threads, and defers none during its lifetime.
class NoDeferralGuard {
 public:
  NoDeferralGuard();
  ~NoDeferralGuard();
  NoDeferralGuard(const NoDeferralGuard&) = delete;
  NoDeferralGuard& operator=(const NoDeferralGuard&) = delete;
};

}  // namespace rote::detail

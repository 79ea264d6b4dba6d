// The execution plan: everything about a call that its cache key determines.
#pragma once

#include <memory>
#include <vector>

#include "rote/extend/dispatch_mode.h"
#include "runtime/dispatch/autograd_hooks.h"
#include "runtime/dispatch/methods.h"
#include "runtime/tensor/storage.h"

namespace rote::detail {

struct PlannedOutput {
  TensorSpec spec;
  /// The caller's request, except that an output saved for backward is always written.
  WriteRequest request;
  WriteRequest kernel_request;  ///< The request passed to the kernel.
  bool provided;                ///< The caller supplied the output tensor.
  /// A bit for each input that this output may alias. See Note [Buffer donation].
  std::uint32_t in_place_with;

  friend bool operator==(const PlannedOutput&, const PlannedOutput&) = default;
};

/// An operand that is copied because the kernel needs another dtype, device, layout or alignment.
struct Staged {
  std::uint32_t index;
  TensorSpec spec;

  friend bool operator==(const Staged&, const Staged&) = default;
};

/// The plan of a call with a sparse operand. The ops that it decomposes into have their own plans.
struct SparsePlan : StorageChoice {
  Dtype dtype;  ///< Of the first output.

  friend bool operator==(const SparsePlan&, const SparsePlan&) = default;
};

struct Plan {
  /// The kernel writes one output, with no staging copies, mutated inputs or workspace.
  bool direct = false;
  bool has_work = true;
  Device device;
  const Op* op = nullptr;
  Launch launch;
  std::shared_ptr<const RecordingPlan> recording;  ///< Null unless autograd records the call.
  SmallVector<PlannedOutput, 1> outputs;
  std::vector<Staged> staged_inputs;
  std::vector<Staged> staged_outputs;
  Indices mutated_inputs;
  std::size_t workspace_bytes = 0;
  const Kernel* kernel = nullptr;
  std::optional<SparsePlan> sparse;
  /// Under autocast: the call is redispatched with its inputs converted to this dtype.
  std::optional<Dtype> converts_to;
  /// Created on the first use in a captured function. Only the owning thread accesses it.
  mutable std::shared_ptr<BoundKernel> bound_kernel;

  friend bool operator==(const Plan& a, const Plan& b);
};

/// The low address bits that are part of the key. Only CUDA kernels specialize on alignment.
inline std::uint64_t keyed_address_bits(const TensorImpl& impl) {
  if (!impl.spec.device().is_cuda()) [[likely]]
    return 0;
  return static_cast<std::uint64_t>(impl.address) % KernelSetup::kFullAlignment;
}

inline bool autocast_changes(const Tensor& input, Dtype dtype) {
  return input.defined() && input.is_floating_point() && input.dtype() != kFloat64 &&
         input.dtype() != dtype;
}

Plan make_plan(const InlineCallScope& call_scope, const OpCall& call,
               CacheDependencies& dependencies);
/// Returns the cached plan, which lives until the outermost call scope ends.
const Plan& get_plan(const InlineCallScope& call_scope, const OpCall& call);

/// Allocates the workspace and launches the kernel now, through the dispatch modes.
void launch_kernel(const Plan& plan, ArrayRef<Operand> inputs, ArrayRef<Output> outputs,
                   AttrsRef attrs);
/// Returns an undefined tensor if the kernel needs no workspace.
Tensor allocate_workspace(const Plan& plan);

}  // namespace rote::detail

// The dispatcher's interface to autograd. Implemented in runtime/autograd/.
#pragma once

#include <memory>

#include "base/threads.h"
#include "rote/extend/dispatch_mode.h"
#include "runtime/dispatch/methods.h"

namespace rote::detail {

/// Autograd metadata shared by the calls of one plan. Can outlive the plan, so it holds no handle.
struct RecordingPlan {
  const Op* op;
  Device device;
  GradientChoice gradient;
  Flags needs;           ///< By input.
  Flags differentiable;  ///< By output.
  SmallVector<TensorSpec, 3> inputs;
  SmallVector<TensorSpec, 1> outputs;

  friend bool operator==(const RecordingPlan&, const RecordingPlan&) = default;
};

void release(Node* node) noexcept;

/// Records one call in the autograd graph. No tensor's grad_fn changes until `finish`.
class Recorder {
 public:
  /// Before the kernel runs: checks the outputs that will be overwritten, and saves inputs.
  Recorder(const std::shared_ptr<const RecordingPlan>& plan, const OpCall& call);
  ~Recorder();
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;

  /// After the kernel has run: saves outputs and sets their grad_fn.
  void finish(ArrayRef<Output> outputs);

 private:
  OpNode* node_;
};

/// Maps `grad`, the result's gradient, to the gradient of the input with index `input` and `spec`.
using Adjoint =
    std::function<Tensor(const Tensor& grad, std::size_t input, const TensorSpec& spec)>;

/// Returns `result`, a new tensor computed from `inputs` outside autograd, with `adjoint` as its
/// backward function.
Tensor record_linear(TensorList inputs, const Tensor& result, Adjoint adjoint);

/// Call before `target`, which must not be a view, receives the values of `source`.
void copy_grad_fn(TensorImpl& target, const Tensor& source);

/// Wraps `launch` so that it throws if it is the first to produce a NaN.
Launch wrap_with_nan_check(Launch launch);

/// Keeps the gradient path from `view` through `source`, itself a view, in case the gradient of
/// `source` is requested.
void record_view_of_view(TensorImpl& source, TensorImpl& view);

/// Records `view`, which has no grad_fn, as a slice of `source`: the elements that have the layout
/// `window` at `offset` in a contiguous copy of `source`.
void record_view(TensorImpl& source, const TensorSpec& window, std::int64_t offset,
                 TensorImpl& view);

}  // namespace rote::detail

// Dispatch modes, which observe or replace one thread's calls.
#pragma once

#include <functional>

#include "rote/extend/function.h"
#include "rote/extend/op.h"

#pragma GCC visibility push(default)
namespace rote {

namespace detail {
struct Plan;
}

/// A call of a public function other than an element-wise one: a view, a factory, a composite, or
/// the function that calls one op.
struct FunctionCall {
  const FunctionSchema& schema;
  bool is_in_place;
  /// Returns one value per parameter of `schema`, in the form that `invoke` takes.
  const std::function<std::vector<Value>()>& get_arguments;
};

/// A call of an op, before its plan is looked up.
struct OpCall {
  const Op& op;
  ArrayRef<Operand> inputs;
  ArrayRef<Output> outputs;
  AttrsRef attrs;
};

/// A kernel launch, with its outputs allocated.
struct KernelCall {
  const Op& op;
  const Kernel& kernel;
  Device device;
  const KernelArgs& args;
  AttrsRef attrs;
  const detail::Plan& plan;  ///< Internal.
};

/// Each thread has a stack of modes, and a call passes through them from the top. `redispatch`
/// continues with the next mode, and finally runs the call, whose nested calls start from the top
/// again. The calls that a hook makes itself reach only the modes below it.
class DispatchMode {
 public:
  virtual ~DispatchMode() = default;

  virtual Value run_function(const FunctionCall&, const std::function<Value()>& redispatch) {
    return redispatch();
  }
  virtual void run_op(const OpCall&, const std::function<void()>& redispatch) { redispatch(); }
  virtual void run_kernel(const KernelCall&, const std::function<void()>& redispatch) {
    redispatch();
  }
  /// Return true to let `capture` defer and fuse kernels under this mode. `run_kernel` then sees
  /// them when they run, and may access no tensor but the call's operands.
  virtual bool allows_deferral() const { return false; }
};

/// Pushes `mode` onto this thread's stack for one scope.
class DispatchModeGuard {
 public:
  explicit DispatchModeGuard(DispatchMode& mode);
  ~DispatchModeGuard();
  DispatchModeGuard(const DispatchModeGuard&) = delete;
  DispatchModeGuard& operator=(const DispatchModeGuard&) = delete;

  DispatchMode& get_mode() const { return mode_; }
  /// The guard of the next mode on the stack, or null.
  const DispatchModeGuard* get_next() const { return next_; }

 private:
  DispatchMode& mode_;
  const DispatchModeGuard* next_;
};

}  // namespace rote
#pragma GCC visibility pop

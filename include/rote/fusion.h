// The step compiler: runs a function unchanged, but defers its kernels and compiles their sequence.
#pragma once

#include <functional>
#include <memory>

#include "rote/tensor.h"

#pragma GCC visibility push(default)
namespace rote {
namespace detail {

/// Defers this thread's kernels for one scope. Has no effect inside another such scope.
class DeferralScope {
 public:
  DeferralScope();
  /// Runs the pending kernels, also if an exception leaves the scope.
  ~DeferralScope();
  DeferralScope(const DeferralScope&) = delete;
  DeferralScope& operator=(const DeferralScope&) = delete;

  /// Runs the pending kernels, and throws if one fails.
  void finish() const;

 private:
  bool is_outermost_;
};

template <class T>
inline constexpr bool kIsScalar =
    std::is_arithmetic_v<std::decay_t<T>> || std::same_as<std::decay_t<T>, Scalar>;

}  // namespace detail

/// The callable returned by `capture` and `fuse`. Copies share one function object.
template <class Fn>
class CachedFunction {
 public:
  explicit CachedFunction(Fn fn) : fn_(std::make_shared<Fn>(std::move(fn))) {}

  /// Calls the function. Scalars are passed as tensors if it accepts tensors for all of them.
  template <class... Args>
  auto operator()(Args&&... args) const {
    const detail::DeferralScope scope;
    if constexpr (std::is_void_v<decltype(invoke(std::forward<Args>(args)...))>) {
      invoke(std::forward<Args>(args)...);
      scope.finish();
    } else {
      auto result = invoke(std::forward<Args>(args)...);
      scope.finish();
      return result;
    }
  }

 private:
  template <class Arg>
  static decltype(auto) wrap_if_scalar(Arg&& argument) {
    if constexpr (detail::kIsScalar<Arg>) return detail::wrap_scalar(argument);
    else return std::forward<Arg>(argument);
  }

  template <class... Args>
  auto invoke(Args&&... args) const {
    if constexpr (std::invocable<Fn&, decltype(wrap_if_scalar(std::forward<Args>(args)))...>)
      return (*fn_)(wrap_if_scalar(std::forward<Args>(args))...);
    else return (*fn_)(std::forward<Args>(args)...);
  }

  std::shared_ptr<Fn> fn_;
};

/// Returns a function that runs `step` at every call, with the same results and side effects. Its
/// kernels are deferred until it returns or the host needs a value. A sequence of kernels that
/// repeats is compiled: element-wise kernels are fused, and on a GPU launched as CUDA graphs.
template <class Fn>
CachedFunction<Fn> capture(Fn step) {
  return CachedFunction<Fn>(std::move(step));
}

/// The same as `capture`.
template <class Fn>
CachedFunction<Fn> fuse(Fn fn) {
  return capture(std::move(fn));
}

/// Runs this thread's pending kernels, and then `action` without deferring its kernels.
void uncaptured(const std::function<void()>& action);

}  // namespace rote
#pragma GCC visibility pop

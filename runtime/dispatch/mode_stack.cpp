#include "runtime/dispatch/mode_stack.h"

#include "base/scoped_value.h"
#include "base/threads.h"
#include "rote/interrupt.h"
#include "runtime/dispatch/profiler_hooks.h"

namespace rote {
namespace {

using detail::top_mode;

[[gnu::tls_model("initial-exec")]] constinit thread_local std::atomic<bool> is_interrupted{false};

template <class Call, class Result>
using Hook = Result (DispatchMode::*)(const Call&, const std::function<Result()>&);

template <class Call, class Result>
class ModeChain {
 public:
  ModeChain(Hook<Call, Result> hook, const Call& call, const std::function<Result()>& run)
      : hook_(hook), call_(call), run_(run) {}

  // While a hook runs, the stack ends below its mode. The call itself sees the whole stack.
  Result run_from(const DispatchModeGuard* guard) const {
    const detail::ScopedValue stack(top_mode, guard ? guard->get_next() : top_);
    if (guard == nullptr) return run_();
    return (guard->get_mode().*hook_)(call_, [this, guard] { return run_from(guard->get_next()); });
  }

 private:
  Hook<Call, Result> hook_;
  const Call& call_;
  const std::function<Result()>& run_;
  const DispatchModeGuard* top_ = top_mode;
};

}  // namespace

constinit std::atomic<int> detail::slow_path_count{0};
constinit thread_local const DispatchModeGuard* detail::top_mode = nullptr;

DispatchModeGuard::DispatchModeGuard(DispatchMode& mode)
    : mode_(mode), next_(std::exchange(top_mode, this)) {
  ++detail::slow_path_count;
}

DispatchModeGuard::~DispatchModeGuard() {
  top_mode = next_;
  --detail::slow_path_count;
}

Value detail::run_function_modes(const FunctionCall& call, const std::function<Value()>& run) {
  return ModeChain(&DispatchMode::run_function, call, run).run_from(top_mode);
}

void detail::run_op_modes(const OpCall& call, const std::function<void()>& run) {
  ModeChain(&DispatchMode::run_op, call, run).run_from(top_mode);
}

void detail::run_kernel_modes(const Plan& plan, const KernelArgs& args, AttrsRef attrs) {
  if (top_mode == nullptr) return OpTimer::launch(plan, args);
  const KernelCall call = {*plan.op, *plan.kernel, plan.device, args, attrs, plan};
  const std::function<void()> run = [&] { OpTimer::launch(plan, args); };
  ModeChain(&DispatchMode::run_kernel, call, run).run_from(top_mode);
}

void interrupt() {
  if (!is_interrupted.exchange(true)) ++detail::slow_path_count;
}

bool cancel_interrupt() {
  const bool was_pending = is_interrupted.exchange(false);
  if (was_pending) --detail::slow_path_count;
  return was_pending;
}

bool is_inside_call() {
  return detail::this_thread_state != nullptr && detail::this_thread_state->depth > 0;
}

void detail::throw_if_interrupted() {
  if (is_interrupted.load(std::memory_order_relaxed) && !is_inside_call() && cancel_interrupt())
    throw Interrupted("interrupted");
}

}  // namespace rote

// Decides which kernels are deferred, and which traces an access must flush. See
// Note [Deferred kernels].
#include <algorithm>

#include "base/fail.h"
#include "base/scoped_value.h"
#include "compiler/trace/trace.h"
#include "rote/fusion.h"
#include "runtime/device/cuda_loader.h"
#include "runtime/device/random.h"
#include "runtime/dispatch/mode_stack.h"
#include "runtime/dispatch/modes.h"
#include "runtime/dispatch/profiler_hooks.h"

namespace rote {
namespace detail {
namespace {

using Deferrability = BoundKernel::Deferrability;

// On fewer elements, fusing a CPU kernel saves less time than deferring it takes.
constexpr std::int64_t kMinDeferredElements = 1 << 13;

// Traces are never destroyed, so the list needs no lock. A new thread reuses an unowned one.
struct ListedTrace {
  Trace trace;
  std::atomic<bool> is_owned = true;
  ListedTrace* next = nullptr;
};

constinit std::atomic<ListedTrace*> first_trace = nullptr;
[[gnu::tls_model("initial-exec")]] constinit thread_local ListedTrace* own_trace = nullptr;
[[gnu::tls_model("initial-exec")]] constinit thread_local bool has_deferred_recorded_call = false;

[[gnu::noinline]] void acquire_trace() {
  struct Releaser {
    // After std::exit in a captured function, the trace is still in use.
    ~Releaser() {
      if (current_trace == nullptr) std::exchange(own_trace, nullptr)->is_owned = false;
    }
  };
  ListedTrace* entry = first_trace;
  while (entry != nullptr && entry->is_owned.exchange(true)) entry = entry->next;
  if (entry == nullptr) {
    entry = new ListedTrace{.trace = {}, .next = first_trace};
    while (!first_trace.compare_exchange_weak(entry->next, entry)) {
    }
  }
  own_trace = entry;
  slow_path_count |= kMayDefer;
  static thread_local const Releaser releaser;
}

bool is_deferred(const Tensor& operand) {
  return operand.defined() && operand.impl()->storage->state.is_deferred();
}

bool is_large(const Plan& plan) {
  return !plan.outputs.empty() && plan.outputs[0].spec.numel() >= kMinDeferredElements;
}

bool is_written(const Plan& plan, std::size_t input) {
  return std::ranges::binary_search(plan.mutated_inputs, input);
}

// `reason` names what needs the storage.
void resolve_access(Storage& storage, Access access, std::string_view reason) {
  const bool writes = access != Access::Read;
  if (storage.state.has_conflict(writes) && own_trace != nullptr &&
      own_trace->trace.has_conflict(storage, writes))
    own_trace->trace.flush(reason);
  for (ListedTrace* entry = first_trace; entry != nullptr && storage.state.has_conflict(writes);
       entry = entry->next) {
    if (entry != own_trace) entry->trace.flush_for_other_thread(&storage, writes);
  }
  if (storage.state.has(StorageState::kLost) && access != Access::Overwrite)
    fail("this tensor has no values, because a captured function failed before computing them");
  if (storage.state.has(StorageState::kUnallocated)) {
    if (own_trace != nullptr) own_trace->trace.count_early_allocation(storage.bytes);
    if (storage.state.has(StorageState::kUnallocated)) allocate_payload(this_thread(), storage);
  }
  if (storage.state.has(StorageState::kLost)) storage.state.clear(StorageState::kLost);
}

void resolve_operands(const Plan& plan, ArrayRef<Operand> inputs, ArrayRef<Output> outputs) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (is_deferred(*inputs[i]))
      resolve_access(*inputs[i]->impl()->storage,
                     is_written(plan, i) ? Access::Write : Access::Read, plan.op->name());
  }
  for (const auto& [tensor, request] : outputs) {
    if (!is_deferred(*tensor)) continue;
    Storage& storage = *tensor->impl()->storage;
    const bool overwrites = request == WriteRequest::Write && tensor->nbytes() == storage.bytes;
    resolve_access(storage, overwrites ? Access::Overwrite : Access::Write, plan.op->name());
  }
}

// On the CPU a trace starts at a large element-wise kernel. A small kernel joins it only if it
// depends on a pending one.
bool is_worth_deferring(const Plan& plan, ArrayRef<Operand> inputs, ArrayRef<Output> outputs) {
  if (outputs.empty()) return false;
  if (!plan.device.is_cpu()) return true;
  if (current_trace->is_empty()) {
    return is_large(plan) && BoundKernel::get_or_create(plan, inputs, outputs)->kind ==
                                 BoundKernel::Kind::Elementwise;
  }
  const auto has_conflict = [](const Tensor& operand, bool writes) {
    return operand.defined() && operand.impl()->storage->state.has_conflict(writes);
  };
  return is_large(plan) ||
         std::ranges::any_of(inputs,
                             [&](const Operand& input) { return has_conflict(*input, false); }) ||
         std::ranges::any_of(
             outputs, [&](const Output& output) { return has_conflict(*output.tensor, true); });
}

// Launches the kernel, and returns whether it did nothing but compute on its operands.
bool launch_and_observe(const Plan& plan, ArrayRef<Operand> inputs, ArrayRef<Output> outputs,
                        AttrsRef attrs) {
  struct CallCounter final : DispatchMode {
    void run_op(const OpCall&, const std::function<void()>& redispatch) override {
      ++count;
      redispatch();
    }
    std::uint64_t count = 0;
  } calls;
  const auto count_host_effects = [&] {
    return calls.count + random_stream_count +
           (plan.device.is_cuda() ? loaded_cuda_backend()->get_upload_count() : 0);
  };
  const std::uint64_t count_before = count_host_effects();
  const DispatchModeGuard mode_guard(calls);
  launch_kernel(plan, inputs, outputs, attrs);
  return count_host_effects() == count_before;
}

[[gnu::noinline]] void defer_or_launch_slow_path(const Plan& plan, ArrayRef<Operand> inputs,
                                                 ArrayRef<Output> outputs, AttrsRef attrs) {
  BoundKernel* kernel = nullptr;
  // A dispatch mode sees each kernel with its values, and a NaN check throws at the call.
  if (current_trace != nullptr && is_worth_deferring(plan, inputs, outputs) &&
      do_modes_allow_deferral() && !modes.load(std::memory_order_relaxed).detects_nan) {
    kernel = BoundKernel::get_or_create(plan, inputs, outputs).get();
    if (kernel->deferrability == Deferrability::Deferrable &&
        current_trace->try_append(plan.bound_kernel, inputs, outputs, attrs)) {
      has_deferred_recorded_call |= plan.recording != nullptr;
      if (needs_slow_path()) OpTimer::mark_deferred();
      return;
    }
  }
  const ScopedValue no_deferral(current_trace, nullptr);
  resolve_operands(plan, inputs, outputs);
  if (kernel != nullptr && kernel->deferrability == Deferrability::Unknown)
    kernel->deferrability = launch_and_observe(plan, inputs, outputs, attrs)
                                ? Deferrability::Deferrable
                                : Deferrability::Immediate;
  else launch_kernel(plan, inputs, outputs, attrs);
}

}  // namespace

constinit thread_local Trace* current_trace = nullptr;

bool should_defer_allocation(const TensorSpec& spec) {
  if (!spec.device().is_cpu()) return spec.device().is_cuda() && spec.numel() > 0;
  // A GPU kernel reads a 0-dim CPU tensor when it is launched.
  return spec.numel() >= (current_trace->is_empty() ? kMinDeferredElements : 2);
}

void defer_or_launch(const Plan& plan, ArrayRef<Operand> inputs, ArrayRef<Output> outputs,
                     AttrsRef attrs) {
  bool is_slow = needs_slow_path() || plan.workspace_bytes > 0 ||
                 (current_trace != nullptr && (!plan.device.is_cpu() || is_large(plan)));
  for (const Operand& input : inputs) is_slow |= is_deferred(*input);
  for (const Output& output : outputs) is_slow |= is_deferred(*output.tensor);
  if (is_slow) return defer_or_launch_slow_path(plan, inputs, outputs, attrs);
  const ScopedValue no_deferral(current_trace, nullptr);
  plan.launch(KernelArgs(inputs, outputs, attrs, nullptr));
}

void prepare_access(Storage& storage, Access access) {
  const InlineCallScope call_scope;
  resolve_access(storage, access, "an access by the host");
}

void flush_current_trace() {
  if (current_trace != nullptr) current_trace->flush("a stream, an optimizer or uncaptured");
}

bool take_backward_deferral_hint() { return std::exchange(has_deferred_recorded_call, false); }

NoDeferralGuard::NoDeferralGuard() {
  if (own_trace != nullptr) own_trace->trace.flush("a change of settings");
  const InlineCallScope call_scope;
  ++Trace::block_count;
  for (ListedTrace* entry = first_trace; entry != nullptr; entry = entry->next)
    entry->trace.flush_for_other_thread(nullptr, true);
}

NoDeferralGuard::~NoDeferralGuard() { --Trace::block_count; }

DeferralScope::DeferralScope()
    : is_outermost_(current_trace == nullptr && cache_mode() != CacheMode::Off) {
  if (!is_outermost_) return;
  if (own_trace == nullptr) acquire_trace();
  current_trace = &own_trace->trace;
}

void DeferralScope::finish() const {
  if (is_outermost_) current_trace->flush("the function's return");
}

DeferralScope::~DeferralScope() {
  if (!is_outermost_) return;
  try {
    std::exchange(current_trace, nullptr)->flush("an exception");
  } catch (...) {  // NOLINT(bugprone-empty-catch): another exception is in flight.
  }
}

}  // namespace detail

void uncaptured(const std::function<void()>& action) {
  detail::flush_current_trace();
  const detail::ScopedValue no_deferral(detail::current_trace, nullptr);
  action();
}

}  // namespace rote

// A launch that throws a VendorError is recorded as failed, its op's plans are dropped, and the
// call is dispatched again. The planner then skips that kernel, so the next one gets the operand
// layouts and workspace that it requests. Failures are stored per thread, as plans are.
#include "runtime/dispatch/kernel_fallback.h"

#include <algorithm>

#include "base/fail.h"
#include "base/log.h"
#include "cache/fallbacks.h"
#include "cache/observer.h"
#include "rote/amp.h"
#include "rote/extend/call.h"
#include "rote/grad_mode.h"
#include "runtime/device/device.h"
#include "runtime/dispatch/vendor_fallback.h"

namespace rote {

/// The type-erased attributes, for calling the same op again.
template <>
const AttrsRef& KernelArgs::attrs<AttrsRef>() const {
  return attrs_;
}

namespace detail {
namespace {

using Destination = FallbackCollector::Destination;

constexpr std::size_t kMaxFailures = 1024;

[[gnu::tls_model("initial-exec")]] constinit thread_local Destination destination = {};

class DestinationScope {
 public:
  explicit DestinationScope(const Op& op) : outer_(std::exchange(destination, {&op, nullptr})) {}
  ~DestinationScope() { destination = outer_; }
  DestinationScope(const DestinationScope&) = delete;
  DestinationScope& operator=(const DestinationScope&) = delete;

 private:
  Destination outer_;
};

struct Failure {
  const Kernel* kernel;
  std::string operands;
  std::string cause;
};

// Oldest first. `finalize` clears the list, so every kernel is retried.
std::vector<Failure>& get_failures() {
  static thread_local std::vector<Failure> failures;
  static constinit thread_local std::uint64_t finalization_count = 0;
  const std::uint64_t current_count = get_finalize_count();
  if (std::exchange(finalization_count, current_count) != current_count) failures.clear();
  return failures;
}

// Without strides, which differ between the caller's operands and the copies that a kernel gets.
std::string describe_operands(Device device, ArrayRef<const TensorSpec*> inputs) {
  std::string text = to_string(device);
  for (const TensorSpec* input : inputs) {
    if (input->defined()) text += formatted(" {}", input->sizes());
  }
  return inputs.empty() ? text : formatted("{} {}", text, inputs[0]->dtype());
}

const Failure* find_failure(const Kernel& kernel, const std::string& operands) {
  const auto found = std::ranges::find_if(get_failures(), [&](const Failure& failure) {
    return failure.kernel == &kernel && failure.operands == operands;
  });
  return found != get_failures().end() ? &*found : nullptr;
}

// Returns false if the failure was already recorded.
bool record_failure(const Kernel& kernel, Device device, const KernelArgs& args,
                    const VendorError& error) {
  const TensorSpec absent;
  SmallVector<const TensorSpec*, 8> inputs;
  for (std::size_t i = 0; i < args.input_count(); ++i)
    inputs.push_back(args.input(i).defined() ? &args.input(i).spec() : &absent);
  std::string operands = describe_operands(device, inputs);
  if (find_failure(kernel, operands) != nullptr) return false;
  std::vector<Failure>& failures = get_failures();
  if (failures.size() == kMaxFailures) failures.erase(failures.begin());
  failures.push_back(
      {&kernel, std::move(operands), format_vendor_cause(error.library, error.reason)});
  return true;
}

// The plan that is running stays alive until the outermost call returns.
void drop_plans(const Op& op) {
  for (CacheState* cache : get_all_caches()) {
    if (cache->name() != "plan") continue;
    cache->invalidate(
        cache->get_shard(this_thread()),
        [&](const CacheDependencies& dependencies) { return dependencies.subject == &op; },
        RemovalReason::Invalidated);
  }
}

// The enclosing call has already converted the operands, and records the gradient.
void dispatch_again(const Op& op, const KernelArgs& args) {
  const NoGradGuard no_grad;
  const AutocastGuard no_autocast(std::nullopt);
  SmallVector<Operand, 8> inputs;
  for (std::size_t i = 0; i < args.input_count(); ++i) inputs.push_back(args.input(i));
  SmallVector<Output, 4> outputs;
  for (std::size_t o = 0; o < args.output_count(); ++o) {
    const WriteRequest request = args.request(o);
    // A defined output's handle is never assigned to, nor is a skipped one's.
    outputs.push_back({const_cast<Tensor&>(args.output(o)),
                       request == WriteRequest::InPlace ? WriteRequest::Write : request});
  }
  call_into(op, inputs, outputs, args.attrs<AttrsRef>());
}

}  // namespace

FallbackCollector::FallbackCollector(const Op& op)
    : op_(op), outer_(std::exchange(destination, {&op, &causes_})) {}

FallbackCollector::~FallbackCollector() { destination = outer_; }

bool FallbackCollector::report_earlier_failure(const Kernel& kernel, Device device,
                                               ArrayRef<const TensorSpec*> inputs) {
  if (device.is_cpu() || get_failures().empty()) return false;
  const Failure* failure = find_failure(kernel, describe_operands(device, inputs));
  if (failure != nullptr) causes_.push_back(failure->cause);
  return failure != nullptr;
}

Launch FallbackCollector::wrap_launch(Launch launch, const Kernel& kernel, Device device) const {
  for (const std::string& cause : causes_)
    logging::write(logging::Level::Info, formatted("{} falls back from {}", op_.name(), cause));
  if (device.is_cpu() && causes_.empty()) return launch;
  return [launch = std::move(launch), causes = causes_, &op = op_, &kernel,
          device](const KernelArgs& args) {
    for (const std::string& cause : causes) count_vendor_fallback(op.name(), cause);
    try {
      const DestinationScope scope(op);
      launch(args);
    } catch (const VendorError& error) {
      if (device.is_cpu()) throw;
      const InlineCallScope call_scope;
      if (record_failure(kernel, device, args, error)) drop_plans(op);
      dispatch_again(op, args);
    }
  };
}

}  // namespace detail
}  // namespace rote

void rote_report_vendor_fallback(std::string_view library, std::string_view reason) {
  using namespace rote::detail;
  if (destination.op == nullptr) return;
  std::string cause = format_vendor_cause(library, reason);
  if (destination.causes == nullptr) {
    count_vendor_fallback(destination.op->name(), cause);
  } else if (!std::ranges::contains(*destination.causes, cause)) {
    destination.causes->push_back(std::move(cause));
  }
}

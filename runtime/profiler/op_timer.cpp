// Splits each call's time into dispatch, kernel and nested calls, and merges a function's calls.
#include "runtime/device/cuda_loader.h"
#include "runtime/profiler/collector.h"

namespace rote::detail {
namespace {

constinit thread_local OpTimer* innermost = nullptr;

constinit thread_local FunctionTimer* outermost_function = nullptr;

void count_call(const OpTimer::Timing& timing, const std::vector<TimedKernel>& cuda_kernels) {
  ++thread_counts.calls;
  for_each_collector([&](ProfileCollector& collector) {
    for (const TimedKernel& kernel : cuda_kernels) collector.defer_kernel_time(timing, kernel);
    collector.count_call(timing);
    if (innermost == nullptr && collector.is_sample_due(timing.end)) collector.sample(timing.end);
  });
}

// Returns `now` minus this thread's cumulative profiler overhead.
std::int64_t exclude_overhead(std::int64_t now) { return now - thread_counts.profiler_overhead_ns; }

std::shared_ptr<const cuda::EventHandle> record_event(Device device) {
  return loaded_cuda_backend()->record(cuda::current_stream(device), {.enable_timing = true});
}

}  // namespace

FunctionTimer::FunctionTimer(const Op& function) : timing_{.op = &function} {
  if (outermost_function == nullptr && innermost == nullptr) outermost_function = this;
}

void FunctionTimer::add_call(const OpTimer& call) {
  const OpTimer::Timing& part = call.timing_;
  if (call_count_++ == 0) timing_.start = part.start;
  const bool is_own_kernel = part.op == timing_.op;
  if (is_own_kernel || !has_own_kernel_)
    timing_.kernel = is_own_kernel || call_count_ == 1 ? part.kernel : "composite";
  has_own_kernel_ |= is_own_kernel;
  if (!part.device.is_cpu()) timing_.device = part.device;
  timing_.end = part.end;
  timing_.in_dispatch += part.in_dispatch;
  timing_.in_kernel += part.in_kernel;
  timing_.in_copies += part.in_copies;
  timing_.copies += part.copies;
  timing_.is_parallel |= part.is_parallel;
  timing_.missed |= part.missed;
  try {
    cuda_kernels_.append_range(call.cuda_kernels_);
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): see for_each_collector.
  }
}

FunctionTimer::~FunctionTimer() {
  if (outermost_function != this) return;
  outermost_function = nullptr;
  if (call_count_ == 0) return;
  const InlineCallScope call_scope;
  count_call(timing_, cuda_kernels_);
}

OpTimer::OpTimer(const Op& op) {
  if (get_collectors().empty()) return;
  if (innermost != nullptr && innermost->is_continued_ && innermost->timing_.op == &op) {
    counted_as_ = innermost;
    return;
  }
  counted_as_ = this;
  outer_ = std::exchange(innermost, this);
  misses_before_ = thread_counts.plan_misses;
  fallbacks_before_ = thread_counts.fallbacks;
  timing_.op = &op;
  timing_.start = clock_now();
  timing_.in_dispatch = -exclude_overhead(timing_.start);
}

void OpTimer::record_plan(const Plan& plan) {
  if (counted_as_ == nullptr) return;
  OpTimer& call = *counted_as_;
  call.is_continued_ = plan.converts_to || plan.sparse;
  call.timing_.missed = thread_counts.plan_misses != call.misses_before_;
  if (plan.has_work) call.timing_.copies += plan.staged_inputs.size() + plan.staged_outputs.size();
  if (call.is_sparse_) return;
  call.is_sparse_ = plan.sparse.has_value();
  call.timing_.device = plan.device;
  if (plan.sparse)
    call.timing_.kernel = plan.sparse->mode == StorageMode::Fallback ? "dense fallback" : "sparse";
  else call.timing_.kernel = plan.kernel != nullptr ? std::string_view(plan.kernel->name) : "none";
}

void OpTimer::launch(const Plan& plan, const KernelArgs& args) {
  if (innermost == nullptr) return plan.launch(args);
  OpTimer& call = *innermost;
  if (plan.device.is_cuda()) {
    TimedKernel kernel = {record_event(plan.device), {}};
    plan.launch(args);
    kernel.end = record_event(plan.device);
    call.cuda_kernels_.push_back(std::move(kernel));
    return;
  }
  const std::uint64_t forks_before = parallel_region_count;
  const std::int64_t inner_before = call.in_inner_calls_;
  const std::int64_t start = exclude_overhead(clock_now());
  plan.launch(args);
  call.timing_.in_kernel +=
      exclude_overhead(clock_now()) - start - (call.in_inner_calls_ - inner_before);
  call.timing_.is_parallel |= parallel_region_count != forks_before;
}

void OpTimer::mark_deferred() {
  if (innermost != nullptr) innermost->is_deferred_ = true;
}

OpTimer::~OpTimer() {
  if (counted_as_ != this) return;
  innermost = outer_;
  timing_.end = clock_now();
  const std::int64_t total = timing_.in_dispatch + exclude_overhead(timing_.end);
  timing_.in_dispatch = total - timing_.in_kernel - in_inner_calls_;
  if (timing_.copies > 0) timing_.in_copies = in_inner_calls_;
  if (outer_ != nullptr) outer_->in_inner_calls_ += total;
  if (is_deferred_) return;
  const bool is_part_of_function = outer_ == nullptr && outermost_function != nullptr &&
                                   thread_counts.fallbacks == fallbacks_before_;
  if (is_part_of_function) outermost_function->add_call(*this);
  else count_call(timing_, cuda_kernels_);
}

}  // namespace rote::detail

// The dispatcher: builds a call's key, probes the plan cache, and runs the plan.
#include <algorithm>
#include <bit>

#include "base/fail.h"
#include "rote/amp.h"
#include "rote/extend/call.h"
#include "rote/grad_mode.h"
#include "runtime/dispatch/autocast.h"
#include "runtime/dispatch/keys.h"
#include "runtime/dispatch/mode_stack.h"
#include "runtime/dispatch/output_buffer.h"
#include "runtime/dispatch/plan.h"
#include "runtime/dispatch/profiler_hooks.h"
#include "runtime/dispatch/sparse.h"
#include "runtime/registry/function.h"
#include "runtime/registry/registry.h"
#include "runtime/tensor/storage.h"

namespace rote {
namespace {

using namespace detail;

// Never destroyed. The method caches are created here too, so that they are listed after this one.
const ResultCache<Plan>& plans = *[] {
  const auto* cache = new ResultCache<Plan>(
      "plan", {.entries = 8192, .bytes = std::size_t{256} << 20}, &kPlanKeyReader);
  methods();
  return cache;
}();

[[gnu::always_inline]] inline const Plan& find_plan(const InlineCallScope& call_scope,
                                                    const OpCall& call) {
  Key key;
  const bool default_attrs = call.attrs.data() == call.op.schema().defaults().data();
  add_call_to(
      key, reinterpret_cast<std::uintptr_t>(&call.op) | static_cast<std::uintptr_t>(default_attrs),
      call.inputs, call.outputs);
  if (!default_attrs) call.op.schema().add_to(key, call.attrs, Affects::Plan);
  return plans.get(call_scope, key, [&](CacheDependencies& dependencies) {
    return make_plan(call_scope, call, dependencies);
  });
}

// For a kernel without a workspace.
[[gnu::always_inline]] inline void run_kernel(const Plan& plan, ArrayRef<Operand> inputs,
                                              ArrayRef<Output> outputs, AttrsRef attrs) {
  if (get_slow_path_word() != 0) [[unlikely]]
    defer_or_launch(plan, inputs, outputs, attrs);
  else plan.launch(KernelArgs(inputs, outputs, attrs, nullptr));
}

bool is_paired(const PlannedOutput& output, std::size_t input) {
  return input < 32 && (output.in_place_with >> input & 1U) != 0;
}

// Note [Buffer donation]
// ~~~~~~~~~~~~~~~~~~~~~~
// In `relu(a + b)` the sum is a temporary, so relu can overwrite it instead of allocating an
// output. That input, the donor, transfers both its storage and its TensorImpl to the result.
//
//  - At plan time, pair_in_place sets a bit in PlannedOutput::in_place_with for each of the first
//    32 inputs that the op declares in place with that output and that has exactly the output's
//    spec, provided that the kernel supports in-place execution.
//  - At call time, for an output that the caller did not provide and that is not staged,
//    find_donatable_input selects such an input if it is an rvalue (Operand::is_temporary), passes
//    is_sole_owner, and occurs only once among the inputs.
//  - reuse_buffer clears the donor's autograd metadata and returns a second handle to the same
//    TensorImpl. The kernel reads through the donor and writes with WriteRequest::InPlace.
//  - release_donor then leaves the donor undefined and the result as the only owner.
//
// Invariants:
//  - No other handle, view or user pointer owns the buffer, so the version is not bumped, and the
//    count is set directly to 2 and back to 1.
//  - The Recorder is constructed before the donor is selected. It therefore still sees the donor's
//    grad_fn, and an input that it saves for backward has a second owner and is not donated.
//  - If the kernel throws, both handles are released normally. The donor's values are unspecified.
[[gnu::always_inline]] inline Tensor* find_donatable_input(const PlannedOutput& output,
                                                           ArrayRef<Operand> inputs) {
  for (std::uint32_t paired = output.in_place_with; paired != 0; paired &= paired - 1) {
    const Operand& input = inputs[std::countr_zero(paired)];
    if (!input.is_temporary() || !is_sole_owner(*input->impl())) continue;
    const auto uses = std::ranges::count(inputs, input->impl(),
                                         [](const Operand& other) { return other->impl(); });
    if (uses == 1) return const_cast<Tensor*>(&*input);
  }
  return nullptr;
}

// Input and output share one TensorImpl until `release_donor`.
[[gnu::always_inline]] inline Tensor reuse_buffer(Tensor& donor) {
  TensorImpl* impl = donor.impl();
  if (impl->node != nullptr || impl->base != nullptr || impl->untracked_view)
    clear_autograd_meta(*impl);
  impl->refs.set(2);
  return Tensor::adopt(impl);
}

void release_donor(Tensor& donor) { donor.release()->refs.set(1); }

enum class Overlap : std::uint8_t { None, InPlace, Unsafe };

[[gnu::always_inline]] inline Overlap classify_overlap(const PlannedOutput& planned,
                                                       const TensorImpl& output,
                                                       ArrayRef<Operand> inputs, std::size_t i) {
  const TensorImpl* input = inputs[i]->impl();
  if (input == nullptr) return Overlap::None;
  if (get_address_distance(*input, output) == 0 && is_paired(planned, i)) return Overlap::InPlace;
  return may_overlap(*input, output) ? Overlap::Unsafe : Overlap::None;
}

// The general path, which handles multiple outputs, staging copies of operands, and overlap.
class StagedRun {
 public:
  StagedRun(ThreadState& thread, const Plan& plan, const OpCall& call)
      : thread_(thread),
        plan_(plan),
        call_(call),
        inputs_(call.inputs),
        results_(plan.outputs.size()),
        scratch_(plan.outputs.size()) {}

  void run() {
    std::optional<Recorder> recorder;
    // Must precede prepare_outputs. See Note [Buffer donation].
    if (plan_.recording) recorder.emplace(plan_.recording, call_);
    {
      const NoGradGuard no_grad;
      if (plan_.has_work) stage_inputs();
      prepare_outputs();
      if (plan_.has_work) launch();
    }
    for (Tensor* donor : donors_) release_donor(*donor);
    if (recorder) recorder->finish(targets_);
    for (std::size_t o = 0; o < call_.outputs.size(); ++o) {
      if (!plan_.outputs[o].provided && call_.outputs[o].request != WriteRequest::Skip)
        *call_.outputs[o].tensor = std::move(results_[o]);
    }
  }

 private:
  void replace_input(std::size_t i, const TensorSpec& spec) {
    if (copies_.empty()) copies_.resize(inputs_.size());
    copies_[i] = new_tensor(thread_, spec);
    inputs_[i] = copies_[i].copy_(*call_.inputs[i]);
  }

  void stage_inputs() {
    for (const auto& [i, spec] : plan_.staged_inputs) replace_input(i, spec);
  }

  void prepare_outputs() {
    for (const auto& [o, spec] : plan_.staged_outputs) scratch_[o] = new_tensor(thread_, spec);
    for (std::size_t o = 0; o < plan_.outputs.size(); ++o) {
      const PlannedOutput& planned = plan_.outputs[o];
      Tensor& target = planned.provided ? *call_.outputs[o].tensor : results_[o];
      WriteRequest request = planned.kernel_request;
      if (planned.provided) {
        if (!scratch_[o].defined() && separate_inputs_from(planned, target.get()))
          request = WriteRequest::InPlace;
      } else if (Tensor* donor =
                     scratch_[o].defined() ? nullptr : find_donatable_input(planned, inputs_)) {
        target = reuse_buffer(*donors_.push_back(donor));
        request = WriteRequest::InPlace;
      } else if (planned.request != WriteRequest::Skip) {
        target = o == 0 ? new_result(thread_, planned.spec) : new_tensor(thread_, planned.spec);
      }
      targets_.push_back({target, planned.request});
      kernel_outputs_.push_back({scratch_[o].defined() ? scratch_[o] : target, request});
    }
  }

  // Copies each input that the kernel would overwrite before reading it. True if one is in place.
  bool separate_inputs_from(const PlannedOutput& planned, const TensorImpl& output) {
    bool in_place = false;
    for (std::size_t i = 0; i < inputs_.size() && plan_.has_work; ++i) {
      const Overlap overlap = classify_overlap(planned, output, inputs_, i);
      in_place |= overlap == Overlap::InPlace;
      if (overlap == Overlap::Unsafe) copy_overlapping_input(i);
    }
    return in_place;
  }

  // The launch is specialized for the input's strides, so the copy preserves them.
  void copy_overlapping_input(std::size_t i) {
    const TensorImpl& input = inputs_[i]->get();
    const TensorSpec memory(input.spec.dtype(), input.spec.device(), input.spec.span());
    if (copies_.empty()) copies_.resize(inputs_.size());
    copies_[i] = alias(new_tensor(thread_, memory).copy_(alias(input, memory)).get(), input.spec);
    inputs_[i] = copies_[i];
  }

  void launch() {
    // Bump the versions first, because the kernel may throw after a partial write.
    for (const std::uint32_t i : plan_.mutated_inputs) begin_write(*call_.inputs[i]->impl());
    for (std::size_t o = 0; o < plan_.outputs.size(); ++o) {
      if (plan_.outputs[o].provided) begin_write(*targets_[o].tensor->impl());
    }
    if (get_slow_path_word() != 0) defer_or_launch(plan_, inputs_, kernel_outputs_, call_.attrs);
    else launch_kernel(plan_, inputs_, kernel_outputs_, call_.attrs);

    for (const Staged& staged : plan_.staged_outputs) {
      const auto [target, request] = targets_[staged.index];
      if (request == WriteRequest::Add) target->add_(scratch_[staged.index]);
      else if (request != WriteRequest::Skip) target->copy_(scratch_[staged.index]);
    }
    for (const std::uint32_t i : plan_.mutated_inputs) {
      if (!copies_.empty() && copies_[i].defined()) call_.inputs[i]->copy_(copies_[i]);
    }
  }

  ThreadState& thread_;
  const Plan& plan_;
  const OpCall& call_;
  SmallVector<Operand, 8> inputs_;  // As passed to the kernel.
  SmallVector<Tensor, 8> copies_;   // By input.
  SmallVector<Tensor, 4> results_;  // By output, like the next three.
  SmallVector<Tensor, 4> scratch_;
  SmallVector<Output, 4> targets_;
  SmallVector<Output, 4> kernel_outputs_;
  SmallVector<Tensor*, 4> donors_;
};

void run_converted(Dtype dtype, const OpCall& call) {
  const AutocastGuard no_autocast(std::nullopt);
  SmallVector<Tensor, 5> converted;
  for (const Operand& input : call.inputs)
    converted.push_back(autocast_changes(*input, dtype) ? convert_for_autocast(*input, dtype)
                                                        : *input);
  SmallVector<Operand, 5> inputs;
  for (Tensor& input : converted) inputs.push_back(std::move(input));
  call_into(call.op, inputs, call.outputs, call.attrs);
}

[[gnu::noinline]] void run_staged(ThreadState& thread, const Plan& plan, const OpCall& call) {
  if (plan.converts_to) run_converted(*plan.converts_to, call);
  else if (plan.sparse) run_sparse(plan, call);
  else StagedRun(thread, plan, call).run();
}

// The fast path for `Plan::direct`. `before` and `after` run the Recorder, or are no-ops.
template <class Before, class After>
[[gnu::always_inline]] inline void run_direct(ThreadState& thread, const Plan& plan,
                                              const OpCall& call, const Before& before,
                                              const After& after) {
  const PlannedOutput& planned = plan.outputs[0];
  Tensor& target = *call.outputs[0].tensor;
  if (planned.provided) {
    Output written(target, planned.kernel_request);
    for (std::size_t i = 0; i < call.inputs.size(); ++i) {
      const Overlap overlap = classify_overlap(planned, *target.impl(), call.inputs, i);
      if (overlap == Overlap::InPlace) written.request = WriteRequest::InPlace;
      if (overlap == Overlap::Unsafe) [[unlikely]] {
        run_staged(thread, plan, call);
        return;
      }
    }
    before();
    begin_write(*target.impl());
    run_kernel(plan, call.inputs, written, call.attrs);
    after(written);
    return;
  }
  before();  // Must precede the choice of a donor. See Note [Buffer donation].
  Tensor* donor = find_donatable_input(planned, call.inputs);
  Tensor result = donor != nullptr ? reuse_buffer(*donor) : new_result(thread, planned.spec);
  const Output written(result, donor != nullptr ? WriteRequest::InPlace : WriteRequest::Write);
  run_kernel(plan, call.inputs, written, call.attrs);
  if (donor != nullptr) release_donor(*donor);
  after(written);
  target = std::move(result);
}

[[gnu::noinline]] void run_direct_recorded(ThreadState& thread, const Plan& plan,
                                           const OpCall& call) {
  const NoGradGuard no_grad;  // Ops that the kernel itself calls are not recorded.
  std::optional<Recorder> recorder;
  run_direct(
      thread, plan, call, [&] { recorder.emplace(plan.recording, call); },
      [&](const Output& written) { recorder->finish(written); });
}

[[gnu::cold, gnu::noinline]] void add_op_context(Error& error, const Op& op,
                                                 ArrayRef<Operand> inputs, AttrsRef attrs) {
  std::vector<std::string> texts;
  for (const Operand& input : inputs)
    texts.push_back(input->defined() ? to_string(input->spec()) : "");
  error.add_op_context(op.name(), describe_inputs(op, attrs, texts));
}

template <class Run>
[[gnu::always_inline]] inline void with_call(const Op& op, ArrayRef<Operand> inputs,
                                             ArrayRef<Output> outputs, AttrsRef attrs,
                                             const Run& run) {
  const InlineCallScope call_scope;
  try {
    run(call_scope, OpCall{op, inputs, outputs, op.schema().resolve(attrs)});
  } catch (Error& error) {
    add_op_context(error, op, inputs, attrs);
    throw;
  }
}

[[gnu::always_inline]] inline void run_plan(ThreadState& thread, const Plan& plan,
                                            const OpCall& call) {
  if (!plan.direct) run_staged(thread, plan, call);
  else if (plan.recording) run_direct_recorded(thread, plan, call);
  else run_direct(thread, plan, call, [] {}, [](const Output&) {});
}

[[gnu::noinline]] void call_slow_path(const Op& op, ArrayRef<Operand> inputs,
                                      ArrayRef<Output> outputs, AttrsRef attrs) {
  throw_if_interrupted();
  with_call(op, inputs, outputs, attrs, [](const InlineCallScope& call_scope, const OpCall& call) {
    const auto run = [&] {
      OpTimer timer(call.op);
      const Plan& plan = find_plan(call_scope, call);
      timer.record_plan(plan);
      run_plan(call_scope.thread(), plan, call);
    };
    if (top_mode == nullptr) run();
    else run_op_modes(call, std::cref(run));
  });
}

}  // namespace

const Plan& detail::get_plan(const InlineCallScope& call_scope, const OpCall& call) {
  return find_plan(call_scope, call);
}

Tensor detail::allocate_workspace(const Plan& plan) {
  if (plan.workspace_bytes == 0) return {};
  return new_allocated_tensor(
      this_thread(),
      TensorSpec(kUInt8, plan.device, static_cast<std::int64_t>(plan.workspace_bytes)));
}

void detail::launch_kernel(const Plan& plan, ArrayRef<Operand> inputs, ArrayRef<Output> outputs,
                           AttrsRef attrs) {
  const Tensor workspace = allocate_workspace(plan);
  const KernelArgs args(inputs, outputs, attrs,
                        workspace.defined() ? workspace.impl()->get_data() : nullptr);
  if (needs_slow_path()) run_kernel_modes(plan, args, attrs);
  else plan.launch(args);
}

void call_into(const Op& op, ArrayRef<Operand> inputs, ArrayRef<Output> outputs, AttrsRef attrs) {
  if (needs_slow_path()) [[unlikely]]
    return call_slow_path(op, inputs, outputs, attrs);
  with_call(op, inputs, outputs, attrs,
            [](const InlineCallScope& call_scope, const OpCall& call)
                __attribute__((always_inline)) {
                  run_plan(call_scope.thread(), find_plan(call_scope, call), call);
                });
}

std::vector<Tensor> call(std::string_view name, TensorList inputs,
                         const AttributeStrings& attributes) {
  const Op& op = find_op(name);
  if (op.is_composite()) return call_composite(op, inputs, attributes);
  const Attrs attrs = op.parse(attributes);
  std::vector<Tensor> results(op.outputs(attrs).size());
  call_into(op, std::vector<Operand>(inputs.begin(), inputs.end()),
            std::vector<Output>(results.begin(), results.end()), attrs);
  return results;
}

}  // namespace rote

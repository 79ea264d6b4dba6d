// Builds a plan on a cache miss. The method caches supply the shape-independent decisions, so only
// the shape-dependent work is recomputed.
#include "runtime/dispatch/plan.h"

#include <algorithm>
#include <bit>

#include "base/fail.h"
#include "base/log.h"
#include "rote/amp.h"
#include "runtime/device/device.h"
#include "runtime/dispatch/kernel_fallback.h"
#include "runtime/dispatch/modes.h"
#include "runtime/registry/infer_outputs.h"

namespace rote::detail {

/// Indexed by operand. An undefined spec means that the kernel made no request.
using RequestedSpecs = std::vector<TensorSpec>;

/// Collects the requests that one kernel makes through KernelSetup.
struct PlanBuilder {
  const OpCall& call;
  const Plan& plan;
  ArrayRef<const TensorSpec*> inputs;
  ArrayRef<PlannedOutput> outputs;
  AttrsRef attrs;
  const Kernel& kernel;
  bool accepts_any_layout = false;
  bool requires_alignment = false;
  RequestedSpecs requested_inputs = {};
  RequestedSpecs requested_outputs = {};
  std::size_t workspace_bytes = 0;
  std::size_t held_bytes = 0;

  /// The spec of the operand's staging copy, or nullopt if the kernel can use the operand directly.
  std::optional<TensorSpec> get_staging_spec(const RequestedSpecs& requested, std::size_t index,
                                             const TensorSpec& actual,
                                             const TensorImpl* memory) const {
    const bool is_misaligned =
        requires_alignment && memory != nullptr && keyed_address_bits(*memory) != 0;
    if (index < requested.size() && requested[index].defined()) {
      const TensorSpec& spec = requested[index];
      if (spec.dtype() == actual.dtype() && spec.device() == actual.device() &&
          spec.same_layout(actual) && !is_misaligned)
        return std::nullopt;
      return spec;
    }
    if (accepts_any_layout || actual.is_contiguous())
      return is_misaligned ? std::optional(actual) : std::nullopt;
    return TensorSpec(actual.dtype(), actual.device(), actual.sizes());
  }

  const TensorImpl* input_memory(std::size_t i) const { return call.inputs[i]->impl(); }
  /// Null for a new tensor.
  const TensorImpl* output_memory(std::size_t o) const {
    return outputs[o].provided ? call.outputs[o].tensor->impl() : nullptr;
  }
  std::optional<TensorSpec> get_input_staging_spec(std::size_t i) const {
    std::optional<TensorSpec> other =
        get_staging_spec(requested_inputs, i, *inputs[i], input_memory(i));
    const TensorSpec& staged_spec = other ? *other : *inputs[i];
    if (accepts_any_layout || staged_spec.device() == plan.device) return other;
    return staged_spec.densified(staged_spec.dtype(), plan.device);
  }

  /// The spec of the scratch buffer for output `o`, or nullopt if the kernel writes it directly.
  std::optional<TensorSpec> get_scratch_spec(std::size_t o) const {
    const PlannedOutput& output = outputs[o];
    if (output.request == WriteRequest::Skip && kernel.handles_skip) return std::nullopt;
    if (std::optional<TensorSpec> other =
            get_staging_spec(requested_outputs, o, output.spec, output_memory(o)))
      return other;
    const bool emulated = output.request == WriteRequest::Skip ||
                          (output.request == WriteRequest::Add && !kernel.handles_add);
    return emulated ? std::optional(output.spec) : std::nullopt;
  }
};

namespace {

const TensorSpec& absent_spec() {
  static const auto* const absent = new TensorSpec;
  return *absent;
}

bool is_provided(const OpCall& call, std::size_t o) {
  return o < call.outputs.size() && call.outputs[o].request != WriteRequest::Skip &&
         call.outputs[o].tensor->defined();
}

bool has_internal_overlap(const TensorSpec& spec) {
  return spec.span() < spec.numel() ||
         (spec.may_overlap_itself() && std::ranges::contains(spec.strides(), 0));
}

void require_writable(const TensorSpec& spec) {
  if (!spec.is_sparse() && has_internal_overlap(spec))
    fail(
        "cannot write to a tensor whose elements share memory, such as an expanded one; clone it "
        "first");
}

class Planner {
 public:
  Planner(const InlineCallScope& call_scope, const OpCall& call)
      : call_scope_(call_scope),
        call_(call),
        op_(call.op),
        signature_(op_, call.inputs, call.attrs),
        attrs_(op_.schema().visible(call.attrs, Affects::Plan, owned_attrs_)),
        types_(methods().type.get(call_scope, signature_)) {
    for (const Operand& input : call.inputs)
      inputs_.push_back(input->defined() ? &input->spec() : &absent_spec());
    if (call.outputs.size() > types_.outputs.size())
      fail("has {} outputs, not {}", types_.outputs.size(), call.outputs.size());
  }

  Plan plan(CacheDependencies& dependencies) {
    Plan plan;
    plan.op = &op_;
    plan.device = choose_device(dependencies.devices);
    plan.mutated_inputs = types_.mutated_inputs;
    for (const std::uint32_t i : plan.mutated_inputs) require_writable(*inputs_[i]);
    plan_outputs(plan);
    dependencies.subject = &op_;
    if (plan_sparse(plan)) return plan;
    if (grad_enabled) plan_recording(plan);
    dependencies.bytes = choose_kernel(plan) + (plan.recording ? sizeof(RecordingPlan) : 0);
    pair_in_place(plan);
    plan.direct = plan.has_work && plan.outputs.size() == 1 && call_.outputs.size() == 1 &&
                  call_.outputs[0].request != WriteRequest::Skip && plan.staged_inputs.empty() &&
                  plan.staged_outputs.empty() && plan.mutated_inputs.empty() &&
                  plan.workspace_bytes == 0;
    if (logging::enabled(logging::Level::Debug)) log(plan);
    return plan;
  }

 private:
  // As in LibTorch, a 0-dim CPU input can be combined with tensors on any device.
  Device choose_device(std::uint64_t& all_devices) const {
    std::optional<Device> selected;
    const auto consider = [&](Device device) {
      all_devices |= device.bit();
      if (selected && *selected != device && !op_.find_or(kCrossesDevices, false))
        fail("the operands are on different devices, {} and {}", *selected, device);
      if (!selected || !device.is_cpu()) selected = device;
    };
    for (const TensorSpec* input : inputs_) {
      if (input->rank() > 0 || !input->device().is_cpu()) consider(input->device());
    }
    for (std::size_t o = 0; o < call_.outputs.size(); ++o) {
      if (is_provided(call_, o)) consider(call_.outputs[o].tensor->device());
    }
    if (!selected) all_devices |= Device(kCPU).bit();
    return selected.value_or(kCPU);
  }

  InferenceState<PartialShape> infer_shapes() const {
    InferenceState<PartialShape> shapes;
    Kinds kinds;
    for (const TensorSpec* input : inputs_) {
      shapes.inputs.push_back(input->defined() ? PartialShape(input->sizes()) : PartialShape());
      kinds.push_back(input->type().kind);
    }
    for (std::size_t o = 0; o < types_.outputs.size(); ++o) {
      shapes.outputs.push_back(
          is_provided(call_, o) ? PartialShape(call_.outputs[o].tensor->sizes()) : PartialShape());
    }
    apply_rule(op_, shapes, kinds, attrs_);
    return shapes;
  }

  void plan_outputs(Plan& plan) const {
    const InferenceState<PartialShape> shapes = infer_shapes();
    const LayoutRule* layout = op_.find(kLayoutRule);
    for (std::size_t o = 0; o < types_.outputs.size(); ++o) {
      const Dtype dtype = types_.outputs[o].dtype;
      const WriteRequest caller_request =
          o < call_.outputs.size() ? call_.outputs[o].request : WriteRequest::Skip;
      const bool provided = is_provided(call_, o);
      const bool keeps_request =
          caller_request == WriteRequest::Skip || (caller_request == WriteRequest::Add && provided);
      const WriteRequest request = keeps_request ? caller_request : WriteRequest::Write;
      if (provided) {
        const TensorSpec& actual = call_.outputs[o].tensor->spec();
        if (!can_cast(dtype, actual.dtype()))
          fail("cannot write a {} result to a tensor of {}", dtype, actual.dtype());
        require_writable(actual);
        plan.outputs.push_back({actual, request, request, true, 0});
        continue;
      }
      if (!shapes.outputs[o].is_complete())
        fail("cannot infer the shape of output {} from the inputs", o);
      const IntArrayRef sizes = shapes.outputs[o].extents();
      const Dims strides =
          layout != nullptr ? (*layout)({inputs_, o, sizes, attrs_}) : dense_strides(sizes);
      plan.outputs.push_back(
          {TensorSpec(dtype, plan.device, sizes, strides), request, request, false, 0});
    }
  }

  bool plan_sparse(Plan& plan) const {
    StorageChoice choice = methods().storage.get(call_scope_, signature_);
    const auto is_sparse = [](const PlannedOutput& output) { return output.spec.is_sparse(); };
    if (choice.mode == StorageMode::DenseKernel && std::ranges::any_of(plan.outputs, is_sparse))
      choice.mode = StorageMode::Fallback;
    if (choice.mode != StorageMode::DenseKernel)
      plan.sparse = {std::move(choice),
                     types_.outputs.empty() ? kFloat32 : types_.outputs[0].dtype};
    return plan.sparse.has_value();
  }

  void plan_recording(Plan& plan) const {
    for (const std::uint32_t i : plan.mutated_inputs) {
      if (call_.inputs[i]->requires_grad())
        fail("would change input {}, which requires a gradient; use NoGradGuard", i);
    }
    const bool differentiable = std::ranges::any_of(types_.outputs, &OutputType::differentiable);
    Flags needs;
    for (const Operand& input : call_.inputs)
      needs.push_back(differentiable && input->requires_grad());
    bool recorded = std::ranges::contains(needs, true);
    for (std::size_t o = 0; o < call_.outputs.size(); ++o)
      recorded |= is_provided(call_, o) && call_.outputs[o].tensor->requires_grad();
    if (!recorded) return;

    RecordingPlan recording{
        &op_, plan.device, methods().gradient.get(call_scope_, signature_, needs), needs, {},
        {},   {}};
    for (const TensorSpec* input : inputs_) recording.inputs.push_back(*input);
    for (std::size_t o = 0; o < plan.outputs.size(); ++o) {
      PlannedOutput& output = plan.outputs[o];
      if (output.request == WriteRequest::Add)
        fail("cannot add to an output while gradients are recorded; use add_");
      if (recording.gradient.saved.has_output(o))
        output.request = output.kernel_request = WriteRequest::Write;
      // Overwriting a tensor replaces its grad_fn, even if the result is not differentiable.
      const bool overwrites_grad_fn = output.provided && call_.outputs[o].tensor->requires_grad();
      recording.differentiable.push_back(types_.outputs[o].differentiable || overwrites_grad_fn);
      recording.outputs.push_back(output.spec);
    }
    plan.recording = std::make_shared<const RecordingPlan>(std::move(recording));
  }

  // Returns the bytes that the launch holds.
  std::size_t choose_kernel(Plan& plan) const {
    const bool by_input = !inputs_.empty() && inputs_[0]->defined();
    const Dtype dtype = by_input || types_.outputs.empty()
                            ? (by_input ? inputs_[0]->dtype() : kFloat32)
                            : types_.outputs[0].dtype;
    const Candidates& candidates =
        methods().kernel.get(call_scope_, signature_, plan.device, dtype,
                             modes.load(std::memory_order_relaxed).deterministic);
    const auto is_written = [](const PlannedOutput& output) {
      return output.request != WriteRequest::Skip && output.spec.numel() > 0;
    };
    plan.has_work = !plan.mutated_inputs.empty() || plan.outputs.empty() ||
                    std::ranges::any_of(plan.outputs, is_written);
    if (!plan.has_work) return 0;

    // A kernel sees the dtype that the op computes, even if the caller's output has another.
    SmallVector<PlannedOutput, 1> retyped;
    for (std::size_t o = 0; o < plan.outputs.size(); ++o) {
      if (plan.outputs[o].spec.dtype() == types_.outputs[o].dtype) continue;
      if (retyped.empty()) retyped = plan.outputs;
      retyped[o].spec =
          plan.outputs[o].spec.densified(types_.outputs[o].dtype, plan.outputs[o].spec.device());
      retyped[o].request = WriteRequest::Write;
      retyped[o].provided = false;
    }
    FallbackCollector fallbacks(op_);
    for (const Kernel* kernel : candidates) {
      if (fallbacks.report_earlier_failure(*kernel, plan.device, inputs_)) continue;
      PlanBuilder builder{call_,  plan,   inputs_, retyped.empty() ? plan.outputs : retyped,
                          attrs_, *kernel};
      KernelSetup setup(builder);
      plan.launch = get_backend(plan.device).prepare(*kernel, setup);
      if (!plan.launch) continue;
      plan.launch = fallbacks.wrap_launch(std::move(plan.launch), *kernel, plan.device);
      if (modes.load(std::memory_order_relaxed).detects_nan)
        plan.launch = wrap_with_nan_check(std::move(plan.launch));
      plan.kernel = kernel;
      plan.workspace_bytes = builder.workspace_bytes;
      stage_operands(builder, plan);
      return builder.held_bytes +
             (plan.staged_inputs.size() + plan.staged_outputs.size()) * sizeof(Staged);
    }
    const std::string causes = joined(fallbacks.get_causes(), std::identity());
    fail("no kernel on {} supports these operands{}", plan.device,
         causes.empty() ? "" : formatted(" ({})", causes));
  }

  void stage_operands(const PlanBuilder& builder, Plan& plan) const {
    for (std::uint32_t i = 0; i < inputs_.size(); ++i) {
      if (!inputs_[i]->defined()) continue;
      if (auto other = builder.get_input_staging_spec(i))
        plan.staged_inputs.push_back({i, std::move(*other)});
    }
    for (std::uint32_t o = 0; o < plan.outputs.size(); ++o) {
      std::optional<TensorSpec> scratch = builder.get_scratch_spec(o);
      if (!scratch && builder.outputs[o].spec.dtype() != plan.outputs[o].spec.dtype())
        scratch = builder.outputs[o].spec;
      if (!scratch) continue;
      plan.outputs[o].kernel_request = WriteRequest::Write;
      plan.staged_outputs.push_back({o, std::move(*scratch)});
    }
  }

  void pair_in_place(Plan& plan) const {
    const std::vector<InPlacePair>* pairs = op_.find(kInPlace);
    if (pairs == nullptr || (plan.has_work && !plan.kernel->handles_in_place)) return;
    for (const auto [i, o] : *pairs) {
      if (i >= std::min<std::size_t>(inputs_.size(), 32) || o >= plan.outputs.size()) continue;
      const TensorSpec& input = *inputs_[i];
      PlannedOutput& output = plan.outputs[o];
      // A donor keeps its strides, so even those of size-1 axes must equal the planned ones.
      // See Note [Buffer donation].
      const bool fits = output.provided
                            ? input.type() == output.spec.type() && input.same_layout(output.spec)
                            : input == output.spec;
      if (fits && output.request == WriteRequest::Write) output.in_place_with |= 1U << i;
    }
  }

  void log(const Plan& plan) const {
    const std::string inputs =
        joined(inputs_, [](const TensorSpec* input) { return to_string(*input); });
    logging::write(logging::Level::Debug,
                   formatted("plan miss: {}({}) uses kernel '{}' with {} layout copies", op_.name(),
                             inputs, plan.has_work ? plan.kernel->name : "none",
                             plan.staged_inputs.size() + plan.staged_outputs.size()));
  }

  const InlineCallScope& call_scope_;
  const OpCall& call_;
  const Op& op_;
  Signature signature_;
  Attrs owned_attrs_;
  AttrsRef attrs_;
  const Types& types_;
  SmallVector<const TensorSpec*, 8> inputs_;
};

void set_requested_spec(RequestedSpecs& requested, std::size_t index, const TensorSpec& spec) {
  if (index >= requested.size()) requested.resize(std::max<std::size_t>(2 * index, 4));
  requested[index] = spec;
}

// Returns false if a mutated input would be converted, because the write to its copy would be lost.
bool converts_any_input(const OpCall& call, Dtype dtype) {
  const Arguments declared = call.op.inputs(call.attrs);
  bool converts = false;
  for (std::size_t i = 0; i < std::min(call.inputs.size(), declared.size()); ++i) {
    if (!autocast_changes(*call.inputs[i], dtype)) continue;
    if (declared[i].flags.mutated) return false;
    converts = true;
  }
  return converts;
}

std::size_t get_alignment(const TensorImpl* memory) {
  if (memory == nullptr) return KernelSetup::kFullAlignment;
  if (!memory->spec.device().is_cuda()) return element_size(memory->spec.dtype());
  return std::size_t{1} << std::countr_zero(keyed_address_bits(*memory) |
                                            KernelSetup::kFullAlignment);
}

}  // namespace

Plan make_plan(const InlineCallScope& call_scope, const OpCall& call,
               CacheDependencies& dependencies) {
  if (const Autocast* rule = autocast != 0 ? call.op.find(kAutocast) : nullptr) {
    Plan plan;
    plan.converts_to = *rule == Autocast::Narrow ? autocast_dtype() : kFloat32;
    dependencies.subject = &call.op;
    if (converts_any_input(call, *plan.converts_to)) return plan;
  }
  return Planner(call_scope, call).plan(dependencies);
}

bool operator==(const Plan& a, const Plan& b) {
  const bool same_recording =
      a.recording && b.recording ? *a.recording == *b.recording : a.recording == b.recording;
  return same_recording && a.direct == b.direct && a.has_work == b.has_work &&
         a.device == b.device && a.outputs == b.outputs && a.staged_inputs == b.staged_inputs &&
         a.staged_outputs == b.staged_outputs && a.mutated_inputs == b.mutated_inputs &&
         a.workspace_bytes == b.workspace_bytes && a.kernel == b.kernel && a.sparse == b.sparse &&
         a.converts_to == b.converts_to;
}

}  // namespace rote::detail

namespace rote {

std::size_t KernelSetup::input_count() const { return builder_.inputs.size(); }

std::size_t KernelSetup::output_count() const { return builder_.outputs.size(); }

const TensorSpec& KernelSetup::input(std::size_t i) const {
  return i < input_count() ? *builder_.inputs[i] : detail::absent_spec();
}

const TensorSpec& KernelSetup::output(std::size_t o) const { return builder_.outputs[o].spec; }

WriteRequest KernelSetup::request(std::size_t o) const {
  return builder_.get_scratch_spec(o) ? WriteRequest::Write : builder_.outputs[o].request;
}

TensorSpec KernelSetup::input_as_read(std::size_t i) const {
  return has_input(i) ? builder_.get_input_staging_spec(i).value_or(input(i)) : TensorSpec();
}

TensorSpec KernelSetup::output_as_written(std::size_t o) const {
  return builder_.get_scratch_spec(o).value_or(output(o));
}

std::size_t KernelSetup::input_alignment(std::size_t i) const {
  return detail::get_alignment(
      has_input(i) && !builder_.get_input_staging_spec(i) ? builder_.input_memory(i) : nullptr);
}

std::size_t KernelSetup::output_alignment(std::size_t o) const {
  return detail::get_alignment(builder_.get_scratch_spec(o) ? nullptr : builder_.output_memory(o));
}

Device KernelSetup::device() const { return builder_.plan.device; }

ArrayRef<std::uint32_t> KernelSetup::mutated_inputs() const { return builder_.plan.mutated_inputs; }

AttrsRef KernelSetup::erased_attrs() const { return builder_.attrs; }

void KernelSetup::read_as(std::size_t i, const TensorSpec& spec) {
  detail::set_requested_spec(builder_.requested_inputs, i, spec);
}

void KernelSetup::write_as(std::size_t o, const TensorSpec& spec) {
  detail::set_requested_spec(builder_.requested_outputs, o, spec);
}

void KernelSetup::take_as_given() { builder_.accepts_any_layout = true; }

void KernelSetup::require_alignment() { builder_.requires_alignment = true; }

void KernelSetup::reserve_workspace(std::size_t bytes) { builder_.workspace_bytes = bytes; }

void KernelSetup::count_held_bytes(std::size_t bytes) { builder_.held_bytes += bytes; }

}  // namespace rote

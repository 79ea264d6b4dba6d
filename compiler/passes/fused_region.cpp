#include "compiler/passes/fused_region.h"

#include <algorithm>

#include "ops/helpers.h"
#include "rote/amp.h"
#include "rote/grad_mode.h"

namespace rote::detail {
namespace {

using Kind = BoundKernel::Kind;

// The shape that the kernel iterates over.
const TensorSpec& get_loop_spec(const BoundKernel& kernel) {
  return kernel.get_spec(kernel.kind == Kind::Reduction ? 0 : kernel.get_input_count());
}

// Whether the kernel computes the same in any shape with its number of elements.
bool is_shape_independent(const BoundKernel& kernel) {
  return kernel.kind == Kind::Elementwise &&
         std::ranges::all_of(kernel.placeholders, [&](const Tensor& operand) {
           return operand.numel() == 1 ||
                  (operand.is_contiguous() && operand.numel() == get_loop_spec(kernel).numel());
         });
}

// A program holds bools as floats, which have no bitwise formulas.
const Op* replace_bitwise_op(const Op* op) {
  if (op == &ROTE_OP(bitwise_and)) return &ROTE_OP(logical_and);
  if (op == &ROTE_OP(bitwise_or)) return &ROTE_OP(logical_or);
  return op == &ROTE_OP(bitwise_xor) ? &ROTE_OP(logical_xor) : op;
}

}  // namespace

std::optional<FusedRegion> FusedRegion::try_build(const Graph& graph, ArrayRef<Attrs> attrs,
                                                  ArrayRef<std::uint32_t> members) {
  const auto get_kernel = [&](std::uint32_t n) -> const BoundKernel& {
    return *graph.nodes[n].kernel;
  };
  const auto* shaped = std::ranges::find_if_not(members, is_shape_independent, get_kernel);
  const TensorSpec& loop_spec =
      get_loop_spec(get_kernel(shaped != members.end() ? *shaped : members[0]));
  FusedRegion region(graph);
  region.sizes_ = Dims(loop_spec.sizes());
  for (const std::uint32_t n : members) {
    const Graph::Node& node = graph.nodes[n];
    const TensorSpec& spec = get_loop_spec(*node.kernel);
    const bool has_same_loop = is_shape_independent(*node.kernel)
                                   ? spec.numel() == loop_spec.numel()
                                   : spec.sizes() == loop_spec.sizes();
    if (!has_same_loop || region.program_.reduction != nullptr ||
        graph.get_uses(node).back().request == WriteRequest::Add)
      return std::nullopt;
    const bool is_added =
        node.kernel->kind == Kind::Reduction
            ? region.add_reduction(node, AttrsRef(attrs[node.source]).as<ReduceAttrs>())
            : region.add_elementwise(node);
    if (!is_added) return std::nullopt;
    region.sources_.push_back(node.source);
  }
  if (!region.finish(members.back())) return std::nullopt;
  return region;
}

bool FusedRegion::select_compute_dtype(Dtype dtype) {
  if (!compute_dtype_) compute_dtype_ = get_opmath_dtype(dtype);
  return is_floating_point(dtype) && compute_dtype_ == get_opmath_dtype(dtype);
}

// Returns null if the kernel has no equivalent instruction.
const Op* FusedRegion::select_formula(const BoundKernel& kernel) {
  const Dtype dtype = get_loop_spec(kernel).dtype();
  if (kernel.plan.op == &ROTE_OP(copy)) {
    // A conversion through the compute dtype must round only once.
    const Dtype source = kernel.get_spec(0).dtype();
    const bool rounds_once = dtype == get_opmath_dtype(dtype) || source == kBool ||
                             get_opmath_dtype(source) == get_opmath_dtype(dtype);
    return rounds_once && select_compute_dtype(dtype) ? &ROTE_OP(positive) : nullptr;
  }
  SmallVector<OperandType, 5> types;
  for (const Operand& input : kernel.launch_inputs) types.push_back(input->spec().type());
  const Dtype promoted = promoted_dtype(types);
  const Op* op = promoted == kBool ? replace_bitwise_op(kernel.plan.op) : kernel.plan.op;
  const FormulaTraits& traits = *op->find(formula_table());
  const bool is_supported =
      !traits.is_integral && (traits.compares ? promoted == kBool || select_compute_dtype(promoted)
                                              : select_compute_dtype(dtype));
  return is_supported ? op : nullptr;
}

bool FusedRegion::add_elementwise(const Graph::Node& node) {
  const BoundKernel& kernel = *node.kernel;
  const std::span uses = graph_->get_uses(node);
  const bool is_reshaped = is_shape_independent(kernel);
  const auto get_spec = [&](std::size_t k) {
    return is_reshaped ? reshape_to_region(kernel.get_spec(k)) : kernel.get_spec(k);
  };
  Program::Instruction instruction = {select_formula(kernel), get_loop_spec(kernel).dtype(), {}};
  if (instruction.op == nullptr) return false;
  for (std::size_t i = 0; i < kernel.get_input_count(); ++i) {
    const std::optional<std::size_t> value = read(uses[i], get_spec(i));
    if (!value) return false;
    instruction.operands.push_back(*value);
  }
  program_.instructions.push_back(std::move(instruction));
  return write(uses.back(), get_spec(uses.size() - 1), program_.instructions.size() - 1);
}

bool FusedRegion::add_reduction(const Graph::Node& node, const ReduceAttrs& attrs) {
  const std::span uses = graph_->get_uses(node);
  const TensorSpec& input = node.kernel->get_spec(0);
  const TensorSpec& output = node.kernel->get_spec(1);
  const std::optional<std::size_t> value = read(uses[0], input);
  const auto is_in_output_buffer = [&](const View& view) {
    return view.use.buffer == uses[1].buffer;
  };
  if (!value || *value >= kFirstInput || !is_floating_point(input.dtype()) ||
      input.dtype() != output.dtype() || !output.is_contiguous() ||
      std::ranges::any_of(views_, is_in_output_buffer))
    return false;
  program_.reduction = node.kernel->plan.op;
  reduce_attrs_ = attrs;
  outputs_.push_back({uses[1], output, *value});
  return true;
}

TensorSpec FusedRegion::reshape_to_region(const TensorSpec& spec) const {
  if (spec.is_wrapped_scalar()) return spec;
  const TensorSpec whole(spec.dtype(), spec.device(), sizes_);
  const bool is_host_scalar = spec.device() != graph_->nodes[0].kernel->plan.device;
  return spec.numel() == whole.numel() && !is_host_scalar
             ? whole
             : TensorSpec(spec.dtype(), spec.device(), IntArrayRef());
}

bool FusedRegion::is_same_view(const View& view, const Graph::Use& use,
                               const TensorSpec& spec) const {
  if (view.use.buffer != use.buffer || view.use.offset != use.offset ||
      view.spec.dtype() != spec.dtype())
    return false;
  const auto rank = std::ssize(sizes_);
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    if (broadcast_stride(view.spec, rank, axis) != broadcast_stride(spec, rank, axis)) return false;
  }
  return true;
}

bool FusedRegion::overlaps(const View& view, const Graph::Use& use, const TensorSpec& spec) {
  return view.use.buffer == use.buffer &&
         do_ranges_overlap(use.offset - view.use.offset, view.spec.span_bytes(), spec.span_bytes());
}

// The program runs one element at a time, so a view that is written may overlap no other view.
std::optional<std::size_t> FusedRegion::read(const Graph::Use& use, const TensorSpec& spec) {
  if (spec.rank() > std::ssize(sizes_)) return std::nullopt;
  for (const View& view : views_) {
    if (is_same_view(view, use, spec)) return view.value;
    if (view.is_written && overlaps(view, use, spec)) return std::nullopt;
  }
  views_.push_back({use, spec, kFirstInput + inputs_.size()});
  return inputs_.emplace_back(views_.back()).value;
}

bool FusedRegion::write(const Graph::Use& use, const TensorSpec& spec, std::size_t value) {
  std::erase_if(views_, [&](const View& view) { return is_same_view(view, use, spec); });
  if (std::ranges::any_of(views_, [&](const View& view) { return overlaps(view, use, spec); }))
    return false;
  views_.push_back({use, spec, value, true});
  return true;
}

bool FusedRegion::finish(std::uint32_t last_member) {
  for (const View& view : views_) {
    const Graph::Buffer& buffer = graph_->buffers[view.use.buffer];
    if (view.is_written && (buffer.is_live || buffer.last_use > last_member))
      outputs_.push_back(view);
  }
  Dims input_sizes;
  std::size_t tensor_count = outputs_.size();
  for (const View& input : inputs_) {
    broadcast_with(input_sizes, input.spec.sizes());
    tensor_count += input.spec.is_wrapped_scalar() ? 0 : 1;
  }
  if (outputs_.empty() || (program_.reduction != nullptr && outputs_.size() > 1) ||
      input_sizes != sizes_ || tensor_count > Program::kMaxTensors ||
      inputs_.size() + outputs_.size() > Program::kMaxOperands ||
      program_.instructions.size() > Program::kMaxInstructions)
    return false;

  const auto renumber = [&](std::size_t value) {
    return value >= kFirstInput ? value - kFirstInput : inputs_.size() + value;
  };
  program_.compute = compute_dtype_.value_or(kFloat32);
  program_.inputs = inputs_.size();
  for (Program::Instruction& instruction : program_.instructions)
    std::ranges::transform(instruction.operands, instruction.operands.begin(), renumber);
  for (const View& output : outputs_) program_.outputs.push_back(renumber(output.value));
  return true;
}

bool FusedRegion::try_append_to(Graph& result) const {
  std::vector<Graph::Use> uses;
  std::vector<Tensor> tensors;
  tensors.reserve(inputs_.size() + outputs_.size());
  // A plan depends only on the low bits of an address.
  const auto add_operand = [&](const View& view) -> Tensor& {
    uses.push_back({view.use.buffer, WriteRequest::Write, view.use.offset});
    const std::int64_t address = graph_->buffers[view.use.buffer].address_bits + view.use.offset;
    return tensors.emplace_back(wrap_memory(std::bit_cast<void*>(address), view.spec, {}));
  };
  SmallVector<Operand, Program::kMaxOperands> inputs;
  SmallVector<Output, Program::kMaxTensors> outputs;
  for (const View& input : inputs_) inputs.push_back(add_operand(input));
  for (const View& output : outputs_) outputs.push_back(add_operand(output));

  const InlineCallScope call_scope;
  const NoGradGuard no_grad;
  const AutocastGuard no_autocast(std::nullopt);
  const FusedAttrs attrs = {program_.text(), reduce_attrs_.dim, reduce_attrs_.keepdim};
  const Plan& plan = get_plan(call_scope, {ROTE_OP(fused), inputs, outputs, attrs});
  if (!plan.kernel->is_builtin || !plan.staged_inputs.empty() || !plan.staged_outputs.empty())
    return false;
  result.append({BoundKernel::get_or_create(plan, inputs, outputs), 0, Graph::kNone, sources_},
                uses);
  return true;
}

}  // namespace rote::detail

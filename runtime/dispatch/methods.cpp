#include "runtime/dispatch/methods.h"

#include <algorithm>
#include <cstring>

#include "base/fail.h"
#include "base/threads.h"
#include "runtime/registry/infer_outputs.h"

namespace rote {

Signature::Signature(const Op& op, ArrayRef<Operand> inputs, AttrsRef attrs)
    : op_(&op), attrs_(op.schema().resolve(attrs)) {
  for (const Operand& input : inputs)
    inputs_.push_back(input->defined() ? input->spec().type() : OperandType());
}

void Signature::add_to(Key& key) const {
  std::uint64_t* word = key.extend(2 + inputs_.size());
  *word++ = reinterpret_cast<std::uintptr_t>(op_);
  *word++ = inputs_.size();
  for (const OperandType& input : inputs_) {
    *word = 0;
    std::memcpy(word++, &input, sizeof input);
  }
  op_->schema().add_to(key, attrs_, Affects::Everything);
}

// Wrapped scalars and absent inputs have no device. A call with no other input runs on the CPU.
std::uint64_t Signature::devices() const {
  std::uint64_t bits = 0;
  for (const OperandType& input : inputs_) {
    if (input.kind > OperandKind::Number) bits |= input.device.bit();
  }
  return bits != 0 ? bits : Device(kCPU).bit();
}

Signature Signature::as_keyed(Attrs& copy) const {
  Signature keyed = *this;
  keyed.attrs_ = op_->schema().visible(attrs_, Affects::Everything, copy);
  return keyed;
}

namespace detail {
namespace {

Kinds get_input_kinds(const Signature& signature) {
  Kinds kinds;
  for (const OperandType& input : signature.inputs()) kinds.push_back(input.kind);
  return kinds;
}

template <class T, class... Extra>
SmallVector<T, 4> infer_outputs(const Signature& signature, T OperandType::* member,
                                std::string_view property_name, Extra... extra) {
  InferenceState<std::optional<T>> state;
  for (const OperandType& input : signature.inputs()) {
    state.inputs.push_back(input.kind == OperandKind::Absent ? std::nullopt
                                                             : std::optional(input.*member));
  }
  state.outputs.resize(signature.op().outputs(signature.attrs()).size());
  apply_rule(signature.op(), state, get_input_kinds(signature), signature.attrs(), extra...);
  SmallVector<T, 4> outputs;
  for (const std::optional<T>& inferred : state.outputs) {
    if (!inferred)
      fail("cannot infer the {} of output {} from the inputs", property_name, outputs.size());
    outputs.push_back(*inferred);
  }
  return outputs;
}

Types infer_types(const Signature& signature) {
  const Op& op = signature.op();
  op.schema().require_complete();
  const Arguments inputs = op.inputs(signature.attrs());
  const Kinds kinds = get_input_kinds(signature);
  check_presence(inputs, kinds);

  Types types;
  for (std::uint32_t i = 0; i < kinds.size(); ++i) {
    if (inputs[i].flags.mutated && kinds[i] != OperandKind::Absent)
      types.mutated_inputs.push_back(i);
  }
  const Arguments outputs = op.outputs(signature.attrs());
  for (const Dtype dtype : infer_outputs(signature, &OperandType::dtype, "dtype")) {
    types.outputs.push_back(
        {dtype, is_floating_point(dtype) && !outputs[types.outputs.size()].flags.auxiliary});
  }
  return types;
}

StorageChoice infer_storage_types(const Signature& signature) {
  bool chooses_sparse = false;
  StorageChoice choice = {
      infer_outputs(signature, &OperandType::storage, "storage type", &chooses_sparse),
      StorageMode::DenseKernel, signature.op().find(kSparseKernel)};
  const auto is_sparse = [](StorageType storage) { return storage != StorageType::Dense; };
  if (chooses_sparse && choice.kernel != nullptr) choice.mode = StorageMode::SparseKernel;
  else if (std::ranges::any_of(signature.inputs(), is_sparse, &OperandType::storage))
    choice.mode = StorageMode::Fallback;
  else if (std::ranges::any_of(choice.outputs, is_sparse))
    fail("has no sparse kernel to produce a sparse output from dense inputs");
  return choice;
}

Candidates select_kernels(const Signature& signature, Device device, Dtype dtype,
                          bool deterministic) {
  const Op& op = signature.op();
  if (deterministic && !op.find_or(kDeterministic, true))
    fail("is not deterministic, and use_deterministic_algorithms is on");
  Candidates candidates;
  for (const Kernel& kernel : op.kernels()) {
    if (kernel.device == device.type() && kernel.dtypes.contains(dtype))
      candidates.push_back(&kernel);
  }
  if (candidates.empty()) fail("has no kernel for {} on {}", dtype, device);
  std::ranges::sort(candidates, std::greater(), &Kernel::priority);
  return candidates;
}

GradientChoice choose_gradient(const Signature& signature, const Flags& needs) {
  GradientChoice choice{signature.op().find(kGradient), {}};
  if (choice.rule == nullptr || choice.rule->reads.empty()) return choice;
  const std::vector<Saved>& reads = choice.rule->reads;
  for (std::size_t i = 0; i < needs.size(); ++i) {
    if (needs[i]) choice.saved = choice.saved | reads[std::min(i, reads.size() - 1)];
  }
  return choice;
}

}  // namespace

const Methods& methods() {
  static const auto* const instance = new Methods{{"type", infer_types},
                                                  {"storage", infer_storage_types},
                                                  {"kernel", select_kernels},
                                                  {"gradient", choose_gradient}};
  return *instance;
}

}  // namespace detail
}  // namespace rote

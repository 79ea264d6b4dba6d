#include <algorithm>

#include "base/fail.h"
#include "base/threads.h"
#include "rote/extend/call.h"
#include "runtime/registry/infer_outputs.h"
#include "runtime/registry/registry.h"

namespace rote {
namespace {

template <class Context, class Fact, class... Extra>
void apply(const std::function<void(const Context&)>* rule, void (*fallback)(const Context&),
           InferenceState<Fact>& state, ArrayRef<OperandKind> kinds, AttrsRef attrs,
           Extra... extra) {
  const Context context(state, kinds, attrs, extra...);
  if (rule != nullptr) (*rule)(context);
  else if (context.has_input(0) || std::same_as<Fact, PartialStorage>) fallback(context);
}

// Throws if `fact` is a shape that no tensor can have.
template <class Fact>
void require_valid(const Fact& fact) {
  if constexpr (std::same_as<Fact, PartialShape>) {
    Dims sizes = fact.extents();
    std::ranges::replace(sizes, kUnknown, 1);
    (void)TensorSpec(kFloat32, kCPU, sizes);
  }
}

template <class Fact>
InferenceState<Fact> infer(const Op& op, const InferenceState<Fact>& known, AttrsRef attrs) {
  const detail::InlineCallScope call_scope;
  try {
    attrs = op.schema().resolve(attrs);
    Key bounds_check;
    op.schema().add_to(bounds_check, attrs, Affects::Plan);
    const detail::Kinds kinds(known.inputs.size(), OperandKind::Dimensioned);
    detail::check_presence(op.inputs(attrs), kinds);
    const std::size_t output_count = op.outputs(attrs).size();
    if (known.outputs.size() > output_count)
      fail("has {} outputs, not {}", output_count, known.outputs.size());

    for (const Fact& fact : known.inputs) require_valid(fact);
    for (const Fact& fact : known.outputs) require_valid(fact);
    InferenceState<Fact> state = known;
    state.outputs.resize(output_count);
    // Iterate to a fixed point. A pass can only resolve unknowns, so the loop terminates.
    for (;;) {
      const InferenceState<Fact> before = state;
      detail::apply_rule(op, state, kinds, attrs);
      if (state == before) return state;
    }
  } catch (Error& error) {
    std::vector<std::string> texts;
    for (const Fact& fact : known.inputs) texts.push_back(detail::format_partial(fact));
    error.add_op_context(op.name(), detail::describe_inputs(op, attrs, texts));
    throw;
  }
}

}  // namespace

namespace detail {

void check_presence(const Arguments& declared, ArrayRef<OperandKind> kinds) {
  if (kinds.size() > declared.size())
    fail("takes at most {} inputs, not {}", declared.size(), kinds.size());
  for (std::size_t i = 0; i < declared.size(); ++i) {
    const bool absent = i >= kinds.size() || kinds[i] == OperandKind::Absent;
    if (absent && !declared[i].flags.optional)
      fail("input '{}' is missing or undefined", declared[i].name);
  }
}

void apply_rule(const Op& op, InferenceState<PartialShape>& state, ArrayRef<OperandKind> kinds,
                AttrsRef attrs) {
  apply(op.find(kShapeRule), same_shape, state, kinds, attrs);
}

void apply_rule(const Op& op, InferenceState<PartialDtype>& state, ArrayRef<OperandKind> kinds,
                AttrsRef attrs) {
  apply(op.find(kTypeRule), same_dtype, state, kinds, attrs);
}

void apply_rule(const Op& op, InferenceState<PartialStorage>& state, ArrayRef<OperandKind> kinds,
                AttrsRef attrs, bool* chooses_sparse) {
  apply(op.find(kStorageRule), dense_outputs, state, kinds, attrs, chooses_sparse);
}

}  // namespace detail

InferenceState<PartialShape> infer_shapes(const Op& op, const InferenceState<PartialShape>& known,
                                          AttrsRef attrs) {
  return infer(op, known, attrs);
}

InferenceState<PartialDtype> infer_dtypes(const Op& op, const InferenceState<PartialDtype>& known,
                                          AttrsRef attrs) {
  return infer(op, known, attrs);
}

InferenceState<PartialStorage> infer_storage(const Op& op,
                                             const InferenceState<PartialStorage>& known,
                                             AttrsRef attrs) {
  return infer(op, known, attrs);
}

}  // namespace rote

// Runs an op's inference rules, either for a call or for a query without data.
#pragma once

#include "rote/extend/op.h"

namespace rote::detail {

inline std::string format_partial(const PartialShape& shape) { return to_string(shape); }

template <class T>
std::string format_partial(const std::optional<T>& fact) {
  return fact ? to_string(*fact) : "?";
}

using Kinds = SmallVector<OperandKind, 8>;

/// Throws if there are more inputs than `declared`, or if a required input is absent.
void check_presence(const Arguments& declared, ArrayRef<OperandKind> kinds);

// Runs one pass of the op's inference rule, or of the default rule if it has none.
void apply_rule(const Op& op, InferenceState<PartialShape>& state, ArrayRef<OperandKind> kinds,
                AttrsRef attrs);
void apply_rule(const Op& op, InferenceState<PartialDtype>& state, ArrayRef<OperandKind> kinds,
                AttrsRef attrs);
void apply_rule(const Op& op, InferenceState<PartialStorage>& state, ArrayRef<OperandKind> kinds,
                AttrsRef attrs, bool* chooses_sparse = nullptr);

}  // namespace rote::detail

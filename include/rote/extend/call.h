#pragma once

#include <string_view>
#include <vector>

#include "rote/extend/op.h"

#pragma GCC visibility push(default)
namespace rote {

/// Calls an op. Outputs past the end of `outputs` are skipped.
void call_into(const Op& op, ArrayRef<Operand> inputs, ArrayRef<Output> outputs,
               AttrsRef attrs = {});

/// Calls an op and returns its first output.
inline Tensor call(const Op& op, ArrayRef<Operand> inputs, AttrsRef attrs = {}) {
  Tensor result;
  call_into(op, inputs, Output(result), attrs);
  return result;
}

/// Calls an op and writes its first output to `target`.
inline const Tensor& call_in_place(const Tensor& target, const Op& op, ArrayRef<Operand> inputs,
                                   AttrsRef attrs = {}) {
  if (!target.defined()) detail::fail_undefined();
  // A defined output's handle is never assigned to.
  call_into(op, inputs, Output(const_cast<Tensor&>(target)), attrs);
  return target;  // NOLINT(bugprone-return-const-ref-from-parameter): as in-place methods do.
}

/// Calls an op by name and returns all outputs. Attributes are strings: `{{"dim", "(0, 1)"}}`.
std::vector<Tensor> call(std::string_view name, TensorList inputs,
                         const AttributeStrings& attributes = {});

/// Throws "op: message" unless every element of `condition` is true. On a GPU it does not wait, and
/// the next synchronization throws.
void require_all(const Tensor& condition, std::string op, std::string message);

// Inference without data: returns `known` with everything that can be deduced from it filled in.
// Trailing optional inputs and trailing outputs may be omitted.
InferenceState<PartialShape> infer_shapes(const Op& op, const InferenceState<PartialShape>& known,
                                          AttrsRef attrs = {});
InferenceState<PartialDtype> infer_dtypes(const Op& op, const InferenceState<PartialDtype>& known,
                                          AttrsRef attrs = {});
InferenceState<PartialStorage> infer_storage(const Op& op,
                                             const InferenceState<PartialStorage>& known,
                                             AttrsRef attrs = {});

}  // namespace rote
#pragma GCC visibility pop

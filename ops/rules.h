// Shape, dtype and layout rules that several op families share.
#pragma once

#include "ops/attrs.h"
#include "rote/extend/call.h"

namespace rote {

inline constexpr const char* kGradDoc = "The gradient of the output.";

/// Channels-last if any input is channels-last, as in LibTorch's image ops.
inline MemoryFormat image_format(ArrayRef<const TensorSpec*> inputs) {
  for (const TensorSpec* input : inputs) {
    if (input->suggest_memory_format() != MemoryFormat::Contiguous)
      return input->suggest_memory_format();
  }
  return MemoryFormat::Contiguous;
}

/// Constrains an optional input to be a vector of size `length`.
inline void unify_vector(const ShapeInference& shapes, std::size_t input, const Extent& length,
                         std::string_view rule) {
  if (!shapes.has_input(input)) return;
  shapes.input(input).set_rank(1, rule);
  unify(length, shapes.input(input)[0], rule);
}

/// Unifies the dtypes of all present `inputs` and all `outputs`.
inline void unify_dtypes(const TypeInference& types, ArrayRef<std::size_t> inputs,
                         ArrayRef<std::size_t> outputs) {
  for (const std::size_t i : inputs) {
    if (types.has_input(i)) unify(types.input(inputs[0]), types.input(i), "the dtypes differ");
  }
  for (const std::size_t o : outputs) unify(types.input(inputs[0]), types.output(o));
}

/// Statistics that a forward op saves for backward have the input's opmath dtype.
inline void set_statistics_dtype(const Slot<PartialDtype>& input,
                                 ArrayRef<Slot<PartialDtype>> statistics) {
  for (const Slot<PartialDtype>& statistic : statistics) {
    if (const PartialDtype dtype = *input) statistic.set(get_opmath_dtype(*dtype));
  }
}

}  // namespace rote

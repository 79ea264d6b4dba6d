// Ops on lists of tensors, for clipping and unscaling gradients.
#include "ops/optim/multi_tensor.h"
#include "base/fail.h"
#include "ops/rules.h"

namespace rote {
namespace {

template <class Inference>
std::size_t get_tensor_count(const Inference& inference) {
  return inference.template attrs<MultiTensorAttrs>().count;
}

// The inputs are `count` tensors of one dtype and any shapes, followed by `scalar` if there is one.
Op& define_list_op(std::string_view name, std::string description, bool is_in_place,
                   const std::optional<Argument>& scalar = {}) {
  Op& op = define_op(name, std::move(description));
  if (is_in_place) op.outputs_from([](AttrsRef) { return Arguments(); });
  return op
      .inputs_from([=](AttrsRef attrs) {
        Arguments inputs(attrs.as<MultiTensorAttrs>().count);
        for (std::size_t i = 0; i < inputs.size(); ++i)
          inputs[i] = {formatted("x{}", i), "A floating-point tensor.", {.mutated = is_in_place}};
        if (scalar) inputs.push_back(*scalar);
        return inputs;
      })
      .attribute(&MultiTensorAttrs::count, "count", "The number of tensors.",
                 {.min = 1, .max = 1 << 20})
      .shape([](const ShapeInference& shapes) {
        if (shapes.has_input(get_tensor_count(shapes)))
          shapes.input(get_tensor_count(shapes)).set_rank(0, "the last input must be a scalar");
        if (shapes.output_count() > 0) shapes.output().set_rank(0);
      })
      .dtype([has_flag = scalar && scalar->flags.mutated](const TypeInference& types) {
        for (std::size_t i = 1; i < get_tensor_count(types); ++i)
          unify(types.input(0), types.input(i), "the dtypes differ");
        if (has_flag) types.input(get_tensor_count(types)).set(kBool, "the flag must be bool");
        if (types.output_count() > 0) set_statistics_dtype(types.input(0), types.output());
      });
}

[[maybe_unused]] const bool kDefined = [] {
  const AttributeOptions run_time = {.affects = Affects::Values};
  define_list_op("total_norm", "The norm of all elements of some tensors, in at least float32.",
                 false)
      .attribute(&MultiTensorAttrs::value, "norm_type", "The order of the norm.",
                 {.affects = Affects::Plan});
  define_list_op("clip_by_norm",
                 "Multiplies tensors in place by max_norm / (norm + 1e-6), if that is below 1.",
                 true, Argument{"norm", "Their total norm, as a scalar."})
      .attribute(&MultiTensorAttrs::value, "max_norm", "The largest total norm.", run_time);
  define_list_op("clip_by_value", "Clamps tensors in place to [-clip_value, clip_value].", true)
      .attribute(&MultiTensorAttrs::value, "clip_value", "The largest magnitude.", run_time);
  define_list_op("unscale",
                 "Multiplies tensors in place by a factor, and checks that they are finite.", true,
                 Argument{"found_non_finite",
                          "A bool scalar, which is set to true if any product is infinite or NaN.",
                          {.mutated = true}})
      .attribute(&MultiTensorAttrs::value, "factor", "The reciprocal of the loss scale.", run_time);
  return true;
}();

}  // namespace
}  // namespace rote

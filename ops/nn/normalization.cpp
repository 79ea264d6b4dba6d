#include <cmath>

#include "ops/helpers.h"
#include "rote/autograd.h"

namespace rote {
namespace {

constexpr ArgumentFlags kOptional = {.optional = true};
constexpr ArgumentFlags kAuxiliary = {.auxiliary = true};
constexpr const char* kMeanDoc = "The mean that was subtracted.";
constexpr const char* kScaleDoc = "The reciprocal of the standard deviation.";

void check_parameter_dtype(const Slot<PartialDtype>& input, const Slot<PartialDtype>& parameter) {
  if (*input && (get_opmath_dtype(**input) == **input ||
                 (*parameter && *parameter != get_opmath_dtype(**input))))
    parameter.set(*input, "the dtypes differ");
}

// The parameters and running statistics share one dtype: the input's, or its opmath dtype.
void forward_dtype(const TypeInference& types) {
  unify(types.input(0), types.output(0));
  std::optional<std::size_t> first;
  for (std::size_t i = 1; i < types.input_count(); ++i) {
    if (!types.has_input(i)) continue;
    if (first) unify(types.input(*first), types.input(i), "the parameters' dtypes differ");
    else first = i;
  }
  if (first) check_parameter_dtype(types.input(0), types.input(*first));
  set_statistics_dtype(types.input(0), {types.output(1), types.output(2)});
}

Op& define_backward(std::string_view name, const std::string& forward_name) {
  return define_op(name, "The gradients of " + forward_name + ".")
      .input("grad", kGradDoc)
      .input("input", "The forward input.")
      .input("mean", kMeanDoc)
      .input("inverse_std", kScaleDoc)
      .input("weight", "The forward weight.", kOptional)
      .output("grad_input", "Like the input.")
      .output("grad_weight", "Like the weight.")
      .output("grad_bias", "Like the weight.")
      .dtype([](const TypeInference& types) {
        unify_dtypes(types, {0, 1}, 0);
        if (types.has_input(4)) {
          check_parameter_dtype(types.input(0), types.input(4));
          unify_dtypes(types, 4, {1, 2});
        } else {
          set_statistics_dtype(types.input(0), {types.output(1), types.output(2)});
        }
        set_statistics_dtype(types.input(0), {types.input(2), types.input(3)});
      })
      .in_place({{0, 0}});
}

Tensor standardize(const Tensor& x, IntArrayRef axes, double eps) {
  const Tensor centred = x - x.mean(axes, true);
  return centred * (centred.square().mean(axes, true) + eps).rsqrt();
}

Tensor per_channel(const Tensor& vector, const Tensor& input) {
  return vector.defined() ? along_axis(vector, 1, input.dim()) : vector;
}

Tensor apply_affine(Tensor x, const Tensor& weight, const Tensor& bias) {
  if (weight.defined()) return bias.defined() ? bias.addcmul(x, weight) : std::move(x) * weight;
  return bias.defined() ? std::move(x) + bias : x;
}

Dims last_axes(std::size_t count) {
  Dims axes;
  while (axes.size() < count) axes.push_back(-std::ssize(axes) - 1);
  return axes;
}

// Decompositions of the fused ops, for higher derivatives.
Tensor decompose_layer_norm(const LayerNormAttrs& attrs, const Backward&, TensorList x) {
  return apply_affine(
      standardize(to_opmath(x[0]), last_axes(attrs.normalized_shape.size()), attrs.eps), x[1],
      x[2]);
}

Tensor decompose_rms_norm(const LayerNormAttrs& attrs, const Backward&, TensorList x) {
  const Tensor input = to_opmath(x[0]);
  const Tensor mean_square = input.square().mean(last_axes(attrs.normalized_shape.size()), true);
  return apply_affine(input * (mean_square + attrs.eps).rsqrt(), x[1], x[2]);
}

Tensor decompose_batch_norm(const BatchNormAttrs& attrs, const Backward& b, TensorList x) {
  const Tensor input = to_opmath(x[0]);
  Tensor normalized =
      attrs.training ? standardize(input, concat_sizes(0, last_axes(input.dim() - 2)), attrs.eps)
                     : (input - per_channel(b.output(1), input)) * per_channel(b.output(2), input);
  return apply_affine(std::move(normalized), per_channel(x[1], input), per_channel(x[2], input));
}

Tensor decompose_group_norm(const GroupNormAttrs& attrs, const Backward&, TensorList x) {
  const Tensor rows = to_opmath(x[0]).reshape(
      {x[0].size(0), attrs.groups, product(x[0].sizes().slice(1)) / attrs.groups});
  return apply_affine(standardize(rows, -1, attrs.eps).view(x[0].sizes()), per_channel(x[1], x[0]),
                      per_channel(x[2], x[0]));
}

template <class NormAttrs>
using Decomposition = Tensor (*)(const NormAttrs&, const Backward&, TensorList);

template <class NormAttrs>
Op& finish_forward(Op& op, const Op& backward, Decomposition<NormAttrs> decompose) {
  return op.output("out", "Like the input.")
      .output("mean", kMeanDoc, kAuxiliary)
      .output("inverse_std", kScaleDoc, kAuxiliary)
      .copy_attributes(backward)
      .dtype(forward_dtype)
      .in_place({{0, 0}})
      .gradient({Saved::input(0) | Saved::input(1) | Saved::input(2) | Saved::output(1) |
                 Saved::output(2)},
                [&backward, decompose](const Backward& b) {
                  if (Backward::is_recorded()) {
                    differentiate_decomposition(b, 3, [&](TensorList x) {
                      return DecomposedOutputs{decompose(b.attrs<NormAttrs>(), b, x)};
                    });
                    return;
                  }
                  b.compute({0, 1, 2}, backward,
                            {b.take_grad(), b.input(0), b.output(1), b.output(2), b.input(1)},
                            b.attrs<NormAttrs>());
                });
}

void unify_channels(const ShapeInference& shapes, const ShapeSlot& input,
                    ArrayRef<std::size_t> vectors) {
  if (!input->has_rank()) return;
  if (input->rank() < 2) fail("the input must be [batch, channels, ...]");
  for (const std::size_t i : vectors)
    unify_vector(shapes, i, input[1],
                 "parameters and statistics must have one element per channel");
  for (const std::size_t o : {1, 2}) shapes.output(o).set({*input[1]});
}

void batch_norm_shape(const ShapeInference& shapes) {
  const ShapeSlot input = shapes.input(0);
  unify(input, shapes.output());
  unify_channels(shapes, input, {1, 2, 3, 4});
  if (shapes.has_input(3) != shapes.has_input(4))
    fail("running_mean and running_var must be both defined or both undefined");
  if (!shapes.attrs<BatchNormAttrs>().training || !input->is_complete()) return;
  for (std::int64_t axis = 0; axis < input->rank(); ++axis) {
    if (axis != 1 && *input[axis] != 1) return;
  }
  fail("training=true requires more than 1 value per channel");
}

// Unlike other image ops, LibTorch's batch norm uses the memory format in which the input is
// contiguous, if there is one.
MemoryFormat get_contiguous_format(const TensorSpec& input) {
  for (const MemoryFormat format :
       {MemoryFormat::Contiguous, MemoryFormat::ChannelsLast, MemoryFormat::ChannelsLast3d}) {
    if (input.is_contiguous(format)) return format;
  }
  return input.suggest_memory_format();
}

LayoutRule make_batch_norm_layout(std::size_t input) {
  return [input](const LayoutQuery& query) {
    return dense_strides(query.sizes, query.output == 0
                                          ? get_contiguous_format(*query.inputs[input])
                                          : MemoryFormat::Contiguous);
  };
}

const Op& kBatchNormBackward =
    define_backward("batch_norm_backward", "batch_norm")
        .attribute(&BatchNormAttrs::training, "training",
                   "Uses the batch's statistics, and updates the running ones.")
        .attribute(&BatchNormAttrs::momentum, "momentum",
                   "The weight of the batch statistics in the running average.",
                   {.affects = Affects::Values})
        .attribute(&BatchNormAttrs::eps, "eps", "Added to the variance.",
                   {.affects = Affects::Values, .min = 0})
        .shape([](const ShapeInference& shapes) {
          unify(shapes.input(1), shapes.input(0), "grad does not match the input shape");
          unify(shapes.input(1), shapes.output());
          unify_channels(shapes, shapes.input(1), {2, 3, 4});
        })
        .layout(make_batch_norm_layout(1));

const Op& kBatchNorm = finish_forward<BatchNormAttrs>(
    define_op("batch_norm", "Normalizes each channel over the batch and all positions.")
        .inputs_from([](AttrsRef attrs) -> Arguments {
          const bool training = attrs.as<BatchNormAttrs>().training;
          const ArgumentFlags running = {.optional = training, .mutated = training};
          return {{"input", "[batch, channels, ...]."},
                  {"weight", "[channels].", kOptional},
                  {"bias", "[channels].", kOptional},
                  {"running_mean", "[channels].", running},
                  {"running_var", "[channels].", running}};
        })
        .shape(batch_norm_shape)
        .layout(make_batch_norm_layout(0)),
    kBatchNormBackward, decompose_batch_norm);

// `parameters` have the normalized shape, and `statistics` that of the axes before it.
void unify_layer(const ShapeInference& shapes, const ShapeSlot& input,
                 ArrayRef<ShapeSlot> parameters, ArrayRef<ShapeSlot> statistics) {
  const Dims& normalized = shapes.attrs<LayerNormAttrs>().normalized_shape;
  if (normalized.empty()) fail("normalized_shape must have at least 1 element, got []");
  for (const ShapeSlot& parameter : parameters)
    parameter.set(normalized, "the parameters must have the normalized shape");
  unify(input, shapes.output());
  if (!input->has_rank()) return;
  const auto leading =
      static_cast<std::size_t>(std::max<std::int64_t>(input->rank() - std::ssize(normalized), 0));
  const IntArrayRef outer = IntArrayRef(input->extents()).slice(0, leading);
  Dims full_shape(outer);
  full_shape.append(normalized);
  input.set(full_shape, formatted("the input must end in {}", IntArrayRef(normalized)));
  for (const ShapeSlot& statistic : statistics) statistic.set(outer);
}

const Op& define_row_norm(const std::string& name, std::string description,
                          Decomposition<LayerNormAttrs> decompose) {
  const Op& backward =
      define_backward(name + "_backward", name)
          .attribute(&LayerNormAttrs::normalized_shape, "normalized_shape",
                     "The input's last sizes, over which it is normalized.",
                     {.affects = Affects::Plan, .required = true, .min = 0})
          .attribute(&LayerNormAttrs::eps, "eps", "Added to the variance.",
                     {.affects = Affects::Values, .min = 0})
          .shape([](const ShapeInference& shapes) {
            unify(shapes.input(1), shapes.input(0), "grad does not match the input shape");
            SmallVector<ShapeSlot, 3> parameters = {shapes.output(1), shapes.output(2)};
            if (shapes.has_input(4)) parameters.push_back(shapes.input(4));
            unify_layer(shapes, shapes.input(1), parameters, {shapes.input(2), shapes.input(3)});
          });

  return finish_forward<LayerNormAttrs>(define_op(name, std::move(description))
                                            .input("input", "[..., normalized_shape].")
                                            .input("weight", "[normalized_shape].", kOptional)
                                            .input("bias", "[normalized_shape].", kOptional)
                                            .shape([](const ShapeInference& shapes) {
                                              SmallVector<ShapeSlot, 2> parameters;
                                              for (const std::size_t i : {1, 2}) {
                                                if (shapes.has_input(i))
                                                  parameters.push_back(shapes.input(i));
                                              }
                                              unify_layer(shapes, shapes.input(0), parameters,
                                                          {shapes.output(1), shapes.output(2)});
                                            }),
                                        backward, decompose);
}

const Op& kLayerNorm =
    define_row_norm("layer_norm", "Normalizes over the last dimensions.", decompose_layer_norm);
const Op& kRmsNorm = define_row_norm("rms_norm", "Like layer_norm, but does not subtract the mean.",
                                     decompose_rms_norm);

// `parameters` are [channels], and `statistics` [batch, groups].
void unify_groups(const ShapeInference& shapes, const ShapeSlot& input,
                  ArrayRef<std::size_t> parameters, ArrayRef<ShapeSlot> statistics) {
  unify(input, shapes.output());
  if (!input->has_rank()) return;
  const std::int64_t groups = shapes.attrs<GroupNormAttrs>().groups;
  if (input->rank() < 2 || (input->is_complete() && *input[1] % groups != 0))
    fail("input must be [batch, channels, ...] with channels divisible by groups={}", groups);
  for (const std::size_t i : parameters)
    unify_vector(shapes, i, input[1], "parameters must have one element per channel");
  for (const ShapeSlot& statistic : statistics) statistic.set({*input[0], groups});
}

LayoutRule make_suggested_layout(std::size_t input) {
  return [input](const LayoutQuery& query) {
    return dense_strides(query.sizes, query.output == 0
                                          ? query.inputs[input]->suggest_memory_format()
                                          : MemoryFormat::Contiguous);
  };
}

const Op& kGroupNormBackward =
    define_backward("group_norm_backward", "group_norm")
        .attribute(&GroupNormAttrs::groups, "groups", "The number of channel groups.",
                   {.affects = Affects::Plan, .required = true, .min = 1})
        .attribute(&GroupNormAttrs::eps, "eps", "Added to the variance.",
                   {.affects = Affects::Values, .min = 0})
        .shape([](const ShapeInference& shapes) {
          unify(shapes.input(1), shapes.input(0), "grad does not match the input shape");
          unify_groups(shapes, shapes.input(1), {4}, {shapes.input(2), shapes.input(3)});
          if (!shapes.input(1)->has_rank()) return;
          for (const std::size_t o : {1, 2}) shapes.output(o).set({*shapes.input(1)[1]});
        })
        .layout(make_suggested_layout(1));

const Op& kGroupNorm = finish_forward<GroupNormAttrs>(
    define_op("group_norm", "Normalizes each sample over each group of its channels.")
        .input("input", "[batch, channels, ...].")
        .input("weight", "[channels].", kOptional)
        .input("bias", "[channels].", kOptional)
        .shape([](const ShapeInference& shapes) {
          unify_groups(shapes, shapes.input(0), {1, 2}, {shapes.output(1), shapes.output(2)});
        })
        .layout(make_suggested_layout(0)),
    kGroupNormBackward, decompose_group_norm);

// Calls a norm whose parameters may have any dtype. The result has the input's dtype.
template <class NormAttrs>
Tensor call_promoting(const Op& op, const Tensor& input, const Tensor& weight, const Tensor& bias,
                      const NormAttrs& attrs) {
  require_floating(op.name(), input);
  if (autocast_dtype() && op.find(kAutocast) != nullptr &&
      input.dtype() != get_opmath_dtype(input.dtype()))
    return call_promoting(op, to_opmath(input), weight, bias, attrs);
  Dtype common = input.dtype();
  for (const Tensor& parameter : {weight, bias}) {
    if (parameter.defined()) common = promote_types(common, parameter.dtype());
  }
  const auto promote = [&](const Tensor& x) { return x.defined() ? x.to(common) : x; };
  return call(op,
              {common == get_opmath_dtype(input.dtype()) ? input : promote(input), promote(weight),
               promote(bias)},
              attrs)
      .to(input.dtype());
}

}  // namespace

Tensor batch_norm_impl(const Tensor& input, const Tensor& weight, const Tensor& bias,
                       const Tensor& running_mean, const Tensor& running_var, bool training,
                       double momentum, double eps) {
  // Recomputation under activation checkpointing must not update the running statistics again.
  if (training && running_mean.defined() && autograd::is_recomputing())
    return batch_norm(input, weight, bias, {}, {}, true, momentum, eps);
  return call(kBatchNorm, {input, weight, bias, running_mean, running_var},
              BatchNormAttrs{training, momentum, eps});
}

Tensor layer_norm_impl(const Tensor& input, IntArrayRef normalized_shape, const Tensor& weight,
                       const Tensor& bias, double eps) {
  return call(kLayerNorm, {input, weight, bias}, LayerNormAttrs{normalized_shape, eps});
}

Tensor group_norm_impl(const Tensor& input, int64_t num_groups, const Tensor& weight,
                       const Tensor& bias, double eps) {
  return call_promoting(kGroupNorm, input, weight, bias, GroupNormAttrs{num_groups, eps});
}

// Implemented as a batch norm of one sample with batch * channels channels.
Tensor instance_norm_impl(const Tensor& input, const Tensor& weight, const Tensor& bias,
                          const Tensor& running_mean, const Tensor& running_var,
                          bool use_input_stats, double momentum, double eps) {
  if (input.dim() < 3)
    fail("instance_norm: input must be [batch, channels, spatial...], got {}", input.spec());
  if (!use_input_stats || input.numel() == 0)
    return batch_norm(input, weight, bias, running_mean, running_var, use_input_stats, momentum,
                      eps);
  const int64_t batch = input.size(0);
  const auto repeated = [&](const Tensor& vector) {
    return vector.defined() ? to_opmath(vector).repeat(batch) : vector;
  };
  const Tensor means = repeated(running_mean);
  const Tensor variances = repeated(running_var);
  const Tensor result = batch_norm(input.flatten(0, 1).unsqueeze(0), repeated(weight),
                                   repeated(bias), means, variances, true, momentum, eps);
  if (means.defined() && !autograd::is_recomputing()) {
    running_mean.copy_(means.view({batch, -1}).mean(0));
    running_var.copy_(variances.view({batch, -1}).mean(0));
  }
  return result.reshape(input.sizes());
}

Tensor rms_norm_impl(const Tensor& input, IntArrayRef normalized_shape, const Tensor& weight,
                     std::optional<double> eps) {
  const double default_eps = input.dtype() == kFloat64 ? 0x1p-52 : 0x1p-23;
  return call_promoting(kRmsNorm, input, weight, {},
                        LayerNormAttrs{normalized_shape, eps.value_or(default_eps)});
}

Tensor normalize_impl(const Tensor& input, double p, int64_t dim, double eps) {
  const Tensor x = to_opmath(input);
  return round_unless_autocast(x / x.norm(p, dim, true).clamp_min(eps), input.dtype());
}

}  // namespace rote

// Ops that slide a window over images: convolution and pooling.
#include "ops/helpers.h"
#include "ops/nn/windows/max_pool.h"

namespace rote {
namespace {

constexpr double kMaxSize = 1 << 30;  // Keeps the arithmetic on windows far from overflow.
const AttributeOptions kPositive = {.affects = Affects::Plan, .min = 1, .max = kMaxSize};
const AttributeOptions kNonNegative = {.affects = Affects::Plan, .min = 0, .max = kMaxSize};

void require_value_count(std::string_view name, const Dims& values, std::int64_t axis_count) {
  if (values.size() != 1 && std::ssize(values) != axis_count)
    fail("attribute '{}' must have 1 or {} values, got {}", name, axis_count, values.size());
}

void require_value_counts(const ConvAttrs& attrs, std::int64_t axis_count) {
  require_value_count("stride", attrs.stride, axis_count);
  require_value_count("padding", attrs.padding, axis_count);
  require_value_count("dilation", attrs.dilation, axis_count);
}

ConvAttrs get_window_steps(const PoolAttrs& attrs) {
  return {attrs.stride.empty() ? attrs.kernel_size : attrs.stride, attrs.padding, attrs.dilation};
}

void unify_images(std::int64_t rank, const ShapeSlot& input, const ShapeSlot& output) {
  input.set_rank(rank, rank == 4 ? "the input must be [batch, channels, height, width]"
                                 : "the input must be [batch, channels, depth, height, width]");
  output.set_rank(rank, "grad does not match the input shape");
  unify(input[0], output[0], "the batch sizes differ");
}

void unify_conv(std::int64_t rank, const ConvAttrs& attrs, const ShapeSlot& input,
                const ShapeSlot& weight, const ShapeSlot& output) {
  require_value_counts(attrs, rank - 2);
  unify_images(rank, input, output);
  weight.set_rank(rank, rank == 4 ? "the weight must be [out, in / groups, height, width]"
                                  : "the weight must be [out, in / groups, depth, height, width]");
  unify(weight[0], output[1], "the output channels differ");
  if (weight[1].known())
    input[1].set(*weight[1] * attrs.groups,
                 "the input channel count must equal weight.size(1) * groups");
  for (const Extent& channels : {input[1], weight[0]}) {
    if (channels.known() && *channels % attrs.groups != 0)
      fail("the channel count {} must be divisible by groups={}", *channels, attrs.groups);
  }
  if (input[1].known()) weight[1].set(*input[1] / attrs.groups);
  for (std::int64_t axis = 2; axis < rank; ++axis) {
    if (!weight[axis].known()) continue;
    const WindowAxis window = attrs.along(axis - 2, *weight[axis]);
    if (input[axis].known())
      output[axis].set(window.count(*input[axis]), "grad does not match the input shape");
    // With stride > 1, several input sizes map to the same output size.
    else if (output[axis].known() && window.stride == 1)
      input[axis].set(window.source(*output[axis] - 1, window.kernel - 1) + 1 - window.padding);
  }
}

// Each of the three gradients is linear in the other two operands.
void conv_backward_gradient(const Backward& b) {
  const auto& attrs = b.attrs<ConvAttrs>();
  const std::int64_t rank = b.input_spec(0).rank();
  const Op& conv = rank == 4 ? ROTE_OP(conv2d) : ROTE_OP(conv3d);
  const Op& backward = rank == 4 ? ROTE_OP(conv2d_backward) : ROTE_OP(conv3d_backward);
  if (b.needs(0)) {
    if (b.has_grad(0)) b.set(0, call(conv, {b.grad(0), b.input(2)}, attrs));
    if (b.has_grad(1)) b.set(0, call(conv, {b.input(1), b.grad(1)}, attrs));
    if (b.has_grad(2)) b.set(0, along_axis(b.grad(2), 1, rank).expand(b.input_spec(0).sizes()));
  }
  if (b.needs(1) && b.has_grad(1))
    b.compute(1, backward, {b.input(0), b.input(1), b.grad(1)}, attrs);
  if (b.needs(2) && b.has_grad(0)) {
    Tensor unused;
    Tensor grad_weight;
    call_into(backward, {b.input(0), b.grad(0), b.input(2)},
              {{unused, WriteRequest::Skip}, grad_weight}, attrs);
    b.set(2, std::move(grad_weight));
  }
}

struct ConvolutionDocs {
  const char* op;
  const char* input;
  const char* weight;
};

const Op& define_convolution(std::int64_t axis_count, const ConvolutionDocs& docs) {
  const std::string name = formatted("conv{}d", axis_count);
  const std::int64_t rank = axis_count + 2;
  const Op& backward =
      define_op(name + "_backward", formatted("The gradients of {}.", name))
          .input("grad", kGradDoc)
          .input("input", "The forward input.")
          .input("weight", "The forward weight.")
          .output("grad_input", "Like the input.")
          .output("grad_weight", "Like the weight.")
          .output("grad_bias", "[out].")
          .attribute(&ConvAttrs::stride, "stride", "The step between windows.", kPositive)
          .attribute(&ConvAttrs::padding, "padding", "Zeros on each side.", kNonNegative)
          .attribute(&ConvAttrs::dilation, "dilation", "The step within a window.", kPositive)
          .attribute(&ConvAttrs::groups, "groups", "Independent blocks of channels.", kPositive)
          .shape([rank](const ShapeInference& shapes) {
            unify_conv(rank, shapes.attrs<ConvAttrs>(), shapes.input(1), shapes.input(2),
                       shapes.input(0));
            unify(shapes.input(1), shapes.output(0));
            unify(shapes.input(2), shapes.output(1));
            shapes.output(2).set({*shapes.input(2)[0]});
          })
          .layout([](const LayoutQuery& query) -> Dims {
            return query.output < 2 ? query.inputs[query.output + 1]->densified().strides() : 1;
          })
          .gradient({Saved::all_inputs()}, conv_backward_gradient);

  return define_op(name, docs.op)
      .input("input", docs.input)
      .input("weight", docs.weight)
      .input("bias", "[out].", {.optional = true})
      .copy_attributes(backward)
      .shape([rank](const ShapeInference& shapes) {
        unify_conv(rank, shapes.attrs<ConvAttrs>(), shapes.input(0), shapes.input(1),
                   shapes.output());
        unify_vector(shapes, 2, shapes.input(1)[0],
                     "bias must have one element per output channel");
      })
      .layout([](const LayoutQuery& query) {
        return dense_strides(query.sizes, image_format(query.inputs));
      })
      .gradient({Saved::input(0) | Saved::input(1)}, [&backward](const Backward& b) {
        b.compute({0, 1, 2}, backward, {b.grad(), b.input(0), b.input(1)}, b.attrs<ConvAttrs>());
      });
}

[[maybe_unused]] const Op& kConv2d =
    define_convolution(2, {"Cross-correlates images with filters.", "[batch, in, height, width].",
                           "[out, in / groups, kernel height, kernel width]."});
[[maybe_unused]] const Op& kConv3d = define_convolution(
    3, {"Cross-correlates volumes with filters.", "[batch, in, depth, height, width].",
        "[out, in / groups, kernel depth, kernel height, kernel width]."});

// The ranks must be known.
void unify_windows(const PoolAttrs& attrs, const ShapeSlot& input, const ShapeSlot& output) {
  require_value_count("kernel_size", attrs.kernel_size, input->rank() - 2);
  require_value_counts(get_window_steps(attrs), input->rank() - 2);
  for (std::int64_t axis = 2; axis < input->rank(); ++axis) {
    const WindowAxis window = attrs.along(axis - 2);
    if (2 * window.padding > window.kernel)
      fail("padding={} must be at most half of kernel_size={}", window.padding, window.kernel);
    if (*input[axis] == 0) fail("input dimension {} must be non-empty, got size 0", axis);
    if (input[axis].known())
      output[axis].set(window.count(*input[axis], attrs.ceil_mode),
                       "grad does not match the input shape");
  }
}

void unify_pool(const PoolAttrs& attrs, const ShapeSlot& input, const ShapeSlot& output) {
  unify_images(4, input, output);
  unify(input[1], output[1], "the channels differ");
  unify_windows(attrs, input, output);
}

void unify_pool(const MaxPoolAttrs& attrs, const ShapeSlot& input, const ShapeSlot& output) {
  output.set_rank(input->rank(), "grad does not match the input shape");
  input.set_rank(output->rank());
  if (!input->has_rank()) return;
  const std::int64_t axis_count = input->rank() - 2;
  if (axis_count < 1 || axis_count > 3)
    fail("input must be [batch, channels, 1 to 3 spatial sizes], got {}", *input);
  unify(input[0], output[0], "the batch sizes differ");
  unify(input[1], output[1], "the channels differ");
  if (!attrs.is_adaptive()) return unify_windows(attrs.get_sliding_attrs(), input, output);
  require_value_count("output_size", attrs.output_size, axis_count);
  for (std::int64_t axis = 0; axis < axis_count; ++axis) {
    if (*input[2 + axis] == 0) fail("input dimension {} must be non-empty, got size 0", 2 + axis);
    output[2 + axis].set(attrs.output_size[axis % attrs.output_size.size()],
                         "grad does not match the input shape");
  }
}

// `indices` are flat spatial indices within each channel. An index of -1 yields 0.
Tensor gather_at_argmax(const Tensor& images, const Tensor& indices) {
  return images.flatten(2).gather(2, indices.flatten(2).clamp_min(0)).view(indices.sizes()) *
         (indices >= 0);
}

Tensor get_indices(const PoolAttrs& attrs, const Backward& b) {
  return attrs.convert_taps_to_indices(b.input(2), b.input_spec(0).size(3));
}
Tensor get_indices(const MaxPoolAttrs&, const Backward& b) { return b.input(2); }

struct MaxPoolSchema {
  std::string name;
  const char* doc;
  const char* input_doc;
  Argument argmax_output;
  Dtype argmax_dtype;
};

template <class Attributes>
const Op& define_max_pool(const MaxPoolSchema& schema) {
  constexpr bool kMayAdapt = std::same_as<Attributes, MaxPoolAttrs>;
  const Dtype argmax_dtype = schema.argmax_dtype;
  Op& backward =
      define_op(schema.name + "_backward", formatted("The gradient of {}.", schema.name))
          .input("input", "The forward input, for its shape and layout.")
          .input("grad", kGradDoc)
          .input(schema.argmax_output.name, "The second output of the forward op.")
          .attribute(&Attributes::kernel_size, "kernel_size", "The window size.",
                     {.affects = Affects::Plan,
                      .required = !kMayAdapt,
                      .min = 1,
                      .max = kMayAdapt ? kMaxSize : PoolAttrs::kMaxKernelSize})
          .attribute(&Attributes::stride, "stride",
                     "The step between windows; by default their size.", kPositive)
          .attribute(&Attributes::padding, "padding", "Ignored positions on each side.",
                     kNonNegative)
          .attribute(&Attributes::dilation, "dilation", "The step within a window.", kPositive)
          .attribute(&Attributes::ceil_mode, "ceil_mode",
                     "Keeps a last window that is partly outside.", {.affects = Affects::Plan})
          .shape([](const ShapeInference& shapes) {
            unify_pool(shapes.attrs<Attributes>(), shapes.input(0), shapes.input(1));
            unify(shapes.input(1), shapes.input(2));
            unify(shapes.input(0), shapes.output());
          })
          .dtype([argmax_dtype](const TypeInference& types) {
            unify_dtypes(types, {0, 1}, 0);
            types.input(2).set(argmax_dtype);
          })
          .layout([](const LayoutQuery& query) {
            return dense_strides(query.sizes, query.inputs[0]->suggest_memory_format());
          })
          .gradient({{}, Saved::input(2)}, [](const Backward& b) {
            if (b.needs(1))
              b.set(1, gather_at_argmax(b.grad(), get_indices(b.attrs<Attributes>(), b)));
          });
  if constexpr (kMayAdapt)
    backward.attribute(
        &Attributes::output_size, "output_size",
        "If set, the output size of adaptive pooling, which replaces the sliding windows.",
        kPositive);

  return define_op(schema.name, schema.doc)
      .input("input", schema.input_doc)
      .output("out", "The largest values.")
      .output(schema.argmax_output.name, schema.argmax_output.doc, {.auxiliary = true})
      .copy_attributes(backward)
      .shape([](const ShapeInference& shapes) {
        unify_pool(shapes.attrs<Attributes>(), shapes.input(0), shapes.output(0));
        unify(shapes.output(0), shapes.output(1));
      })
      .dtype([argmax_dtype](const TypeInference& types) {
        unify(types.input(0), types.output(0));
        types.output(1).set(argmax_dtype);
      })
      .layout([](const LayoutQuery& query) {
        return dense_strides(query.sizes, image_format(query.inputs));
      })
      .gradient({Saved::input(0) | Saved::output(1)}, [&backward](const Backward& b) {
        b.compute(0, backward, {b.input(0), b.grad(), b.output(1)}, b.attrs<Attributes>());
      });
}

[[maybe_unused]] const Op& kMaxPool2d =
    define_max_pool<PoolAttrs>({"max_pool2d",
                                "Takes the largest value of each window, or NaN if there is one.",
                                "[batch, channels, height, width].",
                                {"taps", "The row-major offset of each maximum within its window."},
                                kInt32});
[[maybe_unused]] const Op& kMaxPool = define_max_pool<MaxPoolAttrs>(
    {"max_pool",
     "Takes the largest value of each sliding or adaptive window, and its index.",
     "[batch, channels, 1 to 3 sizes].",
     {"indices", "The flat spatial index of each maximum; -1 for an empty window."},
     kInt64});

}  // namespace

std::int64_t WindowAxis::count(std::int64_t extent, bool ceil_mode) const {
  const std::int64_t effective_kernel = (kernel - 1) * dilation + 1;
  const std::int64_t max_start =
      extent + 2 * padding - effective_kernel + (ceil_mode ? stride - 1 : 0);
  if (kernel < 1 || max_start < 0)
    fail("the effective kernel size {} must be positive and fit in input size {} with padding={}",
         effective_kernel, extent, padding);
  const std::int64_t windows = max_start / stride + 1;
  return ceil_mode && source(windows - 1, 0) >= extent ? windows - 1 : windows;
}

WindowAxis ConvAttrs::along(std::size_t axis, std::int64_t kernel) const {
  return {kernel, stride[axis % stride.size()], padding[axis % padding.size()],
          dilation[axis % dilation.size()]};
}

WindowAxis PoolAttrs::along(std::size_t axis) const {
  return get_window_steps(*this).along(axis, kernel_size[axis % kernel_size.size()]);
}

Tensor PoolAttrs::convert_taps_to_indices(const Tensor& taps, std::int64_t width) const {
  const WindowAxis vertical = along(0);
  const WindowAxis horizontal = along(1);
  const auto steps = [&](int64_t count, int64_t step, int64_t first = 0) {
    return arange(first, first + count * step, step, taps.device());
  };
  const Tensor corners =
      steps(taps.size(2), vertical.stride * width, -vertical.padding * width).unsqueeze(1) +
      steps(taps.size(3), horizontal.stride, -horizontal.padding);
  const Tensor offsets = steps(vertical.kernel, vertical.dilation * width).unsqueeze(1) +
                         steps(horizontal.kernel, horizontal.dilation);
  // A dilated window may lie entirely in the padding.
  return where(taps < 0, -1, offsets.take(taps) + corners);
}

}  // namespace rote

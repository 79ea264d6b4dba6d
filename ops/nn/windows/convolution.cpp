// Convolutions and transposed convolutions in 1 to 3 dimensions. A 1-D input runs as an image of
// height 1.
#include <algorithm>

#include "ops/helpers.h"

namespace rote {
namespace {

struct Convolution {
  std::string_view name;
  std::size_t axes;
  Tensor input;
  Tensor weight;
  Tensor bias;
  ConvAttrs attrs;
  Dims output_padding = {0};
  bool is_batched = true;

  Convolution validate() && {
    for (Tensor* operand : {&input, &weight, &bias}) *operand = to_autocast_dtype(*operand);
    is_batched = input.sizes().size() != axes + 1;
    if (!is_batched) input = input.unsqueeze(0);
    if (input.sizes().size() != axes + 2 || weight.sizes().size() != axes + 2 || attrs.groups < 1)
      fail(
          "{}: expected input [batch, channels, {} spatial sizes], weight of the same rank and "
          "groups >= 1: input is {}, weight is {}, groups={}",
          name, axes, input.spec(), weight.spec(), attrs.groups);
    attrs = {expand_per_axis(name, "stride", attrs.stride, axes),
             expand_per_axis(name, "padding", attrs.padding, axes),
             expand_per_axis(name, "dilation", attrs.dilation, axes), attrs.groups};
    output_padding = expand_per_axis(name, "output_padding", output_padding, axes);
    for (std::size_t axis = 0; axis < axes; ++axis) {
      if (std::min({attrs.stride[axis], attrs.dilation[axis], attrs.padding[axis] + 1,
                    weight.size(2 + axis)}) < 1)
        fail(
            "{}: stride, dilation and kernel size must be positive and padding non-negative, got "
            "stride={}, dilation={}, padding={}, weight is {}",
            name, IntArrayRef(attrs.stride), IntArrayRef(attrs.dilation),
            IntArrayRef(attrs.padding), weight.spec());
    }
    return std::move(*this);
  }

  WindowAxis window(std::size_t axis) const {
    return {weight.size(2 + axis), attrs.stride[axis], attrs.padding[axis], attrs.dilation[axis]};
  }
  int64_t get_effective_kernel_size(std::size_t axis) const {
    return (weight.size(2 + axis) - 1) * attrs.dilation[axis] + 1;
  }

  /// The 2-D attributes that run a 1-D convolution on an image of height 1.
  ConvAttrs get_row_attrs() const {
    return {{1, attrs.stride[0]}, {0, attrs.padding[0]}, {1, attrs.dilation[0]}, attrs.groups};
  }
  Tensor restore_rank(const Tensor& result) const {
    return is_batched ? result : result.squeeze(0);
  }
};

Tensor convolve(const Convolution& c) {
  if (c.axes > 1)
    return c.restore_rank(call(c.axes == 2 ? ROTE_OP(conv2d) : ROTE_OP(conv3d),
                               {c.input, c.weight, c.bias}, c.attrs));
  const Tensor rows = call(ROTE_OP(conv2d), {c.input.unsqueeze(2), c.weight.unsqueeze(2), c.bias},
                           c.get_row_attrs());
  return c.restore_rank(rows.squeeze(2).contiguous());
}

Tensor convolve(Convolution c, Padding padding) {
  if (padding == Padding::Valid) return convolve(c);
  Dims extra;
  for (std::size_t axis = c.axes; axis-- > 0;) {
    if (c.attrs.stride[axis] != 1)
      fail("{}: Padding::Same requires stride=1, got {}", c.name, IntArrayRef(c.attrs.stride));
    c.attrs.padding[axis] = (c.get_effective_kernel_size(axis) - 1) / 2;
    extra.append({0, (c.get_effective_kernel_size(axis) - 1) % 2});
  }
  if (std::ranges::contains(extra, 1)) c.input = constant_pad_nd(c.input, extra);
  return convolve(c);
}

// The gradient of the input of a convolution over `spatial_sizes`, for two or three axes.
Tensor compute_input_gradient(Tensor grad, const Tensor& weight, const ConvAttrs& attrs,
                              IntArrayRef spatial_sizes) {
  // Output padding of a stride or more would give the forward convolution more windows.
  Dims missing;
  for (std::size_t axis = spatial_sizes.size(); axis-- > 0;) {
    const WindowAxis window = attrs.along(axis, weight.size(2 + axis));
    missing.append({0, window.count(spatial_sizes[axis]) - grad.size(2 + axis)});
  }
  if (std::ranges::any_of(missing, [](int64_t count) { return count > 0; }))
    grad = constant_pad_nd(grad, missing);
  const Dims sizes = concat_sizes({grad.size(0), weight.size(1) * attrs.groups}, spatial_sizes);
  // As in PyTorch, a 3-D result on the CPU is always contiguous.
  const bool is_contiguous = spatial_sizes.size() == 3 && grad.is_cpu();
  Tensor result =
      grad.new_empty(sizes, is_contiguous ? MemoryFormat::Contiguous
                                          : image_format({&grad.spec(), &weight.spec()}));
  // Only the weight's gradient reads the values of the input.
  call_into(spatial_sizes.size() == 2 ? ROTE_OP(conv2d_backward) : ROTE_OP(conv3d_backward),
            {grad, grad.new_empty({}).expand(sizes), weight}, Output(result), attrs);
  return result;
}

Tensor transpose(const Convolution& c) {
  Dims sizes;
  for (std::size_t axis = 0; axis < c.axes; ++axis) {
    const WindowAxis window = c.window(axis);
    const int64_t extra = c.output_padding[axis];
    sizes.push_back((c.input.size(2 + axis) - 1) * window.stride - 2 * window.padding +
                    c.get_effective_kernel_size(axis) + extra);
    if (sizes.back() < 1 || extra < 0 || extra >= std::max(window.stride, window.dilation))
      fail(
          "{}: the output size must be positive and output_padding must be in [0, max(stride, "
          "dilation)), got output size {}, output_padding={}, stride={}, dilation={}: input is {}, "
          "weight is {}",
          c.name, sizes.back(), extra, window.stride, window.dilation, c.input.spec(),
          c.weight.spec());
  }
  const auto compute = [&](TensorList x) {
    Tensor result = c.axes > 1 ? compute_input_gradient(x[0], x[1], c.attrs, sizes)
                               : compute_input_gradient(x[0].unsqueeze(2), x[1].unsqueeze(2),
                                                        c.get_row_attrs(), {1, sizes[0]})
                                     .squeeze(2);
    if (!x[2].defined()) return result;
    if (x[2].sizes() != result.size(1) || x[2].dtype() != result.dtype())
      fail("{}: bias must match the channel count and dtype of the output, {}, got {}", c.name,
           result.spec(), c.bias.spec());
    return std::move(result) + along_axis(x[2], 1, 2 + std::ssize(sizes));
  };
  // The CPU's kernels convert 16-bit operands anyway. cuDNN needs them for its tensor cores.
  const std::vector<Tensor> operands = {c.input, c.weight, c.bias};
  return c.restore_rank(c.bias.defined() && c.input.is_cpu() ? compute_in_opmath(operands, compute)
                                                             : compute(operands));
}

}  // namespace

#define ROTE_DEFINE(axes)                                                                         \
  Tensor conv##axes##d_impl(const Tensor& input, const Tensor& weight, const Tensor& bias,        \
                            IntArrayRef stride, IntArrayRef padding, IntArrayRef dilation,        \
                            int64_t groups) {                                                     \
    return convolve(Convolution{                                                                  \
        "conv" #axes "d", axes, input, weight, bias, {stride, padding, dilation, groups}}         \
                        .validate());                                                             \
  }                                                                                               \
  Tensor conv##axes##d_impl(const Tensor& input, const Tensor& weight, const Tensor& bias,        \
                            IntArrayRef stride, Padding padding, IntArrayRef dilation,            \
                            int64_t groups) {                                                     \
    return convolve(                                                                              \
        Convolution{"conv" #axes "d", axes, input, weight, bias, {stride, {0}, dilation, groups}} \
            .validate(),                                                                          \
        padding);                                                                                 \
  }                                                                                               \
  Tensor conv_transpose##axes##d_impl(                                                            \
      const Tensor& input, const Tensor& weight, const Tensor& bias, IntArrayRef stride,          \
      IntArrayRef padding, IntArrayRef output_padding, int64_t groups, IntArrayRef dilation) {    \
    return transpose(Convolution{"conv_transpose" #axes "d",                                      \
                                 axes,                                                            \
                                 input,                                                           \
                                 weight,                                                          \
                                 bias,                                                            \
                                 {stride, padding, dilation, groups},                             \
                                 output_padding}                                                  \
                         .validate());                                                            \
  }
ROTE_DEFINE(1)
ROTE_DEFINE(2)
ROTE_DEFINE(3)
#undef ROTE_DEFINE

}  // namespace rote

// Convolutions in two and three dimensions, on cuDNN or on Rote's direct kernels.
#include <algorithm>

#include "backends/cuda/codegen/loops.h"
#include "backends/cuda/codegen/window_grid.h"
#include "backends/cuda/vendor/cudnn.h"

namespace rote::cuda {
namespace {

// Enough warps to fill a GPU, with several positions per thread. Depends only on the sizes, so that
// the summation order is the same on every GPU.
Index choose_chunk_count(Index weight_count, Index position_count) {
  constexpr Index kWarpsToFillGpu = 1 << 14;
  constexpr Index kMinChunkSize = 16 * gpu::kWarp;
  return std::max<Index>(
      1, std::min(ceil_div(kWarpsToFillGpu, weight_count), position_count / kMinChunkSize));
}

// `arrays` has the shapes of all three operands, also of the one that `pass` computes.
void add_direct_convolution(LaunchSequence& steps, ConvPass pass, ConvOperands arrays,
                            const BufferRef& bias = {}) {
  const TensorSpec& input = arrays.input.spec;
  const TensorSpec& output = arrays.output.spec;
  const BufferRef weight = arrays.weight;
  const Index groups = arrays.attrs.groups;
  gpu::ConvolutionShape shape = {};
  shape.element_count = (pass == ConvPass::Output  ? output
                         : pass == ConvPass::Input ? input
                                                   : weight.spec)
                            .numel();
  if (shape.element_count == 0) return;
  shape.groups = geometry::Divisor::create(groups);
  shape.group_channels = geometry::Divisor::create(weight.spec.size(1));
  shape.group_filters = geometry::Divisor::create(weight.spec.size(0) / groups);
  const SpatialWindows axes = get_spatial_windows(input, output, [&](Index axis) {
    return arrays.attrs.along(axis, weight.spec.size(2 + axis));
  });
  Index max_index = std::max({input.numel(), output.numel(), weight.spec.numel()});
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    shape.axes[axis] = axes[axis];
    shape.kernel_sizes[axis] = geometry::Divisor::create(axes[axis].kernel_size);
    max_index = std::max(max_index, get_max_coordinate(axes[axis], false));
  }

  std::string type = formatted("{}, {}", type_name(input.dtype()), index_type(max_index));
  Index thread_count = shape.element_count;
  Index chunk_count = 1;
  if (pass == ConvPass::Weight) {
    shape.position_count = output.numel() / output.size(1);
    chunk_count = choose_chunk_count(shape.element_count, shape.position_count);
    shape.chunk_size = ceil_div(shape.position_count, chunk_count);
    if (chunk_count > 1)
      arrays.weight = steps.temporary(kFloat64, {chunk_count, shape.element_count});
    shape.element_count *= chunk_count;
    thread_count = shape.element_count * gpu::kWarp;
    type += formatted(", {}", type_name(arrays.weight.spec.dtype()));
  }
  const std::string_view name = pass == ConvPass::Output  ? "Convolve"
                                : pass == ConvPass::Input ? "ConvolveInputGradient"
                                                          : "ConvolveWeightGradient";
  steps.add([kernel = DeviceKernel<gpu::ConvolutionShape, gpu::ConvolutionArgs>(
                 steps.device(), {{"nn/convolution.h"}, formatted("{}<{}>", name, type)}),
             shape, thread_count, arrays, bias = bias](const KernelArgs& args) {
    kernel(get_block_count(thread_count), shape,
           {arrays.input.at(args), arrays.weight.at(args), arrays.output.at(args),
            bias.defined() ? bias.at(args) : nullptr});
  });
  if (chunk_count > 1)
    add_reduction(steps, Reducer::sum(kFloat64), kIdentity, arrays.weight.spec.sizes(),
                  weight.viewed({weight.spec.numel()}), arrays.weight);
}

// cuDNN needs all operands packed in one format, and the direct kernels need them contiguous.
class Convolution {
 public:
  Convolution(KernelSetup& setup, bool on_cudnn, const TensorSpec& images, const TensorSpec& weight)
      : steps(setup),
        format_(on_cudnn ? image_format({&images, &weight}) : MemoryFormat::Contiguous) {
    if (on_cudnn) setup.require_alignment();
  }

  BufferRef read(std::size_t i) { return steps.input(i, get_spec(steps.setup().input(i))); }
  BufferRef write(std::size_t o) { return steps.output(o, get_spec(steps.setup().output(o))); }

  LaunchSequence steps;

 private:
  TensorSpec get_spec(const TensorSpec& original) const {
    return {original.dtype(), original.device(), original.sizes(), format_};
  }

  MemoryFormat format_;
};

// Broadcasts along the spatial axes of `images`.
BufferRef view_per_filter(const BufferRef& vector, const BufferRef& images) {
  Dims sizes(images.spec.rank() - 1, 1);
  sizes[0] = vector.spec.numel();
  return vector.viewed(sizes);
}

Launch prepare_conv(KernelSetup& setup, bool on_cudnn) {
  Convolution conv(setup, on_cudnn, setup.input(0), setup.input(1));
  LaunchSequence& steps = conv.steps;
  const ConvOperands arrays = {conv.read(0), conv.read(1), conv.write(0), setup.attrs<ConvAttrs>()};
  const BufferRef bias = steps.input(2);
  if (!on_cudnn) {
    add_direct_convolution(steps, ConvPass::Output, arrays, bias);
    return steps.finish();
  }
  if (!add_cudnn_convolution(steps, ConvPass::Output, arrays)) return {};
  if (bias.defined())
    add_map(steps, {"add_formula"}, kFloat32, arrays.output,
            {arrays.output, view_per_filter(bias, arrays.output)});
  return steps.finish();
}

Launch prepare_conv_backward(KernelSetup& setup, bool on_cudnn) {
  const bool needs_input = setup.request(1) != WriteRequest::Skip;
  const bool needs_weight = setup.request(0) != WriteRequest::Skip;
  if (!needs_input) avoid_input_copy(setup, 1);
  if (!needs_weight) avoid_input_copy(setup, 2);
  Convolution conv(setup, on_cudnn, needs_input ? setup.input(1) : setup.output(0), setup.input(2));
  LaunchSequence& steps = conv.steps;
  const BufferRef grad = conv.read(0);
  const ConvOperands operands = {needs_input ? conv.read(1) : steps.input(1),
                                 needs_weight ? conv.read(2) : steps.input(2), grad,
                                 setup.attrs<ConvAttrs>()};
  for (const std::size_t o : {0, 1}) {
    if (!steps.needs_output(o)) continue;
    const ConvPass pass = o == 0 ? ConvPass::Input : ConvPass::Weight;
    ConvOperands arrays = operands;
    (o == 0 ? arrays.input : arrays.weight) = conv.write(o);
    if (!on_cudnn) add_direct_convolution(steps, pass, std::move(arrays));
    else if (!add_cudnn_convolution(steps, pass, arrays)) return {};
  }
  if (steps.needs_output(2))
    add_reduction(steps, Reducer::sum(get_opmath_dtype(grad.spec.dtype())), kIdentity,
                  grad.spec.sizes(), view_per_filter(steps.output(2), grad), grad);
  return steps.finish();
}

void attach_conv(std::string_view op, Launch (*prepare)(KernelSetup&, bool)) {
  Kernel vendor = cudnn_kernel([=](KernelSetup& setup) { return prepare(setup, true); });
  vendor.handles_skip = true;
  attach(op, std::move(vendor));
  attach(op, {.name = "direct",
              .dtypes = kFloatingDtypes,
              .prepare = [=](KernelSetup& setup) { return prepare(setup, false); },
              .handles_skip = true,
              .priority = kGeneralPriority});
}

[[maybe_unused]] const bool kAttached = [] {
  for (const std::string op : {"conv2d", "conv3d"}) {
    attach_conv(op, prepare_conv);
    attach_conv(op + "_backward", prepare_conv_backward);
  }
  return true;
}();

}  // namespace
}  // namespace rote::cuda

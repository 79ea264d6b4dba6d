#include "ops/nn/windows/resample.h"

#include "backends/cuda/codegen/window_grid.h"
#include "backends/cuda/runtime/launch_sequence.h"

namespace rote::cuda {
namespace {

using Method = geometry::ResampleMethod;

Index estimate_row_length(const ResampleAttrs& attrs, const geometry::ResampleAxis& axis) {
  const Index from = axis.input_size.value;
  const Index to = axis.output_size.value;
  if (attrs.method < Method::Area)
    return attrs.transposed ? std::min(to, ceil_div(axis.kernel_size, axis.stride.value))
                            : std::min(from, axis.kernel_size);
  if (!attrs.transposed) return attrs.method == Method::Area ? ceil_div(from, to) : 1;
  return ceil_div(to, from);
}

Launch prepare_resample(KernelSetup& setup) {
  const auto& attrs = setup.attrs<ResampleAttrs>();
  const TensorSpec& input = setup.input(0);
  const TensorSpec& output = setup.output();
  const Index first_axis = wrap_axis(attrs.dim, input.rank());
  const Index axis_count = std::ssize(attrs.from);
  const WindowLayout layout(input, output, first_axis, axis_count);
  setup.read_as(0, layout.get_spec(input));
  setup.write_as(0, layout.get_spec(output));

  gpu::ResampleShape shape = {};
  Index max_coordinate = 0;
  for (Index k = 0; k < axis_count; ++k) {
    const geometry::ResampleAxis axis = attrs.get_axis(k);
    shape.axes[WindowLayout::kMaxAxes - axis_count + k] = axis;
    // The stride is the step rounded down.
    max_coordinate =
        std::max(max_coordinate,
                 get_max_coordinate(axis, attrs.method == Method::Area) + axis.output_size.value);
  }
  const WindowLaunch launch(setup, layout,
                            {input, output, first_axis, axis_count, max_coordinate,
                             estimate_row_length(attrs, shape.axes[2])});
  shape.grid = launch.grid;
  const DeviceKernel<gpu::ResampleShape, gpu::ResampleArgs> kernel(
      setup.device(),
      {{"nn/resample.h"},
       formatted("Resample<{}, {}, {}, {}>", type_name(input.dtype()),
                 static_cast<int>(attrs.method), attrs.transposed, launch.thread_type)});
  LaunchSequence steps(setup);
  steps.add([kernel, shape, block_count = launch.block_count](const KernelArgs& args) {
    kernel(block_count, shape, {args.out<void>(), args.in<void>(0)});
  });
  return steps.finish();
}

[[maybe_unused]] const bool kAttached =
    (attach("resample", "direct", kFloatingDtypes, prepare_resample), true);

}  // namespace
}  // namespace rote::cuda

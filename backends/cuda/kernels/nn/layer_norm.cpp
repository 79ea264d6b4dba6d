// Layer norm and RMS norm, on Rote's own kernels: cuDNN would compile one for every shape.
#include "backends/cuda/codegen/rows.h"
#include "backends/cuda/kernels/nn/norms.h"
#include "backends/cuda/runtime/launch_sequence.h"

namespace rote::cuda {
namespace {

using NormKernel = DeviceKernel<gpu::Rows, gpu::NormArgs>;

gpu::Rows get_rows(const KernelSetup& setup) {
  const TensorSpec& input = setup.input(0);
  const Index leading = input.rank() - std::ssize(setup.attrs<LayerNormAttrs>().normalized_shape);
  gpu::Rows rows = {1, 1};
  for (Index axis = 0; axis < input.rank(); ++axis)
    (axis < leading ? rows.count : rows.length) *= input.size(axis);
  return rows;
}

NormKernel load_kernel(const KernelSetup& setup, bool is_gradient, bool centers,
                       const RowLayout& layout) {
  const std::string type =
      formatted("{}<{}, {}, {}>", is_gradient ? "LayerNormGradient" : "LayerNorm",
                get_norm_types(setup, is_gradient), centers, layout.get_type());
  return {setup.device(), {{"nn/layer_norm.h"}, type}};
}

Launch prepare_forward(KernelSetup& setup, bool centers) {
  const gpu::Rows rows = get_rows(setup);
  const RowLayout layout(setup, rows);
  return [kernel = load_kernel(setup, false, centers, layout), blocks = layout.count_blocks(),
          rows](const KernelArgs& args) {
    kernel(blocks, rows, get_forward_operands(args, args.attrs<LayerNormAttrs>().eps));
  };
}

Launch prepare_backward(KernelSetup& setup, bool centers) {
  const gpu::Rows rows = get_rows(setup);
  // Each element also takes two registers for the sums of the parameters' gradients.
  const RowLayout layout(setup, rows, {.max_warp_elements = 16, .allows_ragged = false});
  const NormKernel kernel = load_kernel(setup, true, centers, layout);
  // Phase 1 takes a warp for each column.
  const Index blocks =
      std::clamp<Index>(std::max(layout.count_blocks(), get_block_count(rows.length * gpu::kWarp)),
                        1, kernel.count_resident_blocks());
  BufferRef partial_sums =
      LaunchSequence(setup).temporary(get_opmath_dtype(setup.input(0).dtype()),
                                      {std::min(blocks, layout.count_blocks()), 2, rows.length});
  return [=](const KernelArgs& args) {
    gpu::NormArgs operands = get_backward_operands(args);
    operands.partial_sums = partial_sums.at(args);
    kernel.launch_cooperative(blocks, rows, operands);
  };
}

[[maybe_unused]] const bool kAttached = [] {
  for (const bool centers : {true, false}) {
    const std::string op = centers ? "layer_norm" : "rms_norm";
    attach(op, "rows", kFloatingDtypes,
           [=](KernelSetup& setup) { return prepare_forward(setup, centers); });
    attach(op + "_backward",
           {.name = "rows",
            .dtypes = kFloatingDtypes,
            .prepare = [=](KernelSetup& setup) { return prepare_backward(setup, centers); },
            .handles_skip = true,
            .handles_add = true,
            .priority = kGeneralPriority});
  }
  return true;
}();

}  // namespace
}  // namespace rote::cuda

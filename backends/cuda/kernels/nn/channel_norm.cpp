// Batch norm and group norm, on the kernels of device/nn/channel_norm.h.
#include <numeric>

#include "backends/cuda/codegen/rows.h"
#include "backends/cuda/kernels/nn/norms.h"
#include "backends/cuda/runtime/launch_sequence.h"

namespace rote::cuda {
namespace {

enum class Norm : std::uint8_t { Batch, Group };

// Requests the activations in the input's memory format: channels last, or else contiguous.
gpu::ChannelShape lay_out_activations(KernelSetup& setup, Norm norm, bool is_gradient) {
  const TensorSpec& input = setup.input(is_gradient ? 1 : 0);
  const bool is_channels_last = !input.is_contiguous() && input.stride(1) == 1;
  const TensorSpec packed = is_channels_last ? with_axis_fastest(input, 1, input.dtype())
                                             : contiguous_as(input, input.dtype());
  setup.read_as(0, packed);
  if (is_gradient) setup.read_as(1, packed);
  setup.write_as(0, packed);

  const Index pixels = AroundAxis(input, 1).inner;
  gpu::ChannelShape shape = {};
  shape.samples = norm == Norm::Group ? input.size(0) : 1;
  shape.outer = (norm == Norm::Group ? 1 : input.size(0)) * (is_channels_last ? pixels : 1);
  shape.channels = input.size(1);
  shape.inner = is_channels_last ? 1 : pixels;
  shape.group_size = norm == Norm::Group
                         ? std::max<Index>(1, shape.channels / setup.attrs<GroupNormAttrs>().groups)
                         : 1;
  return shape;
}

// Fills in how the threads of a block share a tile, and returns the kernel's `Slice`.
std::string divide_into_tiles(const KernelSetup& setup, gpu::ChannelShape& shape) {
  const bool is_channels_last = shape.inner == 1;
  const Index width = std::gcd(Index{get_max_vector_width(setup, setup.input(0).dtype())},
                               is_channels_last ? shape.channels : shape.inner);
  const Index columns = is_channels_last ? shape.channels / width : shape.channels;
  shape.positions = is_channels_last ? shape.outer : shape.outer * shape.inner / width;
  const int useful_threads = round_up_to_power_of_two(shape.positions, gpu::kThreads);
  // A warp reads contiguous memory, and a thread several vectors.
  shape.position_threads =
      is_channels_last
          ? std::min(useful_threads, gpu::kThreads / round_up_to_power_of_two(columns, gpu::kWarp))
          : std::max(std::min(useful_threads, gpu::kWarp),
                     round_up_to_power_of_two(shape.positions / 8, gpu::kThreads));
  shape.tiles = ceil_div(columns, gpu::kThreads / shape.position_threads);
  return formatted("ChannelSlice<{}, {}, {}>",
                   index_type(std::max(setup.input(0).numel(), shape.samples * shape.channels)),
                   width, is_channels_last);
}

// Either all work items fit in one wave of resident blocks, or there are enough waves that the last
// one matters little.
int count_chunks(const gpu::ChannelShape& shape, Index resident_blocks) {
  constexpr Index kWaves = 8;
  constexpr Index kMinSteps = 8;
  constexpr Index kMaxSteps = 4096;  // Keeps a thread's sums accurate.
  const Index tiles = std::max<Index>(1, shape.samples * shape.tiles);
  const Index balanced = tiles * kWaves <= resident_blocks
                             ? resident_blocks / tiles
                             : ceil_div(kWaves * resident_blocks, tiles);
  const Index steps = std::max<Index>(1, ceil_div(shape.positions, shape.position_threads));
  return static_cast<int>(
      std::clamp(balanced, ceil_div(steps, kMaxSteps), ceil_div(steps, kMinSteps)));
}

Launch prepare_norm(KernelSetup& setup, Norm norm, bool is_gradient) {
  gpu::ChannelShape shape = lay_out_activations(setup, norm, is_gradient);
  const bool computes_statistics = norm == Norm::Group || setup.attrs<BatchNormAttrs>().training;
  const std::string type = formatted(
      "{}<{}, {}, {}>", is_gradient ? "ChannelNormGradient" : "ChannelNorm",
      get_norm_types(setup, is_gradient), divide_into_tiles(setup, shape), computes_statistics);
  const DeviceKernel<gpu::ChannelShape, gpu::NormArgs> kernel(setup.device(),
                                                              {{"nn/channel_norm.h"}, type});
  const Index resident_blocks = kernel.count_resident_blocks();
  shape.chunks = count_chunks(shape, resident_blocks);
  const bool has_phases = computes_statistics || is_gradient;
  const Index planes = shape.samples * shape.channels;
  // Phase 1 takes a warp for each channel.
  const Index blocks =
      std::clamp<Index>(std::max(shape.samples * shape.tiles * shape.chunks,
                                 has_phases ? get_block_count(shape.channels * gpu::kWarp) : 0),
                        1, resident_blocks);
  LaunchSequence steps(setup);
  BufferRef partial_sums = steps.temporary(kFloat64, {has_phases ? planes : 0, shape.chunks, 2});
  BufferRef coefficients =
      steps.temporary(get_opmath_dtype(setup.input(0).dtype()), {is_gradient ? planes : 0, 2});

  return [=](const KernelArgs& args) {
    gpu::NormArgs operands =
        is_gradient
            ? get_backward_operands(args)
            : get_forward_operands(args, norm == Norm::Group ? args.attrs<GroupNormAttrs>().eps
                                                             : args.attrs<BatchNormAttrs>().eps);
    if (norm == Norm::Batch) operands.momentum = args.attrs<BatchNormAttrs>().momentum;
    operands.partial_sums = partial_sums.at(args);
    operands.coefficients = coefficients.at(args);
    if (has_phases) kernel.launch_cooperative(blocks, shape, operands);
    else kernel(blocks, shape, operands);
  };
}

[[maybe_unused]] const bool kAttached = [] {
  for (const Norm norm : {Norm::Batch, Norm::Group}) {
    const std::string op = norm == Norm::Batch ? "batch_norm" : "group_norm";
    for (const bool is_gradient : {false, true}) {
      attach(is_gradient ? op + "_backward" : op,
             {.name = "channels",
              .dtypes = kFloatingDtypes,
              .prepare = [=](KernelSetup& setup) { return prepare_norm(setup, norm, is_gradient); },
              .handles_skip = is_gradient,
              .priority = kGeneralPriority});
    }
  }
  return true;
}();

}  // namespace
}  // namespace rote::cuda

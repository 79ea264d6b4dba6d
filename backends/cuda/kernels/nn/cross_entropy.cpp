#include "backends/cuda/codegen/rows.h"
#include "backends/cuda/runtime/device_assert.h"
#include "backends/cuda/runtime/launch_sequence.h"

namespace rote::cuda {
namespace {

using LossKernel = DeviceKernel<gpu::Rows, gpu::CrossEntropyArgs>;

constexpr std::string_view kHeader = "nn/cross_entropy.h";

Launch prepare(KernelSetup& setup, bool is_gradient) {
  const TensorSpec& logits = setup.input(0);
  const Dtype compute = get_opmath_dtype(logits.dtype());
  const gpu::Rows rows = {logits.size(0), logits.size(1)};
  const Reduction reduction = setup.attrs<CrossEntropyAttrs>().reduction;
  const bool needs_total = !is_gradient && reduction != Reduction::None;
  setup.read_as(1, contiguous_as(setup.input(1), kInt64));
  if (setup.has_input(2)) setup.read_as(2, contiguous_as(setup.input(2), compute));
  BufferRef row_terms = LaunchSequence(setup).temporary(compute, {needs_total ? 2 : 0, rows.count});
  const RowLayout layout(setup, rows);
  const LossKernel each_row(
      setup.device(), {kHeader, formatted("{}<{}, {}>", is_gradient ? "RowLossGradient" : "RowLoss",
                                          type_name(logits.dtype()), layout.get_type())});
  const LossKernel total(setup.device(), {kHeader, formatted("LossTotal<{}>", type_name(compute))});
  const gpu::DeviceAssertBuffer asserts = get_assert_buffer(
      setup.device(), "cross_entropy", "a target is {}, but there are {} classes");

  return [=, blocks = layout.count_blocks()](const KernelArgs& args) {
    const auto& attrs = args.attrs<CrossEntropyAttrs>();
    const gpu::CrossEntropyArgs operands = {
        .out = args.out<void>(),
        .statistics = is_gradient ? args.mutated<void>(4) : args.out<void>(1),
        .divisor = is_gradient ? args.mutated<void>(5) : args.out<void>(2),
        .row_terms = row_terms.at(args),
        .logits = args.in<void>(0),
        .targets = args.in<Index>(1),
        .weights = args.in<void>(2),
        .grad = args.in<void>(3),
        .ignore_index = attrs.ignore_index,
        .label_smoothing = attrs.label_smoothing,
        .reduces = reduction != Reduction::None,
        .averages = reduction == Reduction::Mean,
        .asserts = asserts};
    each_row(blocks, rows, operands);
    if (needs_total) total(1, rows, operands);
  };
}

[[maybe_unused]] const bool kAttached = [] {
  attach("cross_entropy", "rows", kFloatingDtypes,
         [](KernelSetup& setup) { return prepare(setup, false); });
  attach("cross_entropy_backward", "rows", kFloatingDtypes,
         [](KernelSetup& setup) { return prepare(setup, true); });
  return true;
}();

}  // namespace
}  // namespace rote::cuda

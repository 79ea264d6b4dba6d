// Norms and in-place rules over lists of tensors, for clipping and unscaling gradients.
#include "backends/cuda/codegen/multi_tensor.h"
#include "ops/optim/multi_tensor.h"

namespace rote::cuda {
namespace {

constexpr std::string_view kHeader = "optim/clipping.h";
// A block processes 32 KiB.
constexpr int kUnroll = 8;

std::string_view get_norm_name(double norm_type) {
#define ROTE_SELECT(name, condition) \
  if (condition) return #name;
  ROTE_NORMS(ROTE_SELECT, norm_type)
#undef ROTE_SELECT
}

Launch prepare_norm(KernelSetup& setup) {
  const auto [count, norm_type] = setup.attrs<MultiTensorAttrs>();
  const std::string_view norm = get_norm_name(norm_type);
  ElementwiseListKernel<1, gpu::TotalNormArgs> reduce(
      setup, count, kHeader, "PartialNorm",
      formatted("{}, {}", norm, type_name(setup.input(0).dtype())), kUnroll);
  const Index partial_count = reduce.count_chunks();
  setup.reserve_workspace(partial_count * sizeof(double));
  return [partial_count, reduce = std::move(reduce),
          finish = DeviceKernel<Index, gpu::TotalNormArgs>(
              setup.device(),
              {kHeader, formatted("FinishNorm<{}, {}>", norm, type_name(setup.output().dtype()))})](
             const KernelArgs& args) {
    const gpu::TotalNormArgs norm_args = {args.workspace<double>(), args.out<void>(),
                                          args.attrs<MultiTensorAttrs>().value};
    reduce.launch(args, norm_args);
    finish(1, partial_count, norm_args);
  };
}

Launch prepare_in_place(KernelSetup& setup, std::string_view rule) {
  const std::size_t count = setup.attrs<MultiTensorAttrs>().count;
  const Dtype dtype = setup.input(0).dtype();
  if (setup.has_input(count) && !std::ranges::contains(setup.mutated_inputs(), count))
    setup.read_as(count, contiguous_as(setup.input(count), get_opmath_dtype(dtype)));
  return [count,
          kernel = ElementwiseListKernel<1, gpu::InPlaceArgs>(
              setup, count, kHeader, "ApplyInPlace",
              formatted("{}_rule, {}", rule, type_name(dtype)), kUnroll)](const KernelArgs& args) {
    kernel.launch(args, {args.mutated<void>(count), args.attrs<MultiTensorAttrs>().value});
  };
}

[[maybe_unused]] const bool kAttached = [] {
  attach("total_norm", "multi-tensor", kFloatingDtypes, prepare_norm);
#define ROTE_ATTACH(name)                        \
  attach(#name, "multi-tensor", kFloatingDtypes, \
         [](KernelSetup& setup) { return prepare_in_place(setup, #name); });
  ROTE_IN_PLACE_RULES(ROTE_ATTACH)
#undef ROTE_ATTACH
  return true;
}();

}  // namespace
}  // namespace rote::cuda

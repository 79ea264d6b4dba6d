// The optimizers' updates.
#include "backends/cuda/codegen/multi_tensor.h"

namespace rote::cuda {
namespace {

// With up to six arrays, two vectors of each keep enough loads in flight.
constexpr int kUnroll = 2;

template <int States, bool HasMaster>
Launch prepare_step(KernelSetup& setup, std::string_view rule) {
  return [kernel = ElementwiseListKernel<2 + States, StepAttrs, HasMaster>(
              setup, setup.attrs<StepAttrs>().count, "optim/optimizers.h", "Step",
              formatted("{}_update, {}, {}, {}", rule, States, HasMaster,
                        type_name(setup.input(0).dtype())),
              kUnroll)](const KernelArgs& args) { kernel.launch(args, args.attrs<StepAttrs>()); };
}

template <int States>
Launch select_step(KernelSetup& setup, std::string_view rule) {
  return setup.has_input(setup.attrs<StepAttrs>().count * (2 + States))
             ? prepare_step<States, true>(setup, rule)
             : prepare_step<States, false>(setup, rule);
}

[[maybe_unused]] const bool kAttached = [] {
#define ROTE_ATTACH(name, states)                 \
  attach(#name "_step", "fused", kFloatingDtypes, \
         [](KernelSetup& setup) { return select_step<states>(setup, #name); });
  ROTE_UPDATES(ROTE_ATTACH)
#undef ROTE_ATTACH
  return true;
}();

}  // namespace
}  // namespace rote::cuda

#include "ops/tensor/dropout.h"

#include "backends/cuda/codegen/rows.h"
#include "backends/cuda/device/nn/dropout_arguments.h"
#include "runtime/device/random.h"

namespace rote::cuda {
namespace {

Launch prepare_dropout(KernelSetup& setup) {
  const Dtype dtype = setup.input(0).dtype();
  lay_out_dropout(setup, dtype);
  const std::string type =
      formatted("Dropout<{}, {}>", type_name(dtype), get_max_vector_width(setup, dtype) > 1);
  return [kernel = DeviceKernel<Index, gpu::DropoutArgs>(setup.device(), {{"nn/dropout.h"}, type}),
          count = setup.input(0).numel()](const KernelArgs& args) {
    const double p = args.attrs<DropoutAttrs>().p;
    kernel(get_block_count(ceil_div(count, gpu::kDropoutWidth)), count,
           {args.out<void>(0),
            args.out<bool>(1),
            args.in<void>(0),
            {detail::next_random_stream(), static_cast<float>(p)},
            get_dropout_scale(p)});
  };
}

[[maybe_unused]] const bool kAttached =
    (attach("dropout", "by position", kFloatingDtypes, prepare_dropout), true);

}  // namespace
}  // namespace rote::cuda

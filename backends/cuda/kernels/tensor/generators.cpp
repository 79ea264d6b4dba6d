#include "backends/common/generators.h"

#include "backends/cuda/codegen/device_kernel.h"
#include "rote/creation.h"

namespace rote::cuda {
namespace {

template <class Generator, class T>
class Fill {
 public:
  explicit Fill(const KernelSetup& setup)
      : kernel_(setup.device(), {{"tensor/fill.h"},
                                 formatted("Fill<distributions::{}, {}>", Generator::kDistribution,
                                           type_name(dtype_of<T>()))}) {}

  void operator()(const KernelArgs& args) const {
    const Index count = args.output().numel();
    kernel_(get_block_count(ceil_div(count, Distribution::kPerBlock)), count,
            {args.out<void>(), Generator::template make<T>(args)});
  }

 private:
  using Distribution = decltype(Generator::template make<T>(std::declval<KernelArgs>()));

  DeviceKernel<Index, gpu::FillArgs<Distribution>> kernel_;
};

// A shuffle is sequential, so it runs on the host. A seed then yields the same permutation on every
// device.
Launch prepare_shuffle(KernelSetup& setup) {
  setup.take_as_given();
  return [](const KernelArgs& args) {
    const Tensor& out = args.output();
    out.detach().copy_(randperm(out.numel(), out.dtype()).view(out.sizes()));
  };
}

[[maybe_unused]] const bool kAttached = [] {
  generators::attach_all<Fill>(
      [](std::string_view op, Kernel kernel) { attach(op, std::move(kernel)); });
  attach("randperm", "on the host", kAllDtypes, prepare_shuffle);
  return true;
}();

}  // namespace
}  // namespace rote::cuda

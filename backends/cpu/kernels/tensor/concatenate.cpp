// Concatenation, on the copy kernel, which already handles every dtype and layout.
#include "ops/tensor/concatenate.h"

#include "backends/cpu/runtime/kernels.h"

namespace rote::cpu {
namespace {

Launch prepare_concatenate(KernelSetup& setup) {
  setup.take_as_given();
  return [](const KernelArgs& args) {
    SmallVector<Operand, 16> parts;
    for (std::size_t i = 0; i < args.input_count(); ++i) parts.push_back(args.input(i));
    copy_to_slices(args.output(), parts, args.attrs<ConcatenateAttrs>().dim);
  };
}

[[maybe_unused]] const bool kAttached =
    (attach_general("concatenate", "copies", prepare_concatenate), true);

}  // namespace
}  // namespace rote::cpu

#include "backends/cuda/codegen/rows.h"
#include "base/fail.h"

namespace rote::cuda {
namespace {

void attach_softmax(std::string_view op, const char* body, bool is_log) {
  attach(op, "rows", kFloatingDtypes, [=](KernelSetup& setup) -> Launch {
    const TensorSpec& out = setup.output();
    const Index axis = wrap_axis(setup.attrs<AxisAttrs>().dim, out.rank());
    const TensorSpec rows = with_axis_fastest(out, axis, out.dtype());
    for (std::size_t i = 0; i < setup.input_count(); ++i) setup.read_as(i, rows);
    setup.write_as(0, rows);
    const Index length = AroundAxis(out, axis).size;
    const gpu::Rows all = {out.numel() / length, length};
    const RowLayout layout(setup, all);
    const std::string type =
        formatted("{}<{}, {}, {}>", body, type_name(out.dtype()), is_log, layout.get_type());
    return [kernel =
                DeviceKernel<gpu::Rows, gpu::SoftmaxArgs>(setup.device(), {{"nn/softmax.h"}, type}),
            blocks = layout.count_blocks(), all](const KernelArgs& args) {
      kernel(blocks, all, {args.out<void>(), args.in<void>(0), args.in<void>(1)});
    };
  });
}

[[maybe_unused]] const bool kAttached = [] {
  attach_softmax("softmax", "Softmax", false);
  attach_softmax("log_softmax", "Softmax", true);
  attach_softmax("softmax_backward", "SoftmaxGradient", false);
  attach_softmax("log_softmax_backward", "SoftmaxGradient", true);
  return true;
}();

}  // namespace
}  // namespace rote::cuda

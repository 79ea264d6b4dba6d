// Selects the convolutions that use the Winograd kernel. A call that the kernel rejects at run time
// falls back to oneDNN.
#include "backends/cpu/kernels/windows/winograd.h"
#include "backends/cpu/vendor/conv_onednn.h"

namespace rote::cpu {
namespace {

using winograd::Filters;
using winograd::Images;

Images get_image_sizes(const TensorSpec& spec) {
  return {spec.size(0), spec.size(2), spec.size(3), spec.size(1)};
}

// The transforms cost more than they save with few channels, or with few tiles per filter.
bool should_use_winograd(const ConvAttrs& attrs, const TensorSpec& weight,
                         const TensorSpec& output) {
  const auto is_supported = [&](std::size_t axis) {
    const WindowAxis window = attrs.along(axis, weight.size(2 + static_cast<Index>(axis)));
    return window.kernel == 3 && window.stride == 1 && window.dilation == 1 && window.padding <= 1;
  };
  const auto [count, height, width, channels] = get_image_sizes(output);
  return attrs.groups == 1 && is_supported(0) && is_supported(1) &&
         weight.stride(2) == 3 * weight.stride(3) && std::min(channels, weight.size(1)) >= 16 &&
         std::min(height, width) >= 4 && count * height * width >= 256;
}

struct FilterLayout {
  explicit FilterLayout(const TensorSpec& weight)
      : output_stride(weight.stride(0)),
        input_stride(weight.stride(1)),
        tap_stride(weight.stride(3)) {}

  template <class T>
  Filters<T> view_filters(T* data) const {
    return {{data, input_stride, output_stride}, tap_stride};
  }
  /// The input gradient is the output gradient convolved with these flipped, transposed filters.
  Filters<const float> flip_filters(const float* data) const {
    return {{data, output_stride, input_stride}, tap_stride, true};
  }

  Index output_stride;
  Index input_stride;
  Index tap_stride;
};

Launch prepare_forward(KernelSetup& setup) {
  const TensorSpec weight = setup.input(1).densified(kFloat32, kCPU);
  if (!should_use_winograd(setup.attrs<ConvAttrs>(), weight, setup.output())) return {};
  Launch direct = prepare_onednn_conv(setup);
  if (!direct) return {};
  const winograd::Shapes shapes = {get_image_sizes(setup.input(0)),
                                   get_image_sizes(setup.output())};
  return
      [shapes, filters = FilterLayout(weight), direct = std::move(direct)](const KernelArgs& args) {
        if (!winograd::convolve(shapes, args.in<float>(0), filters.view_filters(args.in<float>(1)),
                                args.in<float>(2), args.out<float>()))
          direct(args);
      };
}

Launch prepare_backward(KernelSetup& setup) {
  const TensorSpec weight = setup.input(2).densified(kFloat32, kCPU);
  const TensorSpec grad_weight = setup.output(1).densified(kFloat32, kCPU);
  for (const TensorSpec* filters : {&weight, &grad_weight}) {
    if (!should_use_winograd(setup.attrs<ConvAttrs>(), *filters, setup.input(0))) return {};
  }
  Launch direct = prepare_onednn_conv_backward(setup);
  if (!direct) return {};
  const winograd::Shapes shapes = {get_image_sizes(setup.input(1)),
                                   get_image_sizes(setup.input(0))};
  return [shapes, filters = FilterLayout(weight), grad_filters = FilterLayout(grad_weight),
          direct = std::move(direct)](const KernelArgs& args) {
    const auto* grad = args.in<float>(0);
    bool is_valid =
        args.out<float>(0) == nullptr ||
        winograd::convolve({shapes.output, shapes.input}, grad,
                           filters.flip_filters(args.in<float>(2)), nullptr, args.out<float>(0));
    if (is_valid && (args.out<float>(1) != nullptr || args.out<float>(2) != nullptr))
      is_valid = winograd::compute_filter_gradients(shapes, args.in<float>(1), grad,
                                                    grad_filters.view_filters(args.out<float>(1)),
                                                    args.out<float>(2));
    if (!is_valid) direct(args);
  };
}

[[maybe_unused]] const bool kAttached =
    (attach_conv("winograd", kSpecialPriority + 1, prepare_forward, prepare_backward), true);

}  // namespace
}  // namespace rote::cpu

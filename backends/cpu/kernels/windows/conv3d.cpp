// `conv3d` lowered to `conv2d`: each output depth slice is an image whose channels are the input
// channels at each kernel depth.
#include <algorithm>
#include <array>

#include "backends/cpu/runtime/kernels.h"
#include "ops/helpers.h"

namespace rote::cpu {
namespace {

// A range of the output's depth.
struct Slab {
  Index first;
  Index depth;
};

class DepthUnfolding {
 public:
  DepthUnfolding(const ConvAttrs& attrs, const TensorSpec& input, const TensorSpec& weight)
      : depth_window_(attrs.along(0, weight.size(2))),
        input_sizes_(input.sizes()),
        output_depth_(depth_window_.count(input.size(2))) {
    const WindowAxis down = attrs.along(1, weight.size(3));
    const WindowAxis across = attrs.along(2, weight.size(4));
    image_attrs = {{down.stride, across.stride},
                   {down.padding, across.padding},
                   {down.dilation, across.dilation},
                   attrs.groups};
  }

  /// Calls `visit(slab)` for consecutive slabs of the output's depth. With a deep kernel, each slab
  /// unfolds to about the input's size.
  template <class Visit>
  void for_each_slab(const Visit& visit) const {
    constexpr Index kMaxUnfoldedCopies = 7;
    const Index slab_depth = depth_window_.kernel <= kMaxUnfoldedCopies * depth_window_.stride
                                 ? output_depth_
                                 : ceil_div(input_sizes_[2] + 1, depth_window_.kernel);
    for (Index first = 0; first < output_depth_; first += slab_depth)
      visit(Slab{first, std::min(slab_depth, output_depth_ - first)});
  }

  /// [batch * slab depth, channels * kernel depth, height, width].
  Dims get_image_sizes(Slab slab) const {
    return {input_sizes_[0] * slab.depth, input_sizes_[1] * depth_window_.kernel, input_sizes_[3],
            input_sizes_[4]};
  }

  /// Views the padded input as [batch, output depth, channels, kernel depth, height, width].
  Tensor view_windows(const Tensor& input) const {
    const auto [kernel, stride, padding, dilation] = depth_window_;
    const Tensor padded =
        padding > 0 ? constant_pad_nd(input, {0, 0, 0, 0, padding, padding}) : input;
    return padded.unfold(2, (kernel - 1) * dilation + 1, stride)
        .slice(-1, 0, {}, dilation)
        .permute({0, 2, 1, 5, 3, 4});
  }

  Tensor unfold_slab(const Tensor& windows, Slab slab) const {
    return windows.narrow(1, slab.first, slab.depth).reshape(get_image_sizes(slab));
  }

  /// The adjoint of unfolding: adds `images` to `sums`, which is like the input.
  void fold_slab(const Tensor& images, Slab slab, const Tensor& sums) const {
    const Tensor windows =
        split_batch(images, slab).unflatten(1, {input_sizes_[1], depth_window_.kernel});
    const Index stride = depth_window_.stride;
    for (Index tap = 0; tap < depth_window_.kernel; ++tap) {
      const Index origin = depth_window_.source(slab.first, tap);
      const Index begin = ceil_div(std::max<Index>(-origin, 0), stride);
      const Index end =
          std::min(slab.depth, ceil_div(std::max<Index>(input_sizes_[2] - origin, 0), stride));
      if (begin >= end) continue;
      sums.slice(2, origin + begin * stride, origin + (end - 1) * stride + 1, stride)
          .add_(windows.select(2, tap).slice(2, begin, end));
    }
  }

  /// From [batch * slab depth, channels, ...] to [batch, channels, slab depth, ...].
  Tensor split_batch(const Tensor& images, Slab slab) const {
    return images.unflatten(0, {input_sizes_[0], slab.depth}).transpose(1, 2);
  }

  ConvAttrs image_attrs;

 private:
  WindowAxis depth_window_;
  Dims input_sizes_;
  Index output_depth_;
};

Launch prepare_forward(KernelSetup& setup) {
  setup.take_as_given();
  return [unfolding = DepthUnfolding(setup.attrs<ConvAttrs>(), setup.input(0), setup.input(1))](
             const KernelArgs& args) {
    const AutocastGuard autocast_disabled(std::nullopt);
    const Tensor windows = unfolding.view_windows(args.input(0));
    const Tensor weight = args.input(1).flatten(1, 2);
    unfolding.for_each_slab([&](Slab slab) {
      const Tensor images = call(ROTE_OP(conv2d),
                                 {unfolding.unfold_slab(windows, slab), weight,
                                  args.input_count() > 2 ? args.input(2) : Tensor()},
                                 unfolding.image_attrs);
      args.output().narrow(2, slab.first, slab.depth).copy_(unfolding.split_batch(images, slab));
    });
  };
}

// Every gradient is a sum over taps or slabs, so all are computed in the opmath dtype.
void compute_gradients(const DepthUnfolding& unfolding, const KernelArgs& args) {
  const auto is_needed = [&](std::size_t o) { return args.request(o) != WriteRequest::Skip; };
  const Tensor grad = to_opmath(args.input(0));
  const Tensor weight = to_opmath(args.input(2)).flatten(1, 2);
  const Tensor windows =
      is_needed(1) || is_needed(2) ? unfolding.view_windows(to_opmath(args.input(1))) : Tensor();
  std::array<Tensor, 3> sums;
  if (is_needed(0))
    sums[0] = args.output(0).dtype() == grad.dtype() ? args.output(0).zero_()
                                                     : zeros_like(args.output(0), grad.dtype());
  unfolding.for_each_slab([&](Slab slab) {
    const Tensor images = windows.defined()
                              ? unfolding.unfold_slab(windows, slab)
                              : grad.new_empty({}).expand(unfolding.get_image_sizes(slab));
    const auto get_request = [&](std::size_t o) {
      return is_needed(o) && slab.first > 0 ? WriteRequest::Add : args.request(o);
    };
    Tensor grad_images;
    call_into(
        ROTE_OP(conv2d_backward),
        {grad.narrow(2, slab.first, slab.depth).transpose(1, 2).flatten(0, 1), images, weight},
        {{grad_images, args.request(0)}, {sums[1], get_request(1)}, {sums[2], get_request(2)}},
        unfolding.image_attrs);
    if (is_needed(0)) unfolding.fold_slab(grad_images, slab, sums[0]);
  });
  if (is_needed(0) && !sums[0].is_same(args.output(0))) args.output(0).copy_(sums[0]);
  if (is_needed(1)) args.output(1).copy_(sums[1].unflatten(1, args.output(1).sizes().slice(1, 2)));
  if (is_needed(2)) args.output(2).copy_(sums[2]);
}

Launch prepare_backward(KernelSetup& setup) {
  setup.take_as_given();
  return [unfolding = DepthUnfolding(setup.attrs<ConvAttrs>(), setup.input(1), setup.input(2))](
             const KernelArgs& args) { compute_gradients(unfolding, args); };
}

[[maybe_unused]] const bool kAttached = [] {
  for (const auto& [op, prepare] :
       {std::pair("conv3d", &prepare_forward), {"conv3d_backward", &prepare_backward}})
    attach(op, {.name = "unfold depth",
                .dtypes = kFloatingDtypes,
                .prepare = prepare,
                .handles_skip = true,
                .priority = kGeneralPriority});
  return true;
}();

}  // namespace
}  // namespace rote::cpu

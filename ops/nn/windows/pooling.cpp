// Pooling in 1 to 3 dimensions. Max pooling calls `max_pool2d` or `max_pool`, and average pooling
// calls `resample`.
#include <algorithm>

#include "ops/helpers.h"
#include "ops/nn/windows/max_pool.h"
#include "ops/nn/windows/resample.h"

namespace rote {
namespace {

void check_pool_input(std::string_view name, const Tensor& input, int64_t axes) {
  require_floating(name, input);
  if ((input.dim() != axes + 1 && input.dim() != axes + 2) ||
      product(input.sizes().slice(input.dim() - axes - 1)) == 0)
    fail(
        "{}: input must be [channels, {} spatial sizes], all non-zero, with an optional batch "
        "dimension, got {}",
        name, axes, input.spec());
}

PoolAttrs expand_attrs(std::string_view name, const Tensor& input, int64_t axes,
                       const PoolAttrs& provided) {
  check_pool_input(name, input, axes);
  return {expand_per_axis(name, "kernel_size", provided.kernel_size, axes),
          expand_per_axis(name, "stride",
                          provided.stride.empty() ? provided.kernel_size : provided.stride, axes),
          expand_per_axis(name, "padding", provided.padding, axes),
          expand_per_axis(name, "dilation", provided.dilation, axes), provided.ceil_mode};
}

// The 2-D attributes for two axes of `attrs`. A negative axis becomes a window of size 1.
PoolAttrs select_2d_attrs(const PoolAttrs& attrs, int64_t height_axis, int64_t width_axis) {
  const auto two = [&](const Dims& values, int64_t otherwise) {
    return Dims{height_axis < 0 ? otherwise : values[height_axis],
                width_axis < 0 ? otherwise : values[width_axis]};
  };
  return {two(attrs.kernel_size, 1), two(attrs.stride, 1), two(attrs.padding, 0),
          two(attrs.dilation, 1), attrs.ceil_mode};
}

TensorPair pool_images(const Tensor& images, const PoolAttrs& attrs, bool with_indices) {
  Tensor values;
  Tensor taps;
  call_into(ROTE_OP(max_pool2d), {images},
            {values, {taps, with_indices ? WriteRequest::Write : WriteRequest::Skip}}, attrs);
  return {values, with_indices ? attrs.convert_taps_to_indices(taps, images.size(3)) : Tensor()};
}

template <class Transform>
TensorPair transform_pair(const TensorPair& pair, const Transform& transform) {
  const auto& [values, indices] = pair;
  return {transform(values), indices.defined() ? transform(indices) : indices};
}

TensorPair call_max_pool(const Tensor& input, int64_t axes, const MaxPoolAttrs& attrs,
                         bool with_indices) {
  if (input.dim() == axes + 1)
    return transform_pair(call_max_pool(input.unsqueeze(0), axes, attrs, with_indices),
                          [](const Tensor& t) { return t.squeeze(0); });
  Tensor values;
  Tensor indices;
  call_into(ROTE_OP(max_pool), {input},
            {values, {indices, with_indices ? WriteRequest::Write : WriteRequest::Skip}}, attrs);
  return {values, indices};
}

TensorPair max_pool(const Tensor& input, const PoolAttrs& attrs, bool with_indices) {
  const int64_t axes = std::ssize(attrs.kernel_size);
  // On a GPU a single launch is fastest; on the CPU, the vectorized max_pool2d kernels are.
  if (input.is_cuda() && (with_indices || axes == 3))
    return call_max_pool(
        input, axes,
        {attrs.kernel_size, attrs.stride, attrs.padding, attrs.dilation, attrs.ceil_mode},
        with_indices);
  if (input.dim() == axes + 1)
    return transform_pair(max_pool(input.unsqueeze(0), attrs, with_indices),
                          [](const Tensor& t) { return t.squeeze(0); });
  if (axes == 2) return pool_images(input, attrs, with_indices);
  if (axes == 1)
    return transform_pair(
        pool_images(input.unsqueeze(2), select_2d_attrs(attrs, -1, 0), with_indices),
        [](const Tensor& t) { return t.squeeze(2); });

  // 3-D pooling is separable: pool each depth slice, then pool along the depth axis.
  const bool is_channels_last = input.suggest_memory_format() == MemoryFormat::ChannelsLast3d;
  const auto [planes, in_plane] = transform_pair(
      pool_images(is_channels_last ? input.transpose(1, 2).flatten(0, 1) : input.flatten(1, 2),
                  select_2d_attrs(attrs, 1, 2), with_indices),
      [&](const Tensor& t) {
        return is_channels_last ? t.unflatten(0, {input.size(0), input.size(2)}).transpose(1, 2)
                                : t.unflatten(1, {input.size(1), input.size(2)});
      });
  auto [values, indices] =
      pool_images(planes.flatten(3), select_2d_attrs(attrs, 0, -1), with_indices);
  if (with_indices) {
    const Tensor depths = indices.trunc_divide(planes.size(3) * planes.size(4));
    indices = in_plane.flatten(3).gather(2, depths).add(depths, input.size(3) * input.size(4));
  }
  return transform_pair({values, indices}, [&planes = planes](const Tensor& t) {
    return t.unflatten(3, planes.sizes().slice(3));
  });
}

Tensor average_pool(std::string_view name, const Tensor& input, const PoolAttrs& attrs,
                    bool count_include_pad, std::optional<int64_t> divisor) {
  using enum geometry::ResampleMethod;
  if (divisor == 0) fail("{}: divisor_override must not be 0", name);
  ResampleAttrs resampling = {.dim = -std::ssize(attrs.kernel_size),
                              .from = input.sizes().slice(input.dim() - attrs.kernel_size.size()),
                              .to = {},
                              .method = divisor             ? WindowSum
                                        : count_include_pad ? WindowMean
                                                            : WindowMeanInside,
                              .kernel = attrs.kernel_size,
                              .padding = attrs.padding,
                              .divisor = divisor.value_or(1)};
  for (std::size_t axis = 0; axis < attrs.kernel_size.size(); ++axis) {
    const WindowAxis window = {attrs.kernel_size[axis], attrs.stride[axis], attrs.padding[axis], 1};
    if (window.kernel < 1 || window.stride < 1 || window.padding < 0 ||
        2 * window.padding > window.kernel)
      fail(
          "{}: kernel_size and stride must be positive and padding in [0, kernel_size / 2], got "
          "kernel_size={}, stride={}, padding={}",
          name, window.kernel, window.stride, window.padding);
    resampling.to.push_back(window.count(resampling.from[axis], attrs.ceil_mode));
    resampling.set_step(axis, static_cast<double>(window.stride));
  }
  return call(ROTE_OP(resample), {input}, resampling);
}

Dims adaptive_sizes(std::string_view name, const Tensor& input, int64_t axes,
                    IntArrayRef output_size) {
  check_pool_input(name, input, axes);
  Dims sizes = expand_per_axis(name, "output_size", output_size, axes);
  if (std::ranges::min(sizes) < 0)
    fail("{}: output_size must be non-negative, got {}", name, output_size);
  return sizes;
}

Tensor make_empty_output(const Tensor& input, IntArrayRef sizes) {
  return input.flatten().narrow(0, 0, 0).clone().view(
      concat_sizes(input.sizes().slice(0, input.dim() - sizes.size()), sizes));
}

Tensor adaptive_average_pool(const Tensor& input, const Dims& sizes) {
  if (product(sizes) == 0) return make_empty_output(input, sizes);
  if (product(sizes) == 1)
    return input.mean(IntArrayRef({-3, -2, -1}).slice(3 - sizes.size()), true);
  return call(ROTE_OP(resample), {input},
              ResampleAttrs{.dim = -std::ssize(sizes),
                            .from = input.sizes().slice(input.dim() - sizes.size()),
                            .to = sizes,
                            .method = geometry::ResampleMethod::Area});
}

// The equivalent sliding-window attributes, if the adaptive windows have equal size and spacing
// (the usual case).
std::optional<PoolAttrs> get_uniform_windows(const Tensor& input, const Dims& sizes) {
  PoolAttrs attrs = {{}, {}, Dims(sizes.size(), 0), Dims(sizes.size(), 1)};
  for (int64_t dim = -std::ssize(sizes); dim < 0; ++dim) {
    const int64_t from = input.size(dim);
    const int64_t to = sizes[sizes.size() + dim];
    if (from < to || from % to > 1) return std::nullopt;
    attrs.kernel_size.push_back(from / to + from % to);
    attrs.stride.push_back(from / to);
  }
  if (std::ranges::max(attrs.kernel_size) > PoolAttrs::kMaxKernelSize) return std::nullopt;
  return attrs;
}

TensorPair adaptive_max_pool(const Tensor& input, const Dims& sizes) {
  if (product(sizes) == 0)
    return {make_empty_output(input, sizes), make_empty_output(input, sizes).to(kInt64)};
  if (const std::optional<PoolAttrs> attrs = get_uniform_windows(input, sizes))
    return max_pool(input, *attrs, true);
  return call_max_pool(input, std::ssize(sizes), {.output_size = sizes}, true);
}

}  // namespace

#define ROTE_DEFINE(axes)                                                                          \
  Tensor max_pool##axes##d_impl(const Tensor& input, IntArrayRef kernel_size, IntArrayRef stride,  \
                                IntArrayRef padding, IntArrayRef dilation, bool ceil_mode) {       \
    return std::get<0>(max_pool(input,                                                             \
                                expand_attrs("max_pool" #axes "d", input, axes,                    \
                                             {kernel_size, stride, padding, dilation, ceil_mode}), \
                                false));                                                           \
  }                                                                                                \
  TensorPair max_pool##axes##d_with_indices_impl(const Tensor& input, IntArrayRef kernel_size,     \
                                                 IntArrayRef stride, IntArrayRef padding,          \
                                                 IntArrayRef dilation, bool ceil_mode) {           \
    return max_pool(input,                                                                         \
                    expand_attrs("max_pool" #axes "d_with_indices", input, axes,                   \
                                 {kernel_size, stride, padding, dilation, ceil_mode}),             \
                    true);                                                                         \
  }                                                                                                \
  Tensor avg_pool##axes##d_impl(const Tensor& input, IntArrayRef kernel_size, IntArrayRef stride,  \
                                IntArrayRef padding, bool ceil_mode, bool count_include_pad,       \
                                std::optional<int64_t> divisor_override) {                         \
    return average_pool(                                                                           \
        "avg_pool" #axes "d", input,                                                               \
        expand_attrs(__func__, input, axes, {kernel_size, stride, padding, {1}, ceil_mode}),       \
        count_include_pad, divisor_override);                                                      \
  }                                                                                                \
  TensorPair adaptive_max_pool##axes##d_impl(const Tensor& input, IntArrayRef output_size) {       \
    return adaptive_max_pool(                                                                      \
        input, adaptive_sizes("adaptive_max_pool" #axes "d", input, axes, output_size));           \
  }                                                                                                \
  Tensor adaptive_avg_pool##axes##d_impl(const Tensor& input, IntArrayRef output_size) {           \
    return adaptive_average_pool(                                                                  \
        input, adaptive_sizes("adaptive_avg_pool" #axes "d", input, axes, output_size));           \
  }
ROTE_DEFINE(1)
ROTE_DEFINE(2)
ROTE_DEFINE(3)
#undef ROTE_DEFINE

}  // namespace rote

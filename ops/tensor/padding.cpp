#include <algorithm>

#include "ops/helpers.h"

namespace rote {
namespace {

void require_pairs(const Tensor& input, IntArrayRef pad) {
  if (pad.size() % 2 != 0 || std::ssize(pad) > 2 * input.dim())
    fail("pad: pad must have an even length of at most 2 * input.dim(), got {}: input is {}", pad,
         input.spec());
}

template <class Transform>
Dims transform_padding(IntArrayRef pad, const Transform& transform) {
  Dims amounts(pad);
  std::ranges::transform(amounts, amounts.begin(), transform);
  return amounts;
}

Dims positive_part(IntArrayRef pad) {
  return transform_padding(pad, [](int64_t amount) { return std::max<int64_t>(amount, 0); });
}

// Removes the elements that negative padding crops.
Tensor crop(const Tensor& input, IntArrayRef pad) {
  Tensor kept = input;
  for (int64_t pair = 0; 2 * pair < std::ssize(pad); ++pair) {
    const int64_t first = std::max<int64_t>(-pad[2 * pair], 0);
    const int64_t length = input.size(-1 - pair) - first + std::min<int64_t>(pad[2 * pair + 1], 0);
    if (length < 0)
      fail("pad: negative padding {} exceeds the input size: input is {}", pad, input.spec());
    if (length < input.size(-1 - pair)) kept = kept.narrow(-1 - pair, first, length);
  }
  return kept;
}

// Copies `input` into a padded tensor whose borders are uninitialized.
Tensor copy_with_borders(const Tensor& input, IntArrayRef pad) {
  Dims sizes(input.sizes());
  for (std::size_t i = 0; i < pad.size(); ++i) sizes[sizes.size() - 1 - i / 2] += pad[i];
  Tensor padded = input.new_empty(sizes, input.suggest_memory_format());
  crop(padded, transform_padding(pad, std::negate())).copy_(input);
  return padded;
}

// The border region of pad[i]. It spans the other axes fully, so a later border fills the corners.
Tensor get_border(const Tensor& padded, IntArrayRef pad, int64_t i) {
  return padded.narrow(-1 - i / 2, i % 2 == 0 ? 0 : padded.size(-1 - i / 2) - pad[i], pad[i]);
}

enum class Mode : std::uint8_t { Reflect, Replicate, Circular };

Tensor get_border_source(Mode mode, const Tensor& padded, IntArrayRef pad, int64_t i) {
  const int64_t axis = -1 - i / 2;
  const int64_t length = mode == Mode::Replicate ? 1 : pad[i];
  const int64_t gap = mode == Mode::Reflect ? 1 : 0;
  const bool is_at_start = (i % 2 == 0) != (mode == Mode::Circular);
  return padded.narrow(
      axis,
      is_at_start ? pad[i / 2 * 2] + gap : padded.size(axis) - pad[i / 2 * 2 + 1] - gap - length,
      length);
}

// Always copies: for an operand that overlaps the output, the dispatcher would copy its whole
// memory span.
Tensor copy_for_border(Mode mode, const Tensor& part, int64_t i) {
  return mode == Mode::Reflect ? part.flip(-1 - i / 2) : part.clone();
}

// Reflect, replicate or circular padding. All elements of `pad` must be non-negative.
Tensor pad_from_input(Mode mode, const Tensor& input, const Dims& pad) {
  for (int64_t i = 0; i < std::ssize(pad); ++i) {
    const int64_t size = input.size(-1 - i / 2);
    if (pad[i] > 0 &&
        (mode == Mode::Replicate ? 1 : pad[i] + (mode == Mode::Reflect ? 1 : 0)) > size)
      fail("pad: dimension size {} is too small for padding {} in this mode: input is {}", size,
           pad[i], input.spec());
  }
  const auto forward = [&] {
    Tensor padded = copy_with_borders(input, pad);
    for (int64_t i = 0; i < std::ssize(pad); ++i) {
      if (pad[i] > 0)
        get_border(padded, pad, i)
            .copy_(copy_for_border(mode, get_border_source(mode, padded, pad, i), i));
    }
    return padded;
  };
  return run_as_linear_node(input, forward, [&] {
    return [mode, pad = Dims(pad)](const Tensor& grad, auto&&...) {
      const Tensor total = grad.clone();
      for (int64_t i = std::ssize(pad) - 1; i >= 0; --i) {
        if (pad[i] == 0) continue;
        const Tensor source = get_border_source(mode, total, pad, i);
        source.add_(
            copy_for_border(mode, get_border(total, pad, i), i).sum_to_size(source.sizes()));
      }
      return crop(total, transform_padding(pad, std::negate()));
    };
  });
}

}  // namespace

Tensor constant_pad_nd_impl(const Tensor& input, IntArrayRef pad, const Scalar& value) {
  require_pairs(input, pad);
  value.require_fit(input.dtype());
  const auto forward = [&] {
    const Dims added = positive_part(pad);
    Tensor padded = copy_with_borders(crop(input, pad), added);
    for (int64_t i = 0; i < std::ssize(pad); ++i) {
      if (added[i] > 0) get_border(padded, added, i).fill_(value);
    }
    return padded;
  };
  return run_as_linear_node(input, forward, [&] {
    return [back = transform_padding(pad, std::negate())](const Tensor& grad, auto&&...) {
      return std::ranges::any_of(back, [](int64_t amount) { return amount > 0; })
                 ? constant_pad_nd(grad, back)
                 : crop(grad, back);
    };
  });
}

// As in PyTorch, only circular padding crops before it pads.
Tensor pad_impl(const Tensor& input, IntArrayRef pad, std::string_view mode,
                std::optional<double> value) {
  if (mode == "constant") return constant_pad_nd(input, pad, value.value_or(0));
  if (mode != "reflect" && mode != "replicate" && mode != "circular")
    fail("pad: mode must be 'constant', 'reflect', 'replicate' or 'circular', got '{}'", mode);
  if (value.value_or(0) != 0)
    fail("pad: mode '{}' does not take a value, got value={}", mode, value.value_or(0));
  require_pairs(input, pad);
  if (mode == "circular")
    return pad_from_input(Mode::Circular, crop(input, pad), positive_part(pad)).contiguous();
  const Tensor padded = pad_from_input(mode == "reflect" ? Mode::Reflect : Mode::Replicate, input,
                                       positive_part(pad));
  return crop(padded, pad).contiguous(padded.suggest_memory_format());
}

Tensor im2col_impl(const Tensor& input, IntArrayRef kernel_size, IntArrayRef dilation,
                   IntArrayRef padding, IntArrayRef stride) {
  if (input.dim() != 3 && input.dim() != 4)
    fail("im2col: input must have 3 or 4 dimensions, got {}", input.spec());
  const Dims kernel = expand_per_axis("im2col", "kernel_size", kernel_size, 2);
  const Dims dilations = expand_per_axis("im2col", "dilation", dilation, 2);
  const Dims paddings = expand_per_axis("im2col", "padding", padding, 2);
  const Dims steps = expand_per_axis("im2col", "stride", stride, 2);
  if (std::min(
          {kernel[0], kernel[1], dilations[0], dilations[1], paddings[0] + 1, paddings[1] + 1}) < 1)
    fail(
        "im2col: kernel_size and dilation must be positive and padding non-negative, got "
        "kernel_size={}, dilation={}, padding={}",
        kernel_size, dilation, padding);
  Tensor windows = constant_pad_nd(input, {paddings[1], paddings[1], paddings[0], paddings[0]});
  for (const int64_t axis : {0, 1})
    windows =
        windows
            .unfold(input.dim() - 2 + axis, (kernel[axis] - 1) * dilations[axis] + 1, steps[axis])
            .slice(-1, 0, {}, dilations[axis]);
  return windows.movedim({-2, -1}, {-4, -3})
      .clone(MemoryFormat::Contiguous)
      .flatten(-5, -3)
      .flatten(-2);
}

}  // namespace rote

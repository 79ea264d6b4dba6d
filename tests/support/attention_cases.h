// Checks attention with every option, on any device, against a float64 CPU reference.
#pragma once

#include "support.h"

namespace rote::test {

enum class MaskKind : std::uint8_t { None, Padding, Boolean, Bias, LearnedBias };

struct AttentionCase {
  Index batch = 2;
  Index key_heads = 2;
  Index group_size = 1;
  Index queries = 20;
  Index keys = 20;
  Index width = 8;
  Index value_width = 8;
  bool is_causal = false;
  MaskKind mask = MaskKind::None;
  double dropout_p = 0;

  /// Returns a random case whose widths are multiples of `width_step`.
  static AttentionCase make_random(Random& random, Index max_length, Index width_step) {
    return {random.between(1, 2),
            random.between(1, 2),
            random.between(1, 3),
            random.between(1, max_length),
            random.between(1, max_length),
            width_step * random.between(1, 5),
            width_step * random.between(1, 5),
            random.random_bool(),
            static_cast<MaskKind>(random.between(0, 4)),
            random.random_bool() ? 0.25 : 0};
  }

  // Returns a bool mask or a float64 bias. `MaskKind::Boolean` masks all keys of the first query.
  Tensor sample_mask(Random& random) const {
    const Index heads = key_heads * group_size;
    if (mask == MaskKind::None) return {};
    if (mask == MaskKind::Padding) return arange(keys) < random.integers({batch, 1, 1, 1}, 1, keys);
    if (mask == MaskKind::Boolean)
      return (random.uniform({batch, 1, queries, keys}) > -0.5) &
             (arange(queries) > 0).unsqueeze(1);
    const Tensor bias = (random.uniform({heads, queries, keys}) * 16).round() / 8;
    return bias.masked_fill(bias < -1.5, -HUGE_VAL);
  }
};

/// Compares the output and the gradients with the reference. `create_graph` selects the
/// differentiable backward path.
inline void check_attention(const AttentionCase& c, Device device, Dtype dtype, double tolerance,
                            bool create_graph = false) {
  INFO(dtype, " batch=", c.batch, " key_heads=", c.key_heads, " group_size=", c.group_size,
       " queries=", c.queries, " keys=", c.keys, " widths=", c.width, ",", c.value_width,
       " is_causal=", c.is_causal, " mask=", static_cast<int>(c.mask), " dropout_p=", c.dropout_p);
  Random random(c.queries + c.keys);
  const Index heads = c.key_heads * c.group_size;
  const auto sample_operand = [&](Index head_count, Index length, Index width) {
    return random.uniform({c.batch, length, head_count, width}).to(dtype).transpose(1, 2);
  };
  const Tensors inputs = {
      sample_operand(heads, c.queries, c.width), sample_operand(c.key_heads, c.keys, c.width),
      sample_operand(c.key_heads, c.keys, c.value_width), c.sample_mask(random)};
  const Tensor grad = sample_operand(heads, c.queries, c.value_width);
  const std::size_t leaf_count = c.mask == MaskKind::LearnedBias ? 4 : 3;
  const auto copy_inputs = [&](Device target, Dtype target_dtype) {
    Tensors copies;
    for (const Tensor& input : inputs) {
      const Tensor copy =
          input.defined()
              ? input.to(target, input.is_floating_point() ? target_dtype : kBool).clone()
              : input;
      copies.push_back(copies.size() < leaf_count ? copy.requires_grad_() : copy);
    }
    return copies;
  };
  const Tensors x = copy_inputs(device, dtype);
  const auto attend = [&](const Tensor& query, const Tensor& value) {
    manual_seed(7);
    return scaled_dot_product_attention(query, x[1], value, x[3], c.dropout_p, c.is_causal, {},
                                        true);
  };
  const Tensor out = attend(x[0], x[2]);
  const Tensors actual = autograd::grad({out}, Tensors(x.begin(), x.begin() + leaf_count),
                                        {grad.to(device)}, create_graph, create_graph);

  const Tensors y = copy_inputs(kCPU, kFloat64);
  Tensor scores = y[0].matmul(y[1].repeat_interleave(c.group_size, 1).mT()) / std::sqrt(c.width);
  if (y[3].defined())
    scores = y[3].dtype() == kBool ? where(y[3], scores, -HUGE_VAL) : scores + y[3];
  if (c.is_causal)
    scores = where(arange(c.queries).unsqueeze(1) >= arange(c.keys), scores, -HUGE_VAL);
  const Tensor is_visible = scores.detach() > -HUGE_VAL;
  Tensor weights = where(is_visible, scores, -1e4).softmax(-1) * is_visible;
  if (c.dropout_p > 0) {
    // One-hot values reveal which attention weights dropout kept.
    Tensors parts;
    for (Index first = 0; first < c.keys; first += c.value_width) {
      const Tensor selectors = arange(c.keys).unsqueeze(1) == arange(c.value_width) + first;
      parts.push_back(attend(zeros_like(x[0]), empty_like(x[2]).copy_(selectors)).cpu() > 0);
    }
    const Tensor is_kept = cat(parts, 3).narrow(3, 0, c.keys);
    const auto count = is_visible.sum().item<double>();
    CHECK(std::abs(is_kept.sum().item<double>() - (1 - c.dropout_p) * count) <=
          2.5 * std::sqrt(count));
    weights = weights * is_kept / (1 - c.dropout_p);
  }
  const Tensor reference = weights.matmul(y[2].repeat_interleave(c.group_size, 1));
  CHECK_CLOSE(out.cpu(), reference, tolerance);
  const Tensors expected =
      autograd::grad({reference}, Tensors(y.begin(), y.begin() + leaf_count), {grad.to(kFloat64)});
  for (std::size_t i = 0; i < leaf_count; ++i) {
    INFO("gradient ", i);
    CHECK_CLOSE(actual[i].cpu(), expected[i], tolerance);
  }
}

}  // namespace rote::test

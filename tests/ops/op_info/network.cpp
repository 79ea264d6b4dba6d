// Any op that these references call has an OpInfo whose reference uses plain loops.
#include <algorithm>

#include "op_info.h"

namespace rote::test {
namespace {

std::string format_attribute(const Shape& values) { return to_string(IntArrayRef(values)); }
std::string format_attribute(bool value) { return value ? "true" : "false"; }

Tensor sample_optional(Random& random, const Shape& shape) {
  return random.between(0, 3) > 0 ? random.uniform(shape, 0.5, 1.5) : Tensor();
}

Tensor apply_affine(Tensor x, const Tensor& weight, const Tensor& bias, const Shape& shape) {
  if (weight.defined()) x = x * weight.view(shape);
  return bias.defined() ? x + bias.view(shape) : x;
}

Tensor reference_matmul(const Tensor& a, const Tensor& b) {
  if (a.dim() == 1) return reference_matmul(a.unsqueeze(0), b).squeeze(b.dim() == 1 ? -1 : -2);
  if (b.dim() == 1) return reference_matmul(a, b.unsqueeze(1)).squeeze(-1);
  return (a.unsqueeze(-1) * b.unsqueeze(-3)).sum(-2);
}

Sample sample_matmul(Random& random, Index scale) {
  const Index k = random.between(1, 5 * scale);
  const Shape batch = random.shape(2, 3);
  const auto operand = [&](Index rows, Index cols) {
    if (random.between(0, 5) == 0) return random.uniform({k});
    Shape shape(batch.begin() + random.between(0, std::ssize(batch)), batch.end());
    for (Index& extent : shape) extent = random.random_bool() ? extent : 1;
    shape.insert(shape.end(), {rows, cols});
    return random.uniform(shape);
  };
  return {{operand(random.between(1, 4 * scale), k), operand(k, random.between(1, 4 * scale))},
          [](const Tensors& x) { return reference_matmul(x[0], x[1]); }};
}

Sample sample_linear(Random& random, Index scale) {
  const Index in = random.between(1, 5 * scale);
  const Index out = random.between(1, 5 * scale);
  Shape shape = random.shape(2, 2 + scale);
  shape.push_back(in);
  return {{random.uniform(shape), random.uniform({out, in}), sample_optional(random, {out})},
          [](const Tensors& x) {
            return apply_affine(reference_matmul(x[0], x[1].t()), {}, x[2], {-1});
          }};
}

Tensor sample_images(Random& random, const Shape& shape, double centre = 0) {
  const Tensor values = random.uniform(shape, centre - 1, centre + 1);
  return shape.size() == 4 && random.random_bool() ? values.to(MemoryFormat::ChannelsLast) : values;
}

Tensor standardize(const Tensor& x, const Shape& axes, double eps) {
  const Tensor centred = x - x.mean(axes, true);
  return centred / (centred.square().mean(axes, true) + eps).sqrt();
}

Sample sample_batch_norm(Random& random, Index scale) {
  const Index channels = random.between(1, 3 * scale);
  Shape shape = {random.between(3, 4), channels};
  for (Index extra = random.between(scale == 1 ? 0 : 1, 2); extra > 0; --extra)
    shape.push_back(random.between(1, 2 * scale + 1));
  const bool training = random.random_bool();
  const auto reference = [=](const Tensors& x) {
    Shape axes = {0};
    Shape per_channel = {channels};
    for (Index axis = 2; axis < x[0].dim(); ++axis) {
      axes.push_back(axis);
      per_channel.push_back(1);
    }
    return apply_affine(
        training ? standardize(x[0], axes, 0.01)
                 : (x[0] - x[3].view(per_channel)) / (x[4].view(per_channel) + 0.01).sqrt(),
        x[1], x[2], per_channel);
  };
  return {{sample_images(random, shape, 1), sample_optional(random, {channels}),
           sample_optional(random, {channels}), random.uniform({channels}),
           random.uniform({channels}, 0.5, 2)},
          reference,
          {{"training", format_attribute(training)}, {"eps", "0.01"}}};
}

template <bool Centers>
Sample sample_row_norm(Random& random, Index scale) {
  Shape normalized = random.shape(1, 3);
  normalized.push_back(random.between(2, 6 * scale));
  Shape shape = random.shape(2, 3 * scale);
  shape.insert(shape.end(), normalized.begin(), normalized.end());
  const Shape axes = normalized.size() == 1 ? Shape{-1} : Shape{-1, -2};
  return {{random.uniform(shape), sample_optional(random, normalized),
           sample_optional(random, normalized)},
          [=](const Tensors& x) {
            return apply_affine(Centers ? standardize(x[0], axes, 0.01)
                                        : x[0] / (x[0].square().mean(axes, true) + 0.01).sqrt(),
                                x[1], x[2], normalized);
          },
          {{"normalized_shape", format_attribute(normalized)}, {"eps", "0.01"}}};
}

Sample sample_group_norm(Random& random, Index scale) {
  const Index groups = random.between(1, 3);
  const Index channels = groups * random.between(3, 3 + scale);
  Shape shape = {random.between(1, 3), channels};
  Shape per_channel = {channels};
  for (Index extra = random.between(0, 2); extra > 0; --extra) {
    shape.push_back(random.between(1, 2 * scale + 1));
    per_channel.push_back(1);
  }
  return {{sample_images(random, shape, 1), sample_optional(random, {channels}),
           sample_optional(random, {channels})},
          [=](const Tensors& x) {
            const Tensor rows = x[0].reshape({shape[0], groups, -1});
            return apply_affine(standardize(rows, {2}, 0.01).view(shape), x[1], x[2], per_channel);
          },
          {{"groups", std::to_string(groups)}, {"eps", "0.01"}}};
}

// tests/support/attention_cases.h has the other kinds of mask, and dropout.
Sample sample_attention(Random& random, Index scale) {
  const Index batch = random.between(1, 2);
  const Index key_heads = random.between(1, 2);
  const Index group_size = random.between(1, 2);
  const Index keys = random.between(1, 5 * scale);
  const Index width = random.between(1, 2 + scale);
  const bool is_causal = random.random_bool();
  const auto reference = [=](const Tensors& x) {
    const Tensor mask = tabulate({x[0].size(2), keys}, [&](const Shape& i) {
      return is_causal && i[1] > i[0] ? -HUGE_VAL : 0;
    });
    const Tensor scores =
        reference_matmul(x[0], x[1].repeat_interleave(group_size, 1).transpose(2, 3));
    return reference_matmul(
        (scores / std::sqrt(width) + (x[3].defined() ? mask + x[3] : mask)).softmax(3),
        x[2].repeat_interleave(group_size, 1));
  };
  return {{random.uniform({batch, key_heads * group_size, random.between(1, 5 * scale), width}),
           random.uniform({batch, key_heads, keys, width}),
           random.uniform({batch, key_heads, keys, random.between(1, 2 + scale)}),
           group_size > 1 ? random.uniform({batch, 1, 1, keys}) : Tensor()},
          reference,
          {{"is_causal", format_attribute(is_causal)}}};
}

Sample sample_cross_entropy(Random& random, Index scale) {
  const Index rows = random.between(1, 5 * scale);
  const Index classes = random.between(1, 6 * scale);
  const double smoothing = random.random_bool() ? 0.25 : 0;
  const std::string reduction = std::array{"none", "mean", "sum"}[random.between(0, 2)];
  const Tensor target = random.integers({rows}, -1, classes - 1);
  target[0] = 0;
  const auto reference = [=](const Tensors& x) {
    const Tensor weights = x[2].defined() ? x[2] : ones(classes, kFloat64);
    const Tensor hits = (x[1].unsqueeze(1) == arange(classes)).to(kFloat64) * weights;
    const Tensor smoothed_targets =
        hits * (1 - smoothing) +
        weights * (x[1].unsqueeze(1) != -1) * (smoothing / static_cast<double>(classes));
    const Tensor losses = -(smoothed_targets * x[0].log_softmax(1)).sum(1);
    if (reduction == "none") return losses.clone();
    return reduction == "sum" ? losses.sum() : losses.sum() / hits.sum();
  };
  return {{random.uniform({rows, classes}, -4, 4), target, sample_optional(random, {classes})},
          reference,
          {{"reduction", reduction},
           {"ignore_index", "-1"},
           {"label_smoothing", std::to_string(smoothing)}}};
}

}  // namespace

std::vector<OpInfo> get_network_op_infos() {
  return {{"matmul", sample_matmul},
          {"matmul_widened", sample_matmul, 0},
          {"linear", sample_linear},
          {"batch_norm", sample_batch_norm, 3},
          {"layer_norm", sample_row_norm<true>},
          {"rms_norm", sample_row_norm<false>},
          {"group_norm", sample_group_norm},
          {"attention", sample_attention},
          {"cross_entropy", sample_cross_entropy, 1}};
}

}  // namespace rote::test

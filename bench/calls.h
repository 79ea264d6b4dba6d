// A typical call of each function, at any size. sweep.cpp times them, and the tests check their
// derivatives, layouts and backends.
#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <tuple>

#include "compat.h"

namespace compat {

/// Matrices are [rows, cols], and images [batch, channels, edge, edge].
struct Extents {
  int64_t rows, cols, batch, channels, edge, depth;
};

// clang-format off
enum class In : uint8_t {
  Real, Positive, Unit, Integer, Mask, Row, Sorted, Rows, Permutation, Classes, Weights,
  Line, Image, Volume, Filters1, Filters2, Filters3, Channel, Heads, AttentionMask,
};

inline Tensor operand(In kind, const Extents& e, Values& values) {
  const int64_t c = e.channels;
  switch (kind) {
    case In::Real: return values.uniform({e.rows, e.cols}, 3);
    case In::Positive: return values.uniform({e.rows, e.cols}) + 2.1;
    case In::Unit: return values.uniform({e.rows, e.cols}, 0.45F) + 0.5;
    case In::Integer: return values.indices({e.rows, e.cols}, 30) + 1;
    case In::Mask: return values.uniform({e.rows, e.cols}) > 0;
    case In::Row: return values.uniform({e.cols});
    case In::Sorted: return std::get<0>(values.uniform({e.cols}, 3).sort());
    case In::Rows: return values.uniform({e.rows}).argsort();
    case In::Permutation: return values.uniform({e.rows, e.cols}).argsort();
    case In::Classes: return values.indices({e.rows}, e.cols);
    case In::Weights: return values.uniform({e.cols, e.cols}, 0.1F);
    case In::Line: return values.uniform({e.batch, c, e.edge * e.edge});
    case In::Image: return values.uniform({e.batch, c, e.edge, e.edge});
    case In::Volume: return values.uniform({e.batch, c, e.depth, e.depth, e.depth});
    case In::Filters1: return values.uniform({c, c, 3});
    case In::Filters2: return values.uniform({c, c, 3, 3});
    case In::Filters3: return values.uniform({c, c, 3, 3, 3});
    case In::Channel: return values.uniform({c}) + 2;
    case In::Heads: return values.uniform({e.batch, 2, 2 * e.edge, c});
    case In::AttentionMask: break;
  }
  return values.uniform({2 * e.edge, 2 * e.edge}) > -0.9;
}

using Operands = std::vector<Tensor>;

struct Call {
  std::string name;  ///< The function name, optionally followed by a dash and the variant.
  std::vector<In> operands;
  std::function<Tensor(const Operands&)> run;
  bool is_random = false;
};

#define CALL(...) [](const Operands& x) -> Tensor { return __VA_ARGS__; }
#define FIRST(...) CALL(std::get<0>(__VA_ARGS__))
#define UNARY(name, kind) {#name, {kind}, CALL(tx::name(x[0]))}
#define BINARY(name, first, second) {#name, {first, second}, CALL(tx::name(x[0], x[1]))}
#define WITH(name, kind, ...) {#name, {kind}, CALL(tx::name(x[0], __VA_ARGS__))}

inline std::vector<Call> elementwise_calls() {
  using enum In;
  return {
      UNARY(neg, Real), UNARY(abs, Real), UNARY(sign, Real), UNARY(square, Real), UNARY(reciprocal, Positive),
      UNARY(deg2rad, Real), UNARY(rad2deg, Real), UNARY(floor, Real), UNARY(ceil, Real), UNARY(trunc, Real),
      UNARY(round, Real), UNARY(frac, Real), UNARY(isnan, Real), UNARY(isinf, Real), UNARY(isposinf, Real),
      UNARY(isneginf, Real), UNARY(isfinite, Real), UNARY(signbit, Real), UNARY(logical_not, Mask), UNARY(bitwise_not, Integer),
      UNARY(sqrt, Positive), UNARY(rsqrt, Positive), UNARY(exp, Real), UNARY(exp2, Real), UNARY(expm1, Real),
      UNARY(log, Positive), UNARY(log1p, Positive), UNARY(log2, Positive), UNARY(log10, Positive), UNARY(erf, Real),
      UNARY(erfc, Real), UNARY(erfinv, Unit), UNARY(lgamma, Positive), UNARY(digamma, Positive), UNARY(sin, Real),
      UNARY(cos, Real), UNARY(tan, Unit), UNARY(sinh, Real), UNARY(cosh, Real), UNARY(tanh, Real), UNARY(asin, Unit),
      UNARY(acos, Unit), UNARY(atan, Real), UNARY(asinh, Real), UNARY(acosh, Positive), UNARY(atanh, Unit),
      UNARY(relu, Real), UNARY(relu6, Real), UNARY(selu, Real), UNARY(sigmoid, Real), UNARY(log_sigmoid, Real),
      UNARY(silu, Real), UNARY(mish, Real), UNARY(hardswish, Real), UNARY(hardsigmoid, Real), UNARY(gelu, Real),
      UNARY(leaky_relu, Real), UNARY(elu, Real), UNARY(softplus, Real), UNARY(hardtanh, Real), UNARY(glu, Real),
      UNARY(nan_to_num, Real), WITH(clamp, Real, -1, 1), WITH(clamp_min, Real, 0.5), WITH(clamp_max, Real, 0.5),
      BINARY(add, Real, Real), BINARY(sub, Real, Real), BINARY(mul, Real, Real), BINARY(div, Real, Positive),
      BINARY(floor_divide, Real, Positive), BINARY(remainder, Real, Positive), BINARY(fmod, Real, Positive),
      BINARY(copysign, Real, Real), BINARY(maximum, Real, Real), BINARY(minimum, Real, Real), BINARY(fmax, Real, Real),
      BINARY(fmin, Real, Real), BINARY(eq, Real, Real), BINARY(ne, Real, Real), BINARY(lt, Real, Real), BINARY(le, Real, Real),
      BINARY(gt, Real, Real), BINARY(ge, Real, Real), BINARY(logical_and, Mask, Mask), BINARY(logical_or, Mask, Mask),
      BINARY(logical_xor, Mask, Mask), BINARY(gcd, Integer, Integer), BINARY(lcm, Integer, Integer), BINARY(bitwise_and, Integer, Integer),
      BINARY(bitwise_or, Integer, Integer), BINARY(bitwise_xor, Integer, Integer), BINARY(bitwise_left_shift, Integer, Integer),
      BINARY(bitwise_right_shift, Integer, Integer), BINARY(pow, Positive, Real), BINARY(hypot, Real, Real), BINARY(atan2, Real, Real),
      BINARY(ldexp, Real, Real), BINARY(logaddexp, Real, Real), BINARY(xlogy, Real, Positive), BINARY(isclose, Real, Real),
      BINARY(prelu, Image, Channel),
      {"add-row", {Real, Row}, CALL(x[0] + x[1])},
      {"add-number", {Real}, CALL(x[0] + 2)},
      {"add-int64", {Integer, Integer}, CALL(x[0] + x[1])},
      {"remainder-int64", {Integer, Integer}, CALL(x[0] % x[1])},
      {"pow-square", {Real}, CALL(x[0].pow(2))},
      {"pow-number", {Positive}, CALL(x[0].pow(1.7))},
      {"gelu-tanh", {Real}, CALL(tx::gelu(x[0], "tanh"))},
      {"lerp", {Real, Real, Unit}, CALL(tx::lerp(x[0], x[1], x[2]))},
      {"addcmul", {Real, Real, Real}, CALL(tx::addcmul(x[0], x[1], x[2], 0.5))},
      {"addcdiv", {Real, Real, Positive}, CALL(tx::addcdiv(x[0], x[1], x[2], 0.5))},
      {"where", {Real, Real, Mask}, CALL(tx::where(x[2], x[0], x[1]))},
      {"masked_fill", {Real, Mask}, CALL(x[0].masked_fill(x[1], 2))},
      {"add_n", {Real, Real, Real, Real}, CALL(add_all(x))},
  };
}

inline std::vector<Call> reduction_calls() {
  using enum In;
  return {
      UNARY(sum, Real), UNARY(mean, Real), UNARY(max, Real), UNARY(min, Real), UNARY(norm, Real), UNARY(median, Real),
      UNARY(trace, Real), UNARY(any, Mask), UNARY(all, Mask), UNARY(count_nonzero, Real), UNARY(argsort, Real),
      WITH(amax, Real, 1), WITH(amin, Real, 0), WITH(argmax, Real, 1), WITH(argmin, Real, 0), WITH(logsumexp, Real, 1),
      WITH(cumsum, Real, 1), WITH(softmax, Real, 1), WITH(log_softmax, Real, 1),
      BINARY(bucketize, Real, Sorted),
      {"sum-rows", {Real}, CALL(x[0].sum(1))},
      {"sum-columns", {Real}, CALL(x[0].sum(0))},
      {"prod", {Real}, CALL((x[0] * 0.01 + 1).prod(1))},
      {"cumprod", {Real}, CALL((x[0] * 0.01 + 1).cumprod(1))},
      {"cumsum-columns", {Real}, CALL(x[0].cumsum(0))},
      {"var", {Real}, CALL(x[0].var(1, true, false))},
      {"std", {Real}, CALL(x[0].std(0, true, false))},
      {"norm-rows", {Real}, CALL(x[0].norm(2, 1))},
      {"max-rows", {Real}, FIRST(x[0].max(1))},
      {"sort", {Real}, FIRST(x[0].sort(1))},
      {"topk", {Real}, FIRST(x[0].topk(3, 1))},
      {"kthvalue", {Real}, FIRST(x[0].kthvalue(3, 1))},
      {"median-rows", {Real}, FIRST(x[0].median(1))},
      {"unique", {Integer}, CALL(unique_values(x[0]))},
      {"bincount", {Integer}, CALL(x[0].flatten().bincount())},
      {"searchsorted", {Real, Sorted}, CALL(tx::searchsorted(x[1], x[0]))},
      {"equal", {Real}, CALL(tx::full({}, x[0].equal(x[0].detach()), x[0].device()))},
      {"allclose", {Real}, CALL(tx::full({}, x[0].allclose(x[0].detach()), x[0].device()))},
  };
}

inline std::vector<Call> data_movement_calls() {
  using enum In;
  using tx::indexing::Slice;
  return {
      UNARY(clone, Real), UNARY(tril, Real), UNARY(triu, Real), UNARY(nonzero, Mask), UNARY(diag, Row), UNARY(zeros_like, Real),
      UNARY(diagonal, Real), WITH(flip, Real, {0, 1}), WITH(roll, Real, 2, 1), WITH(tile, Real, {2, 1}), WITH(one_hot, Classes, -1),
      WITH(repeat_interleave, Real, 2, 1), WITH(constant_pad_nd, Image, {1, 2, 2, 1}), WITH(im2col, Image, {2, 2}, {1, 1}, {0, 0}, {2, 2}),
      WITH(transpose, Real, 0, 1), WITH(select, Real, 0, 1), WITH(narrow, Real, 1, 1, 2), WITH(unsqueeze, Real, 1), WITH(reshape, Real, -1),
      BINARY(masked_select, Real, Mask), BINARY(take, Real, Permutation), BINARY(embedding, Real, Rows),
      {"arange", {Real}, CALL(tx::arange(x[0].numel(), x[0].options()))},
      {"linspace", {Real}, CALL(tx::linspace(0, 1, x[0].numel(), x[0].options()))},
      {"eye", {Real}, CALL(tx::eye(x[0].size(0), x[0].options()))},
      {"unfold", {Real}, CALL(x[0].unfold(1, 3, 2))},
      {"cat", {Real, Real}, CALL(tx::cat(x, 1))},
      {"stack", {Real, Real, Real}, CALL(tx::stack(x))},
      {"chunk", {Real}, CALL(x[0].chunk(2, 1)[1])},
      {"pad-reflect", {Image}, CALL(tx::pad(x[0], {1, 2, 2, 1}, "reflect"))},
      {"pad-replicate", {Image}, CALL(tx::pad(x[0], {1, 2, 2, 1}, "replicate"))},
      {"index_select", {Real, Rows}, CALL(x[0].index_select(0, x[1]))},
      {"index_add", {Real, Rows, Real}, CALL(x[0].index_add(0, x[1], x[2]))},
      {"index_copy", {Real, Rows, Real}, CALL(x[0].index_copy(0, x[1], x[2]))},
      {"gather", {Real, Permutation}, CALL(x[0].gather(1, x[1]))},
      {"scatter", {Real, Permutation, Real}, CALL(x[0].scatter(1, x[1], x[2]))},
      {"scatter_add", {Real, Permutation, Real}, CALL(x[0].scatter_add(1, x[1], x[2]))},
      {"index-slices", {Real}, CALL(x[0].index({Slice(1), Slice(0, -1, 2)}))},
      {"index-mask", {Real, Mask}, CALL(x[0].index({x[1]}))},
      {"index-pairs", {Real, Rows, Classes}, CALL(x[0].index({x[1], x[2]}))},
      {"index_put", {Real, Mask}, CALL(x[0].clone().index_put_({x[1]}, 2))},
      {"rand_like", {Real}, CALL(tx::rand_like(x[0])), true},
      {"randn_like", {Real}, CALL(tx::randn_like(x[0])), true},
      {"randint_like", {Integer}, CALL(tx::randint_like(x[0], 100)), true},
      {"randperm", {Integer}, CALL(tx::randperm(x[0].numel(), x[0].options())), true},
      {"bernoulli", {Unit}, CALL(x[0].detach().bernoulli()), true},
      {"multinomial", {Unit}, CALL(x[0].multinomial(3)), true},
      {"dropout", {Real}, CALL(tx::dropout(x[0], 0.3, true)), true},
      {"feature_dropout", {Image}, CALL(tx::feature_dropout(x[0], 0.3, true)), true},
  };
}

inline std::vector<Call> network_calls() {
  using enum In;
  return {
      BINARY(matmul, Real, Weights), BINARY(mv, Real, Row), BINARY(dot, Row, Row), BINARY(outer, Row, Row),
      BINARY(conv1d, Line, Filters1), BINARY(conv2d, Image, Filters2), BINARY(conv3d, Volume, Filters3),
      BINARY(conv_transpose1d, Line, Filters1), BINARY(conv_transpose2d, Image, Filters2), BINARY(conv_transpose3d, Volume, Filters3),
      WITH(max_pool1d, Line, 2), WITH(max_pool2d, Image, 2), WITH(max_pool3d, Volume, 2),
      WITH(avg_pool1d, Line, 2), WITH(avg_pool2d, Image, 2), WITH(avg_pool3d, Volume, 2),
      WITH(adaptive_avg_pool1d, Line, 3), WITH(adaptive_avg_pool2d, Image, {3, 3}), WITH(adaptive_avg_pool3d, Volume, {2, 2, 2}),
      BINARY(mse_loss, Real, Real), BINARY(l1_loss, Real, Real), BINARY(smooth_l1_loss, Real, Real), BINARY(huber_loss, Real, Real),
      BINARY(binary_cross_entropy, Unit, Unit), BINARY(binary_cross_entropy_with_logits, Real, Unit), BINARY(kl_div, Real, Unit),
      BINARY(nll_loss, Real, Classes), BINARY(cosine_similarity, Real, Real),
      {"cross_entropy", {Real, Classes}, CALL(compat::cross_entropy(x[0], x[1]))},
      {"cross_entropy-soft", {Real, Unit}, CALL(compat::cross_entropy(x[0], x[1]))},
      {"linear", {Real, Weights, Row}, CALL(tx::linear(x[0], x[1], x[2]))},
      {"addmm", {Real, Weights, Real}, CALL(tx::addmm(x[2], x[0], x[1]))},
      {"bmm", {Line, Line}, CALL(x[0].bmm(x[1].mT()))},
      {"einsum", {Heads, Heads}, CALL(tx::einsum("bhid,bhjd->bhij", x))},
      {"adaptive_max_pool2d", {Image}, FIRST(tx::adaptive_max_pool2d(x[0], {3, 3}))},
      {"interpolate-nearest", {Image}, CALL(upsample_2x(x[0], "nearest"))},
      {"interpolate-bilinear", {Image}, CALL(upsample_2x(x[0], "bilinear"))},
      {"interpolate-bicubic", {Image}, CALL(upsample_2x(x[0], "bicubic"))},
      {"batch_norm", {Image, Channel, Channel}, CALL(compat::batch_norm(x[0], x[1], x[2], {}, {}))},
      {"instance_norm", {Image, Channel, Channel}, CALL(compat::instance_norm(x[0], x[1], x[2]))},
      {"group_norm", {Image, Channel, Channel}, CALL(tx::group_norm(x[0], 2, x[1], x[2]))},
      {"layer_norm", {Real, Row, Row}, CALL(tx::layer_norm(x[0], x[0].size(1), x[1], x[2]))},
      {"rms_norm", {Real, Row}, CALL(tx::rms_norm(x[0], x[0].size(1), x[1], 1e-6))},
      {"scaled_dot_product_attention", {Heads, Heads, Heads}, CALL(tx::scaled_dot_product_attention(x[0], x[1], x[2], {}, 0, true))},
      {"scaled_dot_product_attention-mask", {Heads, Heads, Heads, AttentionMask}, CALL(tx::scaled_dot_product_attention(x[0], x[1], x[2], x[3]))},
  };
}
// clang-format on

#undef CALL
#undef FIRST
#undef UNARY
#undef BINARY
#undef WITH

/// The calls that are not element-wise.
inline std::vector<Call> composed_calls() {
  std::vector<Call> all;
  for (const auto& family : {reduction_calls(), data_movement_calls(), network_calls()})
    all.insert(all.end(), family.begin(), family.end());
  return all;
}

inline std::vector<Call> all_calls() {
  std::vector<Call> all = elementwise_calls();
  std::ranges::move(composed_calls(), std::back_inserter(all));
  return all;
}

}  // namespace compat

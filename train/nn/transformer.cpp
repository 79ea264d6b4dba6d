#include "rote/nn/transformer.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/fail.h"
#include "rote/creation.h"
#include "rote/grad_mode.h"

namespace rote::nn {
namespace {

// Returns the additive mask for scores of shape [batch, heads, queries, keys]. The fused op applies
// the causal mask itself.
Tensor make_attention_bias(const AttentionMasks& masks, const Tensor& query, int64_t keys,
                           bool includes_causal) {
  Tensor total;
  const auto include = [&](const Tensor& mask) {
    const Tensor attn_bias = mask.dtype() == kBool ? where(mask, -HUGE_VAL, query.new_zeros({}))
                                                   : mask.to(query.dtype());
    total = total.defined() ? total + attn_bias : attn_bias;
  };
  if (const Tensor& mask = masks.attn_mask; mask.defined())
    include(mask.dim() == 3 ? mask.unflatten(0, {query.size(0), query.size(1)}) : mask);
  if (masks.key_padding_mask.defined())
    include(masks.key_padding_mask.reshape({query.size(0), 1, 1, keys}));
  if (masks.is_causal && includes_causal)
    include(query.new_ones({query.size(2), keys}, kBool).triu(1));
  return total;
}

// The attention weights, averaged over the heads. A row whose keys are all masked has zeros.
Tensor compute_mean_weights(const Tensor& query, const Tensor& key, const Tensor& attn_bias) {
  const Tensor scores = (query / std::sqrt(query.size(3))).matmul(key.mT());
  if (!attn_bias.defined()) return scores.softmax(-1).mean(1);
  const Tensor is_masked = attn_bias.isneginf().all(-1, true);
  return where(is_masked, 0, (scores + where(is_masked, 0, attn_bias)).softmax(-1)).mean(1);
}

Linear register_projections(MultiheadAttention& attention, int64_t width) {
  const MultiheadAttentionOptions& options = attention.options;
  if (attention.num_heads < 1 || width % attention.num_heads != 0)
    fail("MultiheadAttention: embed_dim={} must be divisible by num_heads={}", width,
         attention.num_heads);
  const auto make = [&](const char* name, int64_t rows, int64_t columns) {
    return attention.register_parameter(
        name, init::xavier_uniform_(empty({rows, columns > 0 ? columns : width})));
  };
  if (std::ranges::all_of(std::array{options.kdim, options.vdim}, [&](int64_t input_dim) {
        return input_dim == 0 || input_dim == width;
      })) {
    attention.in_proj_weight = make("in_proj_weight", 3 * width, width);
  } else {
    attention.q_proj_weight = make("q_proj_weight", width, width);
    attention.k_proj_weight = make("k_proj_weight", width, options.kdim);
    attention.v_proj_weight = make("v_proj_weight", width, options.vdim);
  }
  if (options.bias)
    attention.in_proj_bias = attention.register_parameter("in_proj_bias", zeros(3 * width));
  Linear out = attention.register_module("out_proj", Linear(width, width, {.bias = options.bias}));
  if (options.bias) init::constant_(out.bias, 0);
  return out;
}

}  // namespace

MultiheadAttention::MultiheadAttention(int64_t embed_dim, int64_t heads,
                                       const MultiheadAttentionOptions& settings)
    : Callable(formatted("MultiheadAttention({}, {})", embed_dim, heads)),
      num_heads(heads),
      options(settings),
      out_proj(register_projections(*this, embed_dim)) {}

TensorPair MultiheadAttention::forward(const Tensor& query, const Tensor& key, const Tensor& value,
                                       const AttentionMasks& masks, bool need_weights) const {
  if ((query.dim() != 2 && query.dim() != 3) || key.dim() != query.dim() ||
      value.dim() != query.dim())
    fail(
        "MultiheadAttention: the inputs must be all 2-D or all 3-D: query is {}, key is "
        "{}, value is {}",
        query.spec(), key.spec(), value.spec());
  const bool is_batched = query.dim() == 3;
  const int64_t width = out_proj.weight.size(0);
  std::vector<Tensor> qkv = {query, key, value};
  if (in_proj_weight.defined() && query.is_same(key) && key.is_same(value)) {
    qkv = linear(query, in_proj_weight, in_proj_bias).chunk(3, -1);
  } else {
    for (int64_t i = 0; i < 3; ++i) {
      const auto select_projection = [&](const Tensor& packed) {
        return packed.defined() ? packed.narrow(0, i * width, width) : packed;
      };
      qkv[i] = linear(qkv[i],
                      in_proj_weight.defined()
                          ? select_projection(in_proj_weight)
                          : std::array{q_proj_weight, k_proj_weight, v_proj_weight}[i],
                      select_projection(in_proj_bias));
    }
  }
  for (Tensor& projection : qkv)
    projection = (!is_batched           ? projection.unsqueeze(0)
                  : options.batch_first ? projection
                                        : projection.transpose(0, 1))
                     .unflatten(2, {num_heads, width / num_heads})
                     .transpose(1, 2);

  const Tensor attn_bias = make_attention_bias(masks, qkv[0], qkv[1].size(2), need_weights);
  const Tensor heads = scaled_dot_product_attention(
      qkv[0], qkv[1], qkv[2], attn_bias, is_training() ? options.dropout : 0, masks.is_causal);
  const Tensor output = out_proj(
      (is_batched && !options.batch_first ? heads.permute({2, 0, 1, 3}) : heads.transpose(1, 2))
          .flatten(2));
  const Tensor weights = need_weights ? compute_mean_weights(qkv[0], qkv[1], attn_bias) : Tensor();
  return is_batched ? TensorPair(output, weights)
                    : TensorPair(output[0], need_weights ? weights[0] : weights);
}

TransformerLayer::TransformerLayer(Module& owner, int64_t d_model, int64_t nhead,
                                   const TransformerOptions& options, bool decodes)
    : options_(options) {
  const MultiheadAttentionOptions attention_options = {
      .dropout = options.dropout, .bias = options.bias, .batch_first = options.batch_first};
  attentions_.push_back(
      owner.register_module("self_attn", MultiheadAttention(d_model, nhead, attention_options)));
  if (decodes)
    attentions_.push_back(owner.register_module(
        "multihead_attn", MultiheadAttention(d_model, nhead, attention_options)));
  linears_.push_back(owner.register_module(
      "linear1", Linear(d_model, options.dim_feedforward, {.bias = options.bias})));
  linears_.push_back(owner.register_module(
      "linear2", Linear(options.dim_feedforward, d_model, {.bias = options.bias})));
  while (norms_.size() <= attentions_.size())
    norms_.push_back(owner.register_module(
        formatted("norm{}", norms_.size() + 1),
        LayerNorm(d_model, {.eps = options.layer_norm_eps, .bias = options.bias})));
}

Tensor TransformerLayer::run(Tensor x, const Tensor& memory, ArrayRef<AttentionMasks> masks,
                             bool training) const {
  for (std::size_t block = 0; block < norms_.size(); ++block) {
    const Tensor block_input = options_.norm_first ? norms_[block](x) : x;
    const Tensor& source = block == 0 ? block_input : memory;
    const Tensor block_output =
        block < attentions_.size()
            ? std::get<0>(attentions_[block](block_input, source, source, masks[block]))
            : linears_[1](dropout(options_.activation(linears_[0](block_input)), options_.dropout,
                                  training));
    x = dropout(block_output, options_.dropout, training) + x;
    if (!options_.norm_first) x = norms_[block](x);
  }
  return x;
}

}  // namespace rote::nn

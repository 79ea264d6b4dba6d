// GPT-2, with the parameter names of its published weights.
#pragma once

#include <rote/rote.h>

namespace gpt2 {

using namespace rote;

struct Config {
  int64_t vocabulary, positions, width, layers, heads;
};

/// One layer's cached keys and values, as [2, batch, heads, capacity, head width].
struct KvCache {
  Tensor buffer;
  int64_t length = 0;
};

struct Attention : nn::Module {
  explicit Attention(const Config& config)
      : heads(config.heads),
        in(register_module("c_attn", nn::Linear(config.width, 3 * config.width))),
        out(register_module("c_proj", nn::Linear(config.width, config.width))) {}

  // After the first call with a `cache`, `x` must hold a single token.
  Tensor forward(const Tensor& x, KvCache* cache) const {
    const Tensor qkv = in(x).unflatten(2, {3, heads, -1}).permute({2, 0, 3, 1, 4});
    Tensor keys_values = qkv.slice(0, 1);
    if (cache != nullptr) {
      cache->buffer.narrow(3, cache->length, x.size(1)) = keys_values;
      keys_values = cache->buffer.narrow(3, 0, cache->length += x.size(1));
    }
    return out(
        scaled_dot_product_attention(qkv[0], keys_values[0], keys_values[1], {}, 0, x.size(1) > 1)
            .transpose(1, 2)
            .flatten(2));
  }

  int64_t heads;
  nn::Linear in, out;
};

struct Block : nn::Module {
  explicit Block(const Config& config)
      : norm1(register_module("ln_1", nn::LayerNorm(config.width))),
        attention(register_module("attn", Attention(config))),
        norm2(register_module("ln_2", nn::LayerNorm(config.width))) {
    mlp.push_back("c_fc", nn::Linear(config.width, 4 * config.width));
    mlp.push_back("act", nn::GELU("tanh"));
    mlp.push_back("c_proj", nn::Linear(4 * config.width, config.width));
  }

  Tensor forward(Tensor x, KvCache* cache) const {
    x = attention.forward(norm1(x), cache) + x;
    return mlp(norm2(x)) + x;
  }

  nn::LayerNorm norm1;
  Attention attention;
  nn::LayerNorm norm2;
  nn::Sequential mlp = register_module("mlp", nn::Sequential());
};

struct Model : nn::Module {
  explicit Model(const Config& settings) : config(settings) {}

  /// With `caches`, returns the logits of the last position only.
  Tensor forward(const Tensor& tokens, std::vector<KvCache>* caches = nullptr) const {
    const int64_t start = caches != nullptr ? caches->front().length : 0;
    Tensor x = token_embedding(tokens) + position_embedding.weight.narrow(0, start, tokens.size(1));
    for (std::size_t i = 0; i < blocks.size(); ++i)
      x = blocks[i].forward(x, caches != nullptr ? &(*caches)[i] : nullptr);
    return linear(norm(caches != nullptr ? x.select(1, -1) : x), token_embedding.weight);
  }

  std::vector<KvCache> make_caches(int64_t capacity) const {
    std::vector<KvCache> caches(blocks.size());
    for (KvCache& cache : caches)
      cache.buffer = token_embedding.weight.new_empty(
          {2, 1, config.heads, capacity, config.width / config.heads});
    return caches;
  }

  Config config;
  // Tied to the output projection: the row-sparse gradient is added to that layer's dense one.
  nn::Embedding token_embedding =
      register_module("wte", nn::Embedding(config.vocabulary, config.width, {.sparse = true}));
  nn::Embedding position_embedding =
      register_module("wpe", nn::Embedding(config.positions, config.width));
  nn::ModuleList<Block> blocks = register_module("h", nn::ModuleList<Block>(config.layers, config));
  nn::LayerNorm norm = register_module("ln_f", nn::LayerNorm(config.width));
};

/// Converts weights between the published layout and the model's, in either direction. The
/// published layout transposes each block's matrices, and may include masks and a copy of the
/// output projection.
inline NamedTensors convert_weights(const NamedTensors& tensors) {
  NamedTensors result;
  for (const auto& [full_name, tensor] : tensors) {
    constexpr std::string_view kPrefix = "transformer.";
    const std::string name = full_name.substr(full_name.starts_with(kPrefix) ? kPrefix.size() : 0);
    if (!name.ends_with(".attn.bias") && !name.ends_with(".masked_bias") &&
        name != "lm_head.weight")
      result.emplace_back(name, name.starts_with("h.") ? tensor.t() : tensor);
  }
  return result;
}

}  // namespace gpt2

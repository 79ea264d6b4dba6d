#pragma once

#include "rote/nn/stateless.h"

#pragma GCC visibility push(default)
namespace rote::nn {

/// As in PyTorch's modules, true in a bool mask excludes a key. Other masks are added to the
/// scores.
struct AttentionMasks {
  Tensor attn_mask = {};         ///< [queries, keys], or [batch * heads, queries, keys].
  Tensor key_padding_mask = {};  ///< [batch, keys].
  bool is_causal = false;
};

struct MultiheadAttentionOptions {
  double dropout = 0;
  bool bias = true;
  int64_t kdim = 0;  ///< `kdim` and `vdim` default to embed_dim.
  int64_t vdim = 0;
  bool batch_first = false;
};

struct MultiheadAttention : Callable<MultiheadAttention> {
  MultiheadAttention(int64_t embed_dim, int64_t heads,
                     const MultiheadAttentionOptions& settings = {});
  /// Returns the output and, with `need_weights`, the pre-dropout weights averaged over the heads.
  TensorPair forward(const Tensor& query, const Tensor& key, const Tensor& value,
                     const AttentionMasks& masks = {}, bool need_weights = false) const;

  int64_t num_heads;
  MultiheadAttentionOptions options;
  Tensor in_proj_weight;  ///< If kdim or vdim differs from embed_dim, the next three are used.
  Tensor q_proj_weight, k_proj_weight, v_proj_weight;
  Tensor in_proj_bias;
  Linear out_proj;
};

struct TransformerOptions {
  int64_t dim_feedforward = 2048;
  double dropout = 0.1;
  Functional activation = ReLU();
  double layer_norm_eps = 1e-5;
  bool batch_first = false;
  bool norm_first = false;
  bool bias = true;
};

/// Base of the encoder and decoder layers: attention blocks, then a feed-forward block, each with a
/// norm.
class TransformerLayer {
 protected:
  TransformerLayer(Module& owner, int64_t d_model, int64_t nhead, const TransformerOptions& options,
                   bool decodes);
  Tensor run(Tensor x, const Tensor& memory, ArrayRef<AttentionMasks> masks, bool training) const;

 private:
  TransformerOptions options_;
  std::vector<MultiheadAttention> attentions_;
  std::vector<Linear> linears_;
  std::vector<LayerNorm> norms_;
};

struct TransformerEncoderLayer : Callable<TransformerEncoderLayer>, TransformerLayer {
  TransformerEncoderLayer(int64_t d_model, int64_t nhead, const TransformerOptions& options = {})
      : Callable("TransformerEncoderLayer"),
        TransformerLayer(*this, d_model, nhead, options, false) {}
  Tensor forward(const Tensor& src, const AttentionMasks& masks = {}) const {
    return run(src, {}, masks, is_training());
  }
};

struct TransformerDecoderLayer : Callable<TransformerDecoderLayer>, TransformerLayer {
  TransformerDecoderLayer(int64_t d_model, int64_t nhead, const TransformerOptions& options = {})
      : Callable("TransformerDecoderLayer"),
        TransformerLayer(*this, d_model, nhead, options, true) {}
  Tensor forward(const Tensor& tgt, const Tensor& memory, const AttentionMasks& tgt_masks = {},
                 const AttentionMasks& memory_masks = {}) const {
    return run(tgt, memory, {tgt_masks, memory_masks}, is_training());
  }
};

template <class Layer>
struct TransformerStack : Callable<TransformerStack<Layer>> {
  TransformerStack(int64_t d_model, int64_t nhead, int64_t num_layers,
                   const TransformerOptions& options = {}, std::optional<LayerNorm> last_norm = {})
      : layers(this->register_module("layers",
                                     ModuleList<Layer>(num_layers, d_model, nhead, options))),
        norm(std::move(last_norm)) {
    if (norm) this->register_module("norm", *norm);
  }

  /// Forwards `rest` to every layer.
  template <class... Rest>
  Tensor forward(Tensor x, const Rest&... rest) const {
    for (const Layer& layer : layers) x = layer(x, rest...);
    return norm ? (*norm)(x) : x;
  }

  ModuleList<Layer> layers;
  std::optional<LayerNorm> norm;
};

using TransformerEncoder = TransformerStack<TransformerEncoderLayer>;
using TransformerDecoder = TransformerStack<TransformerDecoderLayer>;

}  // namespace rote::nn
#pragma GCC visibility pop

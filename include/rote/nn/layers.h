// Layers with parameters, which have PyTorch's names and initialisation.
#pragma once

#include "rote/nn/module.h"

#pragma GCC visibility push(default)
namespace rote::nn {

/// A single size for all axes, or one size per axis.
struct Sizes : Dims {
  Sizes() = default;
  Sizes(int64_t all) : Dims({all}) {}
  Sizes(std::initializer_list<int64_t> each) : Dims(each) {}
};

struct LinearOptions {
  bool bias = true;
  Tensor weight = {};  ///< An existing weight to share (weight tying).
};

struct Linear : Callable<Linear> {
  Linear(int64_t in_features, int64_t out_features, const LinearOptions& options = {});
  Tensor forward(const Tensor& input) const;

  Tensor weight;
  Tensor bias;
};

struct ConvOptions {
  Sizes stride = 1;
  Sizes padding = 0;
  Sizes output_padding = 0;  ///< Transposed convolutions only.
  Sizes dilation = 1;
  int64_t groups = 1;
  bool bias = true;
};

template <int Axes, bool Transposed>
struct Convolution : Callable<Convolution<Axes, Transposed>> {
  Convolution(int64_t in_channels, int64_t out_channels, const Sizes& kernel_size,
              ConvOptions settings = {});
  Tensor forward(const Tensor& input) const;

  ConvOptions options;
  Tensor weight;
  Tensor bias;
};

using Conv1d = Convolution<1, false>;
using Conv2d = Convolution<2, false>;
using Conv3d = Convolution<3, false>;
using ConvTranspose1d = Convolution<1, true>;
using ConvTranspose2d = Convolution<2, true>;
using ConvTranspose3d = Convolution<3, true>;

struct BatchNormOptions {
  double eps = 1e-5;
  double momentum = 0.1;
  bool affine = true;
  bool track_running_stats = true;
};

struct InstanceNormOptions {
  double eps = 1e-5;
  double momentum = 0.1;
  bool affine = false;
  bool track_running_stats = false;
};

template <int Axes, class Options>
struct ChannelNorm : Callable<ChannelNorm<Axes, Options>> {
  explicit ChannelNorm(int64_t num_features, const Options& settings = {});
  Tensor forward(const Tensor& input) const;

  Options options;
  Tensor weight;
  Tensor bias;
  Tensor running_mean;
  Tensor running_var;
  Tensor num_batches_tracked;
};

using BatchNorm1d = ChannelNorm<1, BatchNormOptions>;
using BatchNorm2d = ChannelNorm<2, BatchNormOptions>;
using BatchNorm3d = ChannelNorm<3, BatchNormOptions>;
using InstanceNorm1d = ChannelNorm<1, InstanceNormOptions>;
using InstanceNorm2d = ChannelNorm<2, InstanceNormOptions>;
using InstanceNorm3d = ChannelNorm<3, InstanceNormOptions>;

struct LayerNormOptions {
  double eps = 1e-5;
  bool elementwise_affine = true;
  bool bias = true;
};

struct LayerNorm : Callable<LayerNorm> {
  explicit LayerNorm(IntArrayRef shape, const LayerNormOptions& settings = {});
  Tensor forward(const Tensor& input) const;

  Dims normalized_shape;
  LayerNormOptions options;
  Tensor weight;
  Tensor bias;
};

struct RMSNormOptions {
  std::optional<double> eps = {};
  bool elementwise_affine = true;
};

struct RMSNorm : Callable<RMSNorm> {
  explicit RMSNorm(IntArrayRef shape, const RMSNormOptions& settings = {});
  Tensor forward(const Tensor& input) const;

  Dims normalized_shape;
  RMSNormOptions options;
  Tensor weight;
};

struct GroupNormOptions {
  double eps = 1e-5;
  bool affine = true;
};

struct GroupNorm : Callable<GroupNorm> {
  GroupNorm(int64_t groups, int64_t num_channels, const GroupNormOptions& settings = {});
  Tensor forward(const Tensor& input) const;

  int64_t num_groups;
  GroupNormOptions options;
  Tensor weight;
  Tensor bias;
};

struct EmbeddingOptions {
  std::optional<int64_t> padding_idx = {};
  bool sparse = false;  ///< If true, the weight's gradient is row-sparse.
};

struct Embedding : Callable<Embedding> {
  Embedding(int64_t num_embeddings, int64_t embedding_dim, const EmbeddingOptions& settings = {});
  Tensor forward(const Tensor& indices) const;

  EmbeddingOptions options;
  Tensor weight;
};

struct EmbeddingBagOptions {
  std::string mode = "mean";
  bool sparse = false;
  bool include_last_offset = false;
};

struct EmbeddingBag : Callable<EmbeddingBag> {
  EmbeddingBag(int64_t num_embeddings, int64_t embedding_dim, EmbeddingBagOptions settings = {});
  /// `input` may also be a CSR matrix, whose entries are then the indices and their weights.
  Tensor forward(const Tensor& input, const Tensor& offsets = {},
                 const Tensor& per_sample_weights = {}) const;

  EmbeddingBagOptions options;
  Tensor weight;
};

struct PReLU : Callable<PReLU> {
  explicit PReLU(int64_t num_parameters = 1, double init = 0.25);
  Tensor forward(const Tensor& input) const { return input.prelu(weight); }

  Tensor weight;
};

/// Initializers. Each fills `tensor` in place with grad mode disabled, and returns it.
namespace init {
Tensor constant_(const Tensor& tensor, const Scalar& value);
inline Tensor zeros_(const Tensor& tensor) { return constant_(tensor, 0); }
inline Tensor ones_(const Tensor& tensor) { return constant_(tensor, 1); }
Tensor uniform_(const Tensor& tensor, double low = 0, double high = 1);
Tensor normal_(const Tensor& tensor, double mean = 0, double std = 1);
Tensor xavier_uniform_(const Tensor& tensor, double gain = 1);
Tensor xavier_normal_(const Tensor& tensor, double gain = 1);
/// For a leaky ReLU with the negative slope `a`.
Tensor kaiming_uniform_(const Tensor& tensor, double a = 0);
Tensor kaiming_normal_(const Tensor& tensor, double a = 0);
}  // namespace init

namespace functional = ::rote;

}  // namespace rote::nn
#pragma GCC visibility pop

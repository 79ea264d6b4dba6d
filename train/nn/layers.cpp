#include <algorithm>
#include <cmath>

#include "base/sizes.h"
#include "rote/autograd.h"
#include "rote/creation.h"
#include "rote/grad_mode.h"
#include "rote/nn/stateless.h"

namespace rote::nn {
namespace {

Tensor make_fan_in_uniform(IntArrayRef sizes, int64_t fan_in) {
  const double bound = fan_in > 0 ? 1 / std::sqrt(static_cast<double>(fan_in)) : 0;
  return empty(sizes).uniform_(-bound, bound);
}

// Returns gain / sqrt(lerp(fan_in, fan_out, fan_out_weight)).
double compute_init_std(const Tensor& weight, double gain, double fan_out_weight) {
  if (weight.dim() < 2)
    fail("init: fan_in and fan_out require a weight with at least 2 dimensions, got {}",
         weight.spec());
  const double fan = std::lerp(static_cast<double>(weight.size(1)),
                               static_cast<double>(weight.size(0)), fan_out_weight);
  return gain /
         std::sqrt(std::max(1.0, fan * static_cast<double>(product(weight.sizes().slice(2)))));
}

double compute_leaky_relu_gain(double slope) { return std::sqrt(2 / (1 + slope * slope)); }

Tensor fill_uniform_with_std(const Tensor& tensor, double stddev) {
  return init::uniform_(tensor, -std::sqrt(3) * stddev, std::sqrt(3) * stddev);
}

}  // namespace

namespace init {

Tensor constant_(const Tensor& tensor, const Scalar& value) {
  return tensor.detach().fill_(value), tensor;
}
Tensor uniform_(const Tensor& tensor, double low, double high) {
  return tensor.detach().uniform_(low, high), tensor;
}
Tensor normal_(const Tensor& tensor, double mean, double std) {
  return tensor.detach().normal_(mean, std), tensor;
}
Tensor xavier_uniform_(const Tensor& tensor, double gain) {
  return fill_uniform_with_std(tensor, compute_init_std(tensor, gain, 0.5));
}
Tensor xavier_normal_(const Tensor& tensor, double gain) {
  return normal_(tensor, 0, compute_init_std(tensor, gain, 0.5));
}
Tensor kaiming_uniform_(const Tensor& tensor, double a) {
  return fill_uniform_with_std(tensor, compute_init_std(tensor, compute_leaky_relu_gain(a), 0));
}
Tensor kaiming_normal_(const Tensor& tensor, double a) {
  return normal_(tensor, 0, compute_init_std(tensor, compute_leaky_relu_gain(a), 0));
}

}  // namespace init

Linear::Linear(int64_t in_features, int64_t out_features, const LinearOptions& options)
    : Callable(formatted("Linear({}, {})", in_features, out_features)),
      weight(register_parameter(
          "weight", options.weight.defined()
                        ? options.weight
                        : make_fan_in_uniform({out_features, in_features}, in_features))) {
  if (weight.sizes() != IntArrayRef{out_features, in_features})
    fail("Linear: options.weight must be [{}, {}], not {}", out_features, in_features,
         weight.spec());
  if (options.bias)
    bias = register_parameter("bias", make_fan_in_uniform(out_features, in_features));
}

Tensor Linear::forward(const Tensor& input) const { return linear(input, weight, bias); }

namespace {

// The options that are not at their defaults.
std::string format_non_default_options(const ConvOptions& options) {
  std::string text;
  const auto add = [&](std::string_view name, IntArrayRef values, int64_t default_value) {
    if (std::ranges::count(values, default_value) != std::ssize(values))
      text += formatted(", {}={}", name, values);
  };
  add("stride", options.stride, 1);
  add("padding", options.padding, 0);
  add("output_padding", options.output_padding, 0);
  add("dilation", options.dilation, 1);
  if (options.groups != 1) text += formatted(", groups={}", options.groups);
  return options.bias ? text : text + ", bias=false";
}

}  // namespace

template <int Axes, bool Transposed>
Convolution<Axes, Transposed>::Convolution(int64_t in_channels, int64_t out_channels,
                                           const Sizes& kernel_size, ConvOptions settings)
    : Callable<Convolution>(formatted("Conv{}{}d({}, {}, {}{})", Transposed ? "Transpose" : "",
                                      Axes, in_channels, out_channels, IntArrayRef(kernel_size),
                                      format_non_default_options(settings))),
      options(std::move(settings)) {
  if (options.groups < 1 || in_channels % options.groups != 0 || out_channels % options.groups != 0)
    fail("Conv{}d: in_channels={} and out_channels={} must be divisible by groups={}", Axes,
         in_channels, out_channels, options.groups);
  const Dims sizes = concat_sizes({Transposed ? in_channels : out_channels,
                                   (Transposed ? out_channels : in_channels) / options.groups},
                                  expand_per_axis("Conv", "kernel_size", kernel_size, Axes));
  const int64_t fan_in = product(IntArrayRef(sizes).slice(1));
  weight = this->register_parameter("weight", make_fan_in_uniform(sizes, fan_in));
  if (options.bias)
    bias = this->register_parameter("bias", make_fan_in_uniform(out_channels, fan_in));
}

template <int Axes, bool Transposed>
Tensor Convolution<Axes, Transposed>::forward(const Tensor& input) const {
  const auto& [stride, padding, output_padding, dilation, groups, has_bias] = options;
  if constexpr (Transposed)
    return (Axes == 1   ? conv_transpose1d
            : Axes == 2 ? conv_transpose2d
                        : conv_transpose3d)(input, weight, bias, stride, padding, output_padding,
                                            groups, dilation);
  else if constexpr (Axes == 1)
    return conv1d(input, weight, bias, stride, padding, dilation, groups);
  else if constexpr (Axes == 2)
    return conv2d(input, weight, bias, stride, padding, dilation, groups);
  else return conv3d(input, weight, bias, stride, padding, dilation, groups);
}

template <int Axes, class Options>
ChannelNorm<Axes, Options>::ChannelNorm(int64_t num_features, const Options& settings)
    : Callable<ChannelNorm>(
          formatted("{}Norm{}d({})", std::same_as<Options, BatchNormOptions> ? "Batch" : "Instance",
                    Axes, num_features)),
      options(settings) {
  if (options.affine) {
    weight = this->register_parameter("weight", ones(num_features));
    bias = this->register_parameter("bias", zeros(num_features));
  }
  if (options.track_running_stats) {
    running_mean = this->register_buffer("running_mean", zeros(num_features));
    running_var = this->register_buffer("running_var", ones(num_features));
    num_batches_tracked = this->register_buffer("num_batches_tracked", zeros({}, kInt64));
  }
}

template <int Axes, class Options>
Tensor ChannelNorm<Axes, Options>::forward(const Tensor& input) const {
  constexpr bool kIsBatchNorm = std::same_as<Options, BatchNormOptions>;
  if (!kIsBatchNorm && input.dim() == Axes + 1) return forward(input.unsqueeze(0)).squeeze(0);
  if (input.dim() != Axes + 2 && (Axes != 1 || input.dim() != 2))
    fail("{}Norm{}d: the input must be [batch, channels, {} sizes], not {}",
         kIsBatchNorm ? "Batch" : "Instance", Axes, Axes, input.spec());
  const bool tracks_stats = running_mean.defined();
  Tensor output = (kIsBatchNorm ? batch_norm : instance_norm)(
      input, weight, bias, running_mean, running_var, this->is_training() || !tracks_stats,
      options.momentum, options.eps);
  if (kIsBatchNorm && this->is_training() && tracks_stats && !autograd::is_recomputing())
    num_batches_tracked += 1;
  return output;
}

#define ROTE_INSTANTIATE(axes)                         \
  template struct Convolution<axes, false>;            \
  template struct Convolution<axes, true>;             \
  template struct ChannelNorm<axes, BatchNormOptions>; \
  template struct ChannelNorm<axes, InstanceNormOptions>;
ROTE_INSTANTIATE(1)
ROTE_INSTANTIATE(2)
ROTE_INSTANTIATE(3)
#undef ROTE_INSTANTIATE

LayerNorm::LayerNorm(IntArrayRef shape, const LayerNormOptions& settings)
    : Callable(formatted("LayerNorm({})", shape)), normalized_shape(shape), options(settings) {
  if (!options.elementwise_affine) return;
  weight = register_parameter("weight", ones(shape));
  if (options.bias) bias = register_parameter("bias", zeros(shape));
}

Tensor LayerNorm::forward(const Tensor& input) const {
  return layer_norm(input, normalized_shape, weight, bias, options.eps);
}

RMSNorm::RMSNorm(IntArrayRef shape, const RMSNormOptions& settings)
    : Callable(formatted("RMSNorm({})", shape)), normalized_shape(shape), options(settings) {
  if (options.elementwise_affine) weight = register_parameter("weight", ones(shape));
}

Tensor RMSNorm::forward(const Tensor& input) const {
  return rms_norm(input, normalized_shape, weight, options.eps);
}

GroupNorm::GroupNorm(int64_t groups, int64_t num_channels, const GroupNormOptions& settings)
    : Callable(formatted("GroupNorm({}, {})", groups, num_channels)),
      num_groups(groups),
      options(settings) {
  if (!options.affine) return;
  weight = register_parameter("weight", ones(num_channels));
  bias = register_parameter("bias", zeros(num_channels));
}

Tensor GroupNorm::forward(const Tensor& input) const {
  return group_norm(input, num_groups, weight, bias, options.eps);
}

Embedding::Embedding(int64_t num_embeddings, int64_t embedding_dim,
                     const EmbeddingOptions& settings)
    : Callable(formatted("Embedding({}, {})", num_embeddings, embedding_dim)),
      options(settings),
      weight(register_parameter("weight", randn({num_embeddings, embedding_dim}))) {
  if (!options.padding_idx) return;
  weight.detach()[*options.padding_idx].zero_();
  if (*options.padding_idx < 0) *options.padding_idx += num_embeddings;
}

Tensor Embedding::forward(const Tensor& indices) const {
  return embedding(weight, indices, options.padding_idx.value_or(-1), false, options.sparse);
}

EmbeddingBag::EmbeddingBag(int64_t num_embeddings, int64_t embedding_dim,
                           EmbeddingBagOptions settings)
    : Callable(formatted("EmbeddingBag({}, {})", num_embeddings, embedding_dim)),
      options(std::move(settings)),
      weight(register_parameter("weight", randn({num_embeddings, embedding_dim}))) {}

Tensor EmbeddingBag::forward(const Tensor& input, const Tensor& offsets,
                             const Tensor& per_sample_weights) const {
  if (input.storage_type() == StorageType::Csr)
    return embedding_bag(weight, input.col_indices(), input.crow_indices(), options.mode,
                         options.sparse, input.values(), true);
  return embedding_bag(weight, input, offsets, options.mode, options.sparse, per_sample_weights,
                       options.include_last_offset);
}

PReLU::PReLU(int64_t num_parameters, double init)
    : Callable(formatted("PReLU({})", num_parameters)),
      weight(register_parameter("weight", full(num_parameters, init))) {}

Dropout::Dropout(double probability, bool by_channel)
    : Callable(formatted("Dropout{}({})", by_channel ? "2d" : "", probability)),
      p(probability),
      drops_channels(by_channel) {}

Loss::Loss(std::string name, Function function, LossOptions options)
    : Callable(std::move(name)), function_(function), options_(std::move(options)) {
  if (options_.weight.defined())
    options_.weight = register_buffer("weight", options_.weight.detach());
  if (options_.pos_weight.defined())
    options_.pos_weight = register_buffer("pos_weight", options_.pos_weight.detach());
}

}  // namespace rote::nn

// Modules without parameters, for use in a Sequential. Each calls the function of its name.
#pragma once

#include "rote/functions.h"
#include "rote/nn/layers.h"

#pragma GCC visibility push(default)
namespace rote::nn {

struct PoolOptions {
  Sizes stride = {};  ///< By default the kernel's size.
  Sizes padding = 0;
  Sizes dilation = 1;  ///< Max pooling only.
  bool ceil_mode = false;
  bool count_include_pad = true;  ///< Average pooling only.
};

struct UpsampleOptions {
  Sizes size = {};
  std::vector<double> scale_factor = {};
  std::string mode = "nearest";
  bool align_corners = false;
};

struct LossOptions {
  Tensor weight = {};
  Reduction reduction = Reduction::Mean;
  Tensor pos_weight = {};       ///< For BCEWithLogitsLoss.
  int64_t ignore_index = -100;  ///< For CrossEntropyLoss and NLLLoss.
  double label_smoothing = 0;   ///< For CrossEntropyLoss.
  double delta = 1;             ///< For HuberLoss; also the beta of SmoothL1Loss.
  bool log_target = false;      ///< For KLDivLoss.
};

/// A loss module. Its weights are registered as buffers, so `to` converts them.
class Loss : public Callable<Loss> {
 public:
  using Function = Tensor (*)(const Tensor& input, const Tensor& target, const LossOptions& o);

  Loss(std::string name, Function function, LossOptions options);
  Tensor forward(const Tensor& input, const Tensor& target) const {
    return function_(input, target, options_);
  }

 private:
  Function function_;
  LossOptions options_;
};

struct Dropout : Callable<Dropout> {
  explicit Dropout(double probability = 0.5, bool by_channel = false);
  Tensor forward(const Tensor& input) const {
    return (drops_channels ? feature_dropout : dropout)(input, p, is_training());
  }

  double p;
  bool drops_channels;
};

/// Drops whole channels of [batch, channels, ...].
struct Dropout2d : Dropout {
  explicit Dropout2d(double probability = 0.5) : Dropout(probability, true) {}
};
using Dropout1d = Dropout2d;
using Dropout3d = Dropout2d;

// Arguments: the class name, the constructor's parameters, and an expression in `x`. Moving a
// lambda copies its const captures.
// NOLINTBEGIN(bugprone-macro-parentheses,bugprone-exception-escape)
// clang-format off
#define ROTE_LAYER(Name, parameters, ...) \
  struct Name : Functional { \
    explicit Name parameters : Functional([=](const Tensor& x) { return __VA_ARGS__; }, #Name) {} \
  };
ROTE_LAYER(Identity, (), x)
ROTE_LAYER(Flatten, (int64_t start_dim = 1, int64_t end_dim = -1), x.flatten(start_dim, end_dim))
ROTE_LAYER(Unflatten, (int64_t dim, const Sizes& sizes), x.unflatten(dim, sizes))
ROTE_LAYER(ReLU, (), x.relu())
ROTE_LAYER(ReLU6, (), x.relu6())
ROTE_LAYER(LeakyReLU, (double negative_slope = 0.01), x.leaky_relu(negative_slope))
ROTE_LAYER(ELU, (double alpha = 1), x.elu(alpha))
ROTE_LAYER(SELU, (), x.selu())
ROTE_LAYER(GELU, (const std::string& approximate = "none"), gelu(x, approximate))
ROTE_LAYER(SiLU, (), x.silu())
ROTE_LAYER(Mish, (), x.mish())
ROTE_LAYER(Sigmoid, (), x.sigmoid())
ROTE_LAYER(LogSigmoid, (), x.log_sigmoid())
ROTE_LAYER(Tanh, (), x.tanh())
ROTE_LAYER(Softsign, (), x.softsign())
ROTE_LAYER(Softplus, (double beta = 1, double threshold = 20), x.softplus(beta, threshold))
ROTE_LAYER(Hardtanh, (double min_val = -1, double max_val = 1), x.hardtanh(min_val, max_val))
ROTE_LAYER(Hardswish, (), x.hardswish())
ROTE_LAYER(Hardsigmoid, (), x.hardsigmoid())
ROTE_LAYER(GLU, (int64_t dim = -1), x.glu(dim))
ROTE_LAYER(Softmax, (int64_t dim), x.softmax(dim))
ROTE_LAYER(LogSoftmax, (int64_t dim), x.log_softmax(dim))
ROTE_LAYER(Upsample, (const UpsampleOptions& o), interpolate(x, o.size, o.scale_factor, o.mode, o.align_corners))
#define ROTE_POOLS(n) \
  ROTE_LAYER(MaxPool##n##d, (const Sizes& kernel_size, const PoolOptions& o = {}), max_pool##n##d(x, kernel_size, o.stride, o.padding, o.dilation, o.ceil_mode)) \
  ROTE_LAYER(AvgPool##n##d, (const Sizes& kernel_size, const PoolOptions& o = {}), avg_pool##n##d(x, kernel_size, o.stride, o.padding, o.ceil_mode, o.count_include_pad)) \
  ROTE_LAYER(AdaptiveMaxPool##n##d, (const Sizes& output_size), std::get<0>(adaptive_max_pool##n##d(x, output_size))) \
  ROTE_LAYER(AdaptiveAvgPool##n##d, (const Sizes& output_size), adaptive_avg_pool##n##d(x, output_size))
ROTE_POOLS(1) ROTE_POOLS(2) ROTE_POOLS(3)
#undef ROTE_POOLS
#undef ROTE_LAYER

#define ROTE_LOSS(Name, ...) \
  struct Name : Loss { \
    explicit Name(LossOptions options = {}) \
        : Loss(#Name, [](const Tensor& x, const Tensor& y, const LossOptions& o) { return __VA_ARGS__; }, std::move(options)) {} \
  };
ROTE_LOSS(MSELoss, mse_loss(x, y, o.reduction))
ROTE_LOSS(L1Loss, l1_loss(x, y, o.reduction))
ROTE_LOSS(SmoothL1Loss, smooth_l1_loss(x, y, o.reduction, o.delta))
ROTE_LOSS(HuberLoss, huber_loss(x, y, o.reduction, o.delta))
ROTE_LOSS(CrossEntropyLoss, cross_entropy(x, y, o.weight, o.reduction, o.ignore_index, o.label_smoothing))
ROTE_LOSS(NLLLoss, nll_loss(x, y, o.weight, o.reduction, o.ignore_index))
ROTE_LOSS(BCELoss, binary_cross_entropy(x, y, o.weight, o.reduction))
ROTE_LOSS(BCEWithLogitsLoss, binary_cross_entropy_with_logits(x, y, o.weight, o.pos_weight, o.reduction))
ROTE_LOSS(KLDivLoss, kl_div(x, y, o.reduction, o.log_target))
#undef ROTE_LOSS
// clang-format on
// NOLINTEND(bugprone-macro-parentheses,bugprone-exception-escape)

}  // namespace rote::nn
#pragma GCC visibility pop

// Maps each optimizer's hyperparameters to the attributes of an update in
// ops/optim/optimizer_formulas.h.
#include <cmath>

#include "base/op_lookup.h"
#include "rote/fusion.h"
#include "train/optim/rule.h"

namespace rote::optim {
namespace {

template <class Options>
constexpr const char* kName = std::same_as<Options, SGDOptions>       ? "SGD"
                              : std::same_as<Options, AdamOptions>    ? "Adam"
                              : std::same_as<Options, AdamWOptions>   ? "AdamW"
                              : std::same_as<Options, AdagradOptions> ? "Adagrad"
                                                                      : "RMSprop";

}  // namespace

template <class Options>
Fused<Options>::Fused(std::vector<Tensor> parameters, const Options& options)
    : Optimizer(kName<Options>) {
  add_param_group(std::move(parameters), options);
}

template <class Options>
void Fused<Options>::add_param_group(std::vector<Tensor> parameters, const Options& options) {
  ParamGroup group = {std::move(parameters)};
#define ROTE_COPY(name) \
  if constexpr (requires { options.name; }) group.name = options.name;
  ROTE_SETTINGS(ROTE_COPY)
  ROTE_COPY(betas)
#undef ROTE_COPY
  add_group(std::move(group));
}

template <class Options>
void Fused<Options>::step() {
  const auto make_rule = [](const ParamGroup& group, int64_t step) -> Rule {
    const auto steps = static_cast<double>(step);
    StepAttrs attrs = {.step_size = group.lr,
                       .grad_sign = group.maximize ? -1.0 : 1.0,
                       .weight_decay = group.weight_decay,
                       .eps = group.eps,
                       .momentum = group.momentum,
                       .nesterov = group.nesterov};
    if constexpr (std::same_as<Options, SGDOptions>) {
      attrs.one_minus_beta1 = step == 1 ? 1 : 1 - group.dampening;
      return group.momentum == 0 ? Rule{ROTE_OP(sgd_step), 0, attrs}
                                 : Rule{ROTE_OP(momentum_step), 1, attrs};
    } else if constexpr (std::same_as<Options, AdagradOptions>) {
      attrs.step_size /= 1 + (steps - 1) * group.lr_decay;
      attrs.one_minus_beta2 = 1;
      return {ROTE_OP(adagrad_step), 1, attrs, group.initial_accumulator_value};
    } else if constexpr (std::same_as<Options, RMSpropOptions>) {
      attrs.beta2 = group.alpha;
      attrs.one_minus_beta2 = 1 - group.alpha;
      attrs.one_minus_beta1 = group.centered ? attrs.one_minus_beta2 : 0;
      return group.centered || group.momentum > 0 ? Rule{ROTE_OP(full_rmsprop_step), 3, attrs}
                                                  : Rule{ROTE_OP(rmsprop_step), 1, attrs};
    } else {
      const auto [beta1, beta2] = group.betas;
      if (std::same_as<Options, AdamWOptions>)
        attrs.weight_decay_factor = 1 - group.lr * std::exchange(attrs.weight_decay, 0);
      attrs.step_size /= 1 - std::pow(beta1, steps);
      attrs.inv_bias_correction2_sqrt = 1 / std::sqrt(1 - std::pow(beta2, steps));
      attrs.one_minus_beta1 = 1 - beta1;
      attrs.one_minus_beta2 = 1 - beta2;
      attrs.beta2 = beta2;
      return group.amsgrad ? Rule{ROTE_OP(amsgrad_step), 3, attrs}
                           : Rule{ROTE_OP(adam_step), 2, attrs};
    }
  };
  // If a deferred kernel fails, it does so before any state is created or any step is counted.
  uncaptured([&] { fused_step(make_rule); });
}

template class Fused<SGDOptions>;
template class Fused<AdamOptions>;
template class Fused<AdamWOptions>;
template class Fused<AdagradOptions>;
template class Fused<RMSpropOptions>;

}  // namespace rote::optim

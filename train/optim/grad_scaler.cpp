#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/op_lookup.h"
#include "rote/amp.h"
#include "rote/creation.h"
#include "rote/grad_mode.h"
#include "train/optim/gradient_groups.h"

namespace rote {

GradScaler::GradScaler(const GradScalerOptions& options)
    : options_(options), scale_(options.init_scale) {
  const bool is_valid = scale_ > 0 && options.growth_factor > 1 && options.backoff_factor > 0 &&
                        options.backoff_factor < 1 && options.growth_interval > 0;
  if (!is_valid)
    fail(
        "GradScaler: requires init_scale > 0, growth_factor > 1, 0 < backoff_factor < 1 and "
        "growth_interval > 0, got {}, {}, {} and {}",
        options.init_scale, options.growth_factor, options.backoff_factor, options.growth_interval);
}

Tensor GradScaler::scale(const Tensor& loss) const {
  return loss.to(promote_types(loss.dtype(), kFloat32)) * scale_;
}

void GradScaler::unscale_(optim::Optimizer& optimizer) {
  if (std::ranges::contains(is_finite_, &optimizer, &decltype(is_finite_)::value_type::first))
    fail("GradScaler: this optimizer's gradients are already unscaled; call update first");
  const NoGradGuard no_grad;
  std::vector<Tensor> parameters;
  for (const optim::ParamGroup& group : optimizer.param_groups())
    parameters.append_range(group.params);
  std::vector<Tensor> overflow_flags;  // One for each device.
  GradientGroups(parameters).apply_in_place(ROTE_OP(unscale), 1 / scale_, [&](Device device) {
    const auto flag = std::ranges::find(overflow_flags, device, &Tensor::device);
    return flag != overflow_flags.end()
               ? *flag
               : overflow_flags.emplace_back(zeros({}, dtype(kBool).device(device)));
  });
  Tensor has_overflow;
  for (const Tensor& flag : overflow_flags)
    has_overflow = has_overflow.defined() ? has_overflow | flag.to(has_overflow.device()) : flag;
  is_finite_.emplace_back(&optimizer, !has_overflow.defined() || !has_overflow.item<bool>());
}

bool GradScaler::step(optim::Optimizer& optimizer) {
  const auto find = [&] {
    return std::ranges::find(is_finite_, &optimizer, &decltype(is_finite_)::value_type::first);
  };
  if (find() == is_finite_.end()) unscale_(optimizer);
  if (find()->second) optimizer.step();
  return find()->second;
}

void GradScaler::update() {
  if (is_finite_.empty()) fail("GradScaler: step must be called before update");
  if (std::ranges::all_of(std::exchange(is_finite_, {}),
                          [](const auto& entry) { return entry.second; })) {
    good_steps_ = (good_steps_ + 1) % options_.growth_interval;
    if (good_steps_ == 0 && scale_ * options_.growth_factor < 0x1p127)
      scale_ *= options_.growth_factor;
  } else {
    scale_ *= options_.backoff_factor;
    good_steps_ = 0;
  }
}

NamedTensors GradScaler::state_dict() const {
  return {{"scale", tensor(scale_, kFloat64)}, {"good_steps", tensor(good_steps_)}};
}

void GradScaler::load_state_dict(const NamedTensors& saved) {
  std::tie(scale_, good_steps_) =
      std::pair(saved.at("scale").item<double>(), saved.at("good_steps").item<int64_t>());
  is_finite_.clear();
}

}  // namespace rote

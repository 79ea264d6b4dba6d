#include "rote/schedules.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <ranges>

#include "base/fail.h"
#include "rote/creation.h"

namespace rote::optim {
namespace {

double compute_progress(int64_t step, int64_t steps) {
  return static_cast<double>(step) / static_cast<double>(steps);
}

// Interpolates from `start` to `end` along half a cosine period, for `progress` in [0, 1].
double anneal_cosine(double start, double end, double progress) {
  return std::lerp(end, start, (1 + std::cos(std::numbers::pi * progress)) / 2);
}

int64_t require_positive(std::string_view name, int64_t steps) {
  if (steps < 1) fail("{} must be at least 1, not {}", name, steps);
  return steps;
}

Schedule::Rule make_multiplicative_rule(std::function<double(int64_t)> factor) {
  return [factor = std::move(factor)](ParamGroup& group, double initial_lr, int64_t step) {
    group.lr = initial_lr * factor(step);
  };
}

}  // namespace

Schedule::Schedule(Optimizer& optimizer, Rule rule)
    : optimizer_(&optimizer), rule_(std::move(rule)) {
  apply();
}

Schedule::Schedule(Optimizer& optimizer, Rule rule, Chainable)
    : Schedule(optimizer, std::move(rule)) {
  is_chainable_ = true;
}

// Replaces each initial rate with the one from which the rule gives the group's current rate.
void Schedule::rebase_on_current_lrs() {
  const auto compute_lr = [&](double initial_lr) {
    ParamGroup scratch;
    rule_(scratch, initial_lr, steps_);
    return scratch.lr;
  };
  const std::vector<ParamGroup>& groups = optimizer_->param_groups();
  for (std::size_t g = 0; g < std::min(groups.size(), initial_lrs_.size()); ++g) {
    if (groups[g].lr == compute_lr(initial_lrs_[g])) continue;
    const double intercept = compute_lr(0);
    const double rebased = (groups[g].lr - intercept) / (compute_lr(1) - intercept);
    if (std::isfinite(rebased)) initial_lrs_[g] = rebased;
  }
}

void Schedule::apply() {
  std::vector<ParamGroup>& groups = optimizer_->param_groups();
  for (std::size_t g = 0; g < groups.size(); ++g) {
    if (g == initial_lrs_.size()) initial_lrs_.push_back(groups[g].lr);
    rule_(groups[g], initial_lrs_[g], steps_);
  }
}

void Schedule::step() {
  if (is_chainable_) rebase_on_current_lrs();
  ++steps_;
  apply();
}

Schedule Schedule::after_warm_up(int64_t steps, double start_factor) const {
  Schedule delayed = *this;
  delayed.rule_ = [=, rule = rule_](ParamGroup& group, double initial_lr, int64_t step) {
    rule(group, initial_lr, std::max<int64_t>(step - steps, 0));
    if (step < steps) group.lr *= std::lerp(start_factor, 1.0, compute_progress(step, steps));
  };
  delayed.apply();
  return delayed;
}

NamedTensors Schedule::state_dict() const {
  std::vector<double> lrs;
  for (const ParamGroup& group : optimizer_->param_groups()) lrs.push_back(group.lr);
  return {{"steps", tensor(steps_)},
          {"first_lrs", tensor(initial_lrs_, kFloat64)},
          {"lrs", tensor(lrs, kFloat64)}};
}

void Schedule::load_state_dict(const NamedTensors& saved) {
  const auto read_lrs = [&](std::string_view name) {
    const Tensor lrs = saved.at(name).to(kCPU, kFloat64).contiguous();
    return std::vector(lrs.transient_data_ptr<double>(),
                       lrs.transient_data_ptr<double>() + lrs.numel());
  };
  // A state without "lrs" is from a schedule whose rule alone determined the rates.
  const std::vector<double> lrs = saved.contains("lrs") ? read_lrs("lrs") : std::vector<double>();
  std::tie(steps_, initial_lrs_) =
      std::pair(saved.at("steps").item<int64_t>(), read_lrs("first_lrs"));
  apply();
  for (auto [group, lr] : std::views::zip(optimizer_->param_groups(), lrs)) group.lr = lr;
}

LambdaLR::LambdaLR(Optimizer& optimizer, std::function<double(int64_t)> factor)
    : Schedule(optimizer, make_multiplicative_rule(std::move(factor))) {}

StepLR::StepLR(Optimizer& optimizer, int64_t step_size, double gamma)
    : Schedule(optimizer,
               make_multiplicative_rule(
                   [gamma, size = require_positive("StepLR: step_size", step_size)](int64_t step) {
                     const int64_t decay_count = step / size;
                     return std::pow(gamma, decay_count);
                   }),
               Chainable()) {}

ExponentialLR::ExponentialLR(Optimizer& optimizer, double gamma)
    : Schedule(StepLR(optimizer, 1, gamma)) {}

CosineAnnealingLR::CosineAnnealingLR(Optimizer& optimizer, int64_t t_max, double eta_min)
    : Schedule(
          optimizer,
          [eta_min, steps = require_positive("CosineAnnealingLR: t_max", t_max)](
              ParamGroup& group, double initial_lr, int64_t step) {
            group.lr = anneal_cosine(initial_lr, eta_min, compute_progress(step, steps));
          },
          Chainable()) {}

LinearLR::LinearLR(Optimizer& optimizer, double start_factor, double end_factor,
                   int64_t total_iters)
    : Schedule(optimizer,
               make_multiplicative_rule([=, steps = require_positive("LinearLR: total_iters",
                                                                     total_iters)](int64_t step) {
                 return std::lerp(start_factor, end_factor,
                                  std::min(1.0, compute_progress(step, steps)));
               }),
               Chainable()) {}

OneCycleLR::OneCycleLR(Optimizer& optimizer, double max_lr, int64_t total_steps,
                       const OneCycleOptions& options)
    : Schedule(optimizer, [=, steps = static_cast<double>(
                                  require_positive("OneCycleLR: total_steps", total_steps))](
                              ParamGroup& group, double, int64_t step) {
        const double peak = options.pct_start * steps - 1;
        const bool is_warming_up = static_cast<double>(step) < peak;
        const double progress =
            is_warming_up ? static_cast<double>(step) / peak
                          : std::min(1.0, (static_cast<double>(step) - peak) / (steps - 1 - peak));
        const double start_lr = max_lr / options.div_factor;
        group.lr = is_warming_up
                       ? anneal_cosine(start_lr, max_lr, progress)
                       : anneal_cosine(max_lr, start_lr / options.final_div_factor, progress);
        if (options.cycle_momentum)
          (group.betas.second > 0 ? group.betas.first : group.momentum) = anneal_cosine(
              options.base_momentum, options.max_momentum, is_warming_up ? 1 - progress : progress);
      }) {}

ReduceLROnPlateau::ReduceLROnPlateau(Optimizer& optimizer, const PlateauOptions& options)
    : optimizer_(&optimizer), options_(options), best_(options.maximize ? -HUGE_VAL : HUGE_VAL) {
  if (options.factor < 0 || options.factor >= 1)
    fail("ReduceLROnPlateau: factor must be in [0, 1), not {}", options.factor);
}

void ReduceLROnPlateau::step(double metric) {
  const double margin = std::isfinite(best_) ? std::abs(best_) * options_.threshold : 0;
  const bool is_better = options_.maximize ? metric > best_ + margin : metric < best_ - margin;
  if (is_better) best_ = metric;
  bad_steps_ = is_better || cooldown_counter_ > 0 ? 0 : bad_steps_ + 1;
  cooldown_counter_ = std::max<int64_t>(cooldown_counter_ - 1, 0);
  if (bad_steps_ <= options_.patience) return;
  for (ParamGroup& group : optimizer_->param_groups())
    group.lr = std::min(group.lr, std::max(group.lr * options_.factor, options_.min_lr));
  bad_steps_ = 0;
  cooldown_counter_ = options_.cooldown;
}

NamedTensors ReduceLROnPlateau::state_dict() const {
  return {{"best", tensor(best_, kFloat64)},
          {"bad_steps", tensor(bad_steps_)},
          {"cooling", tensor(cooldown_counter_)}};
}

void ReduceLROnPlateau::load_state_dict(const NamedTensors& saved) {
  std::tie(best_, bad_steps_, cooldown_counter_) =
      std::tuple(saved.at("best").item<double>(), saved.at("bad_steps").item<int64_t>(),
                 saved.at("cooling").item<int64_t>());
}

}  // namespace rote::optim

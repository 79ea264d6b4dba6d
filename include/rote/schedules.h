// Learning-rate schedules, with PyTorch's formulas. The optimizer must outlive its schedule.
#pragma once

#include "rote/optim.h"

#pragma GCC visibility push(default)
namespace rote::optim {

/// Updates each parameter group as a function of its initial learning rate and the step count.
/// StepLR, ExponentialLR, LinearLR and CosineAnnealingLR continue from a rate that another schedule
/// or the program has set. The others overwrite it.
class Schedule {
 public:
  using Rule = std::function<void(ParamGroup& group, double initial_lr, int64_t step)>;

  Schedule(Optimizer& optimizer, Rule rule);

  /// Call after each optimizer step, or after each epoch.
  void step();
  /// Returns this schedule preceded by `steps` steps of linear warm-up to the initial learning
  /// rate.
  [[nodiscard]] Schedule after_warm_up(int64_t steps, double start_factor = 0) const;

  NamedTensors state_dict() const;
  void load_state_dict(const NamedTensors& saved);

 protected:
  /// For a `rule` without side effects whose rate is an affine function of `initial_lr`.
  struct Chainable {};
  Schedule(Optimizer& optimizer, Rule rule, Chainable);

 private:
  void apply();
  void rebase_on_current_lrs();

  Optimizer* optimizer_;
  Rule rule_;
  std::vector<double> initial_lrs_;
  int64_t steps_ = 0;
  bool is_chainable_ = false;
};

struct LambdaLR : Schedule {
  LambdaLR(Optimizer& optimizer, std::function<double(int64_t step)> factor);
};

struct StepLR : Schedule {
  StepLR(Optimizer& optimizer, int64_t step_size, double gamma = 0.1);
};

struct ExponentialLR : Schedule {
  ExponentialLR(Optimizer& optimizer, double gamma);
};

struct CosineAnnealingLR : Schedule {
  CosineAnnealingLR(Optimizer& optimizer, int64_t t_max, double eta_min = 0);
};

struct LinearLR : Schedule {
  explicit LinearLR(Optimizer& optimizer, double start_factor = 1.0 / 3, double end_factor = 1,
                    int64_t total_iters = 5);
};

struct OneCycleOptions {
  double pct_start = 0.3;
  bool cycle_momentum = true;  ///< For Adam, cycles the first beta.
  double base_momentum = 0.85;
  double max_momentum = 0.95;
  double div_factor = 25;
  double final_div_factor = 1e4;
};

/// After `total_steps`, the final values are kept.
struct OneCycleLR : Schedule {
  OneCycleLR(Optimizer& optimizer, double max_lr, int64_t total_steps,
             const OneCycleOptions& options = {});
};

struct PlateauOptions {
  bool maximize = false;
  double factor = 0.1;
  int64_t patience = 10;
  double threshold = 1e-4;  ///< Relative.
  int64_t cooldown = 0;
  double min_lr = 0;
};

class ReduceLROnPlateau {
 public:
  explicit ReduceLROnPlateau(Optimizer& optimizer, const PlateauOptions& options = {});

  void step(double metric);

  NamedTensors state_dict() const;
  void load_state_dict(const NamedTensors& saved);

 private:
  Optimizer* optimizer_;
  PlateauOptions options_;
  double best_;
  int64_t bad_steps_ = 0;
  int64_t cooldown_counter_ = 0;
};

}  // namespace rote::optim
#pragma GCC visibility pop

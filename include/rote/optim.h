// Optimizers, with PyTorch's options and formulas.
#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "rote/named_tensors.h"

#pragma GCC visibility push(default)
namespace rote::optim {

/// Parameters and their hyperparameters, which may change between steps. An optimizer reads only
/// the fields that its options struct has.
struct ParamGroup {
  std::vector<Tensor> params;
  double lr = 0;
  double weight_decay = 0;
  double eps = 0;
  double momentum = 0;
  double dampening = 0;
  std::pair<double, double> betas = {0, 0};
  double alpha = 0;
  double lr_decay = 0;
  double initial_accumulator_value = 0;
  bool nesterov = false;
  bool amsgrad = false;
  bool centered = false;
  bool maximize = false;
};

class Optimizer {
 public:
  virtual ~Optimizer() = default;
  // A copy would share the moments but not the step counts.
  Optimizer(Optimizer&&) = default;
  Optimizer& operator=(Optimizer&&) = default;

  /// Updates each parameter that has a gradient. A row-sparse gradient updates only its stored
  /// rows.
  virtual void step() = 0;
  /// Resets the gradients to undefined or, if `set_to_none` is false, fills them with zeros.
  void zero_grad(bool set_to_none = true) const;

  std::vector<ParamGroup>& param_groups() { return groups_; }
  const std::vector<ParamGroup>& param_groups() const { return groups_; }

  /// Returns the groups' hyperparameters and the per-parameter state, without copying the state.
  NamedTensors state_dict() const;
  /// Copies the state from `saved`. On failure, the optimizer is unchanged.
  void load_state_dict(const NamedTensors& saved);

 protected:
  explicit Optimizer(std::string name) : name_(std::move(name)) {}

  void add_group(ParamGroup group);

  struct State {
    int64_t steps = 0;
    std::vector<Tensor> tensors = {};
  };
  /// Returns the per-parameter state, where a custom optimizer keeps what `state_dict` should save.
  State& get_state(std::size_t group, std::size_t parameter);

  /// Returns the float32 master copy of a 16-bit parameter, which accumulates updates that the
  /// parameter would round away, or an undefined tensor for another dtype. An element is stale if
  /// it does not round to the parameter's, because the program has overwritten that.
  const Tensor& prepare_master(std::size_t group, std::size_t parameter);

  struct Rule;
  /// Runs one fused update per set of parameters with the same group, dtype, device and step count.
  void fused_step(Rule (*rule_for)(const ParamGroup& group, int64_t step));

 private:
  struct StateAndMaster : State {
    Tensor master = {};
  };

  std::string name_;
  std::vector<ParamGroup> groups_;
  std::vector<std::vector<StateAndMaster>> states_;
};

struct SGDOptions {
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
  bool maximize = false;
};

struct AdamOptions {
  double lr = 1e-3;
  std::pair<double, double> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;
  bool amsgrad = false;
  bool maximize = false;
};

struct AdamWOptions {
  double lr = 1e-3;
  std::pair<double, double> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 1e-2;
  bool amsgrad = false;
  bool maximize = false;
};

struct AdagradOptions {
  double lr = 1e-2;
  double lr_decay = 0;
  double weight_decay = 0;
  double initial_accumulator_value = 0;
  double eps = 1e-10;
  bool maximize = false;
};

struct RMSpropOptions {
  double lr = 1e-2;
  double alpha = 0.99;
  double eps = 1e-8;
  double weight_decay = 0;
  double momentum = 0;
  bool centered = false;
  bool maximize = false;
};

template <class Options>
class Fused final : public Optimizer {
 public:
  explicit Fused(std::vector<Tensor> parameters, const Options& options = {});
  void add_param_group(std::vector<Tensor> parameters, const Options& options);
  void step() override;
};

using SGD = Fused<SGDOptions>;
using Adam = Fused<AdamOptions>;
using AdamW = Fused<AdamWOptions>;
using Adagrad = Fused<AdagradOptions>;
using RMSprop = Fused<RMSpropOptions>;

struct LBFGSOptions {
  double lr = 1;
  int64_t max_iter = 20;
  int64_t max_eval = 0;  ///< Defaults to 1.25 * max_iter.
  double tolerance_grad = 1e-7;
  double tolerance_change = 1e-9;
  int64_t history_size = 100;
  bool strong_wolfe = false;  ///< Enables a strong Wolfe line search.
};

class LBFGS final : public Optimizer {
 public:
  explicit LBFGS(std::vector<Tensor> parameters, const LBFGSOptions& options = {});

  /// `closure` zeroes the gradients, computes the loss, runs backward and returns the loss. Returns
  /// the loss from the first call of `closure`.
  Tensor step(const std::function<Tensor()>& closure);

 private:
  void step() override;
  Tensor gather_parameters();
  void scatter_parameters(const Tensor& flat);

  LBFGSOptions options_;
};

}  // namespace rote::optim

namespace rote::nn::utils {

/// Scales the gradients so that their total norm is at most `max_norm`. Returns the total norm
/// before clipping.
Tensor clip_grad_norm_(TensorList parameters, double max_norm, double norm_type = 2);
void clip_grad_value_(TensorList parameters, double clip_value);

}  // namespace rote::nn::utils
#pragma GCC visibility pop

// Autograd beyond `Tensor::backward`.
#pragma once

#include <functional>
#include <memory>

#include "rote/tensor.h"

#pragma GCC visibility push(default)
namespace rote::autograd {

/// Runs one backward pass from several tensors. With `create_graph`, the backward pass is itself
/// recorded, which allows higher-order derivatives.
void backward(TensorList tensors, TensorList grad_tensors = {},
              std::optional<bool> retain_graph = {}, bool create_graph = false);

/// Returns the gradients of `outputs` with respect to `inputs`, which need not be leaves. Modifies
/// no `grad()`, and runs only the nodes on a path to `inputs`. An unused input is an error, or with
/// `allow_unused` yields an undefined tensor.
std::vector<Tensor> grad(TensorList outputs, TensorList inputs, TensorList grad_outputs = {},
                         std::optional<bool> retain_graph = {}, bool create_graph = false,
                         bool allow_unused = false);

/// Resets the gradient of `leaf` to undefined.
void clear_grad(const Tensor& leaf);

/// The state of one Function call, passed to its backward function.
class Context {
 public:
  /// Returns the gradient of an output, or zeros if that output was not used.
  virtual const Tensor& grad(std::size_t output = 0) const = 0;
  /// `input` and `output` throw if the tensor was modified in place after the forward call.
  virtual Tensor input(std::size_t i = 0) const = 0;
  virtual Tensor output(std::size_t o = 0) const = 0;
  virtual bool needs(std::size_t input) const = 0;

 protected:
  ~Context() = default;
};

/// A function of tensors with a user-defined gradient.
class Function {
 public:
  /// Runs with grad mode disabled.
  using Forward = std::function<std::vector<Tensor>(const std::vector<Tensor>& inputs)>;
  /// Returns one gradient per input; an undefined tensor means no gradient.
  using Backward = std::function<std::vector<Tensor>(const Context& call)>;

  Function(std::string name, Forward forward, Backward backward);

  std::vector<Tensor> apply(const std::vector<Tensor>& inputs) const;
  /// Calls `apply` and returns the first output.
  template <class... Inputs>
  Tensor operator()(const Inputs&... inputs) const {
    return apply({inputs...}).at(0);
  }

  struct Definition;

 private:
  std::shared_ptr<const Definition> definition_;
};

/// Activation checkpointing: runs `function` without keeping its saved tensors, and recomputes them
/// during the backward pass with the same RNG state. The backward pass throws if the outputs
/// then differ.
std::vector<Tensor> checkpoint(Function::Forward function, std::vector<Tensor> inputs);
Tensor checkpoint(const std::function<Tensor(const Tensor&)>& function, const Tensor& input);

/// Returns true while a checkpoint is being recomputed, when state should not be updated.
bool is_recomputing();

/// While enabled, an op or gradient rule that produces a NaN from NaN-free operands throws. Slow.
struct AnomalyMode {
  static bool is_enabled();
  static void set_enabled(bool enabled);
};

class DetectAnomalyGuard {
 public:
  DetectAnomalyGuard() : previous_(AnomalyMode::is_enabled()) { AnomalyMode::set_enabled(true); }
  ~DetectAnomalyGuard() { AnomalyMode::set_enabled(previous_); }
  DetectAnomalyGuard(const DetectAnomalyGuard&) = delete;
  DetectAnomalyGuard& operator=(const DetectAnomalyGuard&) = delete;

 private:
  bool previous_;
};

}  // namespace rote::autograd
#pragma GCC visibility pop

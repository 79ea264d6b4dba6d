#pragma once

#include <functional>
#include <vector>

#include "rote/extend/kernel.h"

#pragma GCC visibility push(default)
namespace rote {

class Op;

/// The set of inputs and outputs that a gradient rule reads. Only these are saved for backward.
class Saved {
 public:
  constexpr Saved() = default;
  static constexpr Saved input(std::size_t i) { return {bit(i), 0}; }
  static constexpr Saved output(std::size_t o = 0) { return {0, bit(o)}; }
  static constexpr Saved all_inputs() { return {~std::uint64_t{0}, 0}; }

  constexpr bool has_input(std::size_t i) const { return (inputs_ & bit(i)) != 0; }
  constexpr bool has_output(std::size_t o) const { return (outputs_ & bit(o)) != 0; }
  friend constexpr Saved operator|(Saved a, Saved b) {
    return {a.inputs_ | b.inputs_, a.outputs_ | b.outputs_};
  }
  friend constexpr bool operator==(Saved, Saved) = default;

 private:
  constexpr Saved(std::uint64_t inputs, std::uint64_t outputs)
      : inputs_(inputs), outputs_(outputs) {}
  // Bit 63 represents all indices from 63 up.
  static constexpr std::uint64_t bit(std::size_t i) {
    return std::uint64_t{1} << (i < 63 ? i : 63);
  }

  std::uint64_t inputs_ = 0;
  std::uint64_t outputs_ = 0;
};

namespace detail {
class OpNode;
class GraphTask;
}  // namespace detail

/// The context that a gradient rule receives for one recorded call.
class Backward {
 public:
  Backward(detail::OpNode& node, Tensor* grads, detail::GraphTask& graph_task)
      : node_(node), grads_(grads), graph_task_(graph_task) {}

  /// True under `create_graph`. The rule must then use only differentiable ops.
  static bool is_recorded();

  std::size_t input_count() const;
  std::size_t output_count() const;
  bool needs(std::size_t input) const;
  /// The gradient of an output; zeros if that output was not used.
  const Tensor& grad(std::size_t output = 0) const;
  bool has_grad(std::size_t output) const { return grads_[output].defined(); }
  /// Like `grad`, but moves the tensor out so that its buffer can be reused. Call it last.
  Tensor take_grad(std::size_t output = 0) const;
  /// Saved tensors. An absent input is undefined; one that the rule did not save is an error.
  const Tensor& input(std::size_t i) const;
  const Tensor& output(std::size_t o = 0) const;
  /// Available even if the input was not saved.
  const TensorSpec& input_spec(std::size_t i) const;
  template <class Struct>
  const Struct& attrs() const {
    return erased_attrs().as<Struct>();
  }

  /// Accumulates `gradient` for `input`, if it needs one. Sums over broadcast axes and converts the
  /// dtype.
  void set(std::size_t input, Tensor gradient) const;
  /// Calls an op whose outputs are the gradients of `inputs`, with matching shapes and dtypes.
  /// Outputs that are not needed are skipped; the others are accumulated in place where possible.
  void compute(ArrayRef<std::size_t> inputs, const Op& op, ArrayRef<Operand> operands,
               AttrsRef attrs = {}) const;

 private:
  AttrsRef erased_attrs() const;

  const Tensor& saved(std::size_t position) const;

  detail::OpNode& node_;
  Tensor* grads_;
  detail::GraphTask& graph_task_;
  mutable std::vector<Tensor> saved_with_grad_fn_;  // Filled only under `create_graph`.
};

struct Gradient {
  /// What each input's gradient reads. The last entry also serves all later inputs.
  std::vector<Saved> reads = {};
  std::function<void(const Backward&)> backward;
};

}  // namespace rote
#pragma GCC visibility pop

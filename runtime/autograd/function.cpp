// autograd::Function: functions with user-defined gradients.
#include <algorithm>

#include "base/fail.h"
#include "rote/autograd.h"
#include "rote/creation.h"
#include "rote/grad_mode.h"
#include "runtime/autograd/anomaly.h"
#include "runtime/autograd/engine.h"
#include "runtime/autograd/saved.h"
#include "runtime/registry/registry.h"

namespace rote::autograd {

struct Function::Definition {
  std::string name;
  Forward forward;
  Backward backward;
};

namespace {

using namespace detail;

class FunctionNode final : public Node {
 public:
  FunctionNode(std::shared_ptr<const Function::Definition> definition, TensorList inputs,
               TensorList outputs)
      : definition_(std::move(definition)), input_count_(inputs.size()) {
    for (const Tensor& input : inputs)
      add_edge(input.defined() ? get_gradient_edge(input.get()) : Edge());
    for (const TensorList& tensors : {inputs, outputs}) {
      for (const Tensor& tensor : tensors) {
        if (tensor.defined()) saved_.save(specs_.size(), tensor);
        specs_.push_back(tensor.defined() ? tensor.spec() : TensorSpec());
      }
    }
    assign_sequence_number(specs_[0].device());
  }

  std::size_t output_count() const override { return specs_.size() - input_count_; }
  void free_saved() override { saved_.free(); }

  void backward(Tensor* grads, GraphTask& graph_task) override {
    with_op_context(definition_->name, [&] {
      const AnomalyCheckScope anomaly_scope(grads, output_count());
      std::vector<Tensor> results = definition_->backward(Call(*this, grads, graph_task));
      if (results.size() != input_count_)
        fail("backward returned {} gradients for {} inputs", results.size(), input_count_);
      for (std::size_t i = 0; i < input_count_; ++i) {
        if (!results[i].defined() || !graph_task.needs_gradient(edge(i))) continue;
        AnomalyCheckScope::check(results[i], i);
        graph_task.add(edge(i), conform_gradient(std::move(results[i]), specs_[i]));
      }
    });
  }

 private:
  class Call final : public Context {
   public:
    Call(FunctionNode& node, Tensor* grads, const GraphTask& graph_task)
        : node_(node), grads_(grads), graph_task_(graph_task) {}

    const Tensor& grad(std::size_t output) const override {
      if (output >= node_.output_count()) fail<IndexError>("has no output {}", output);
      if (!grads_[output].defined())
        grads_[output] = empty(node_.specs_[node_.input_count_ + output].densified()).zero_();
      return grads_[output];
    }
    Tensor input(std::size_t i) const override {
      if (i >= node_.input_count_) fail<IndexError>("has no input {}", i);
      return saved(i, node_.edge(i).copy());
    }
    Tensor output(std::size_t o) const override {
      if (o >= node_.output_count()) fail<IndexError>("has no output {}", o);
      return saved(node_.input_count_ + o, Edge::share(&node_, o));
    }
    bool needs(std::size_t input) const override {
      return input < node_.input_count_ && graph_task_.needs_gradient(node_.edge(input));
    }

   private:
    Tensor saved(std::size_t position, Edge grad_fn) const {
      if (!node_.specs_[position].defined()) return {};
      const Tensor& detached = node_.saved_.get(position, node_.input_count_);
      return GradMode::is_enabled() && detached.is_floating_point()
                 ? alias_with_grad_fn(detached, std::move(grad_fn))
                 : detached;
    }

    FunctionNode& node_;
    Tensor* grads_;
    const GraphTask& graph_task_;
  };

  std::shared_ptr<const Function::Definition> definition_;
  std::size_t input_count_;
  std::vector<TensorSpec> specs_;
  SavedTensors saved_;
};

}  // namespace

Function::Function(std::string name, Forward forward, Backward backward)
    : definition_(std::make_shared<Definition>(
          Definition{std::move(name), std::move(forward), std::move(backward)})) {}

std::vector<Tensor> Function::apply(const std::vector<Tensor>& inputs) const {
  const bool is_recorded =
      GradMode::is_enabled() && std::ranges::any_of(inputs, &Tensor::requires_grad);
  const auto sum_versions = [&] {
    std::int64_t count = 0;
    for (const Tensor& input : inputs) count += input.requires_grad() ? input._version() : 0;
    return count;
  };
  const std::int64_t versions_before = sum_versions();
  const NoGradGuard no_grad;
  std::vector<Tensor> outputs = definition_->forward(inputs);
  if (!is_recorded) return outputs;
  if (sum_versions() != versions_before)
    fail("{}: forward modified in place an input that requires a gradient", definition_->name);

  const Edge node = Edge::adopt(new FunctionNode(definition_, inputs, outputs));
  for (std::uint32_t o = 0; o < outputs.size(); ++o) {
    Tensor& output = outputs[o];
    if (!output.defined() || !output.is_floating_point()) continue;
    output = alias_with_grad_fn(output, Edge::share(node.node(), o));
    // If the output aliases an input, a write to it would modify that input without updating its
    // grad_fn.
    output.impl()->untracked_view = std::ranges::any_of(
        inputs, [&](const Tensor& input) { return input.defined() && input.is_alias_of(output); });
  }
  return outputs;
}

}  // namespace rote::autograd

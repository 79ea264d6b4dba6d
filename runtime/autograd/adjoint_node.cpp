// The autograd node of a linear function, whose gradient needs none of the input values.
#include "base/fail.h"
#include "runtime/autograd/engine.h"

namespace rote::detail {
namespace {

class LinearNode final : public Node {
 public:
  LinearNode(TensorList inputs, Device device, Adjoint adjoint) : adjoint_(std::move(adjoint)) {
    for (const Tensor& input : inputs) {
      add_edge(get_gradient_edge(input.get()));
      specs_.push_back(input.spec());
    }
    assign_sequence_number(device);
  }

  void backward(Tensor* grads, GraphTask& graph_task) override {
    for (std::size_t i = 0; i < specs_.size(); ++i) {
      if (graph_task.needs_gradient(edge(i)))
        graph_task.add(edge(i), adjoint_(grads[0], i, specs_[i]), specs_[i]);
    }
  }

 private:
  Adjoint adjoint_;
  SmallVector<TensorSpec, 2> specs_;
};

}  // namespace

Tensor record_linear(TensorList inputs, const Tensor& result, Adjoint adjoint) {
  return alias_with_grad_fn(
      result, Edge::adopt(new LinearNode(inputs, result.device(), std::move(adjoint))));
}

}  // namespace rote::detail

#include "ops/helpers.h"

namespace rote {
namespace {

Op& along_axis(Op& op) {
  return op
      .attribute(&AxisAttrs::dim, "dim", "The dimension to normalize over.",
                 {.affects = Affects::Plan, .required = true})
      .shape([](const ShapeInference& shapes) {
        same_shape(shapes);
        if (shapes.input(0)->has_rank())
          wrap_axis(shapes.attrs<AxisAttrs>().dim, shapes.input(0)->rank());
      })
      .in_place({{0}});
}

const Op& define_with_backward(const std::string& name, std::string description, bool is_log) {
  const Op& backward = along_axis(define_op(name + "_backward", "The gradient of " + name + "."))
                           .input("grad", kGradDoc)
                           .input("y", "The output.");
  return along_axis(define_op(name, std::move(description)))
      .input("x", "A tensor.")
      .gradient({Saved::output()}, [&backward, is_log](const Backward& b) {
        if (Backward::is_recorded()) {
          const std::int64_t dim = b.attrs<AxisAttrs>().dim;
          b.set(0, compute_in_opmath({b.grad(), b.output()}, [&](TensorList x) {
                  const Tensor& grad = x[0];
                  const Tensor& y = x[1];
                  return is_log ? grad - y.exp() * grad.sum(dim, true)
                                : y * (grad - (grad * y).sum(dim, true));
                }));
          return;
        }
        b.set(0, call(backward, {b.take_grad(), b.output()}, b.attrs<AxisAttrs>()));
      });
}

const Op& kSoftmax =
    define_with_backward("softmax", "Computes exp(x) over its sum along a dimension.", false);
const Op& kLogSoftmax =
    define_with_backward("log_softmax", "Computes the logarithm of softmax.", true);

}  // namespace

Tensor softmax_impl(const Tensor& self, int64_t dim, std::optional<Dtype> dtype) {
  return dtype ? call(kSoftmax, {self.to(*dtype)}, AxisAttrs{dim})
               : call(kSoftmax, {self}, AxisAttrs{dim});
}

Tensor log_softmax_impl(const Tensor& self, int64_t dim, std::optional<Dtype> dtype) {
  return dtype ? call(kLogSoftmax, {self.to(*dtype)}, AxisAttrs{dim})
               : call(kLogSoftmax, {self}, AxisAttrs{dim});
}

}  // namespace rote

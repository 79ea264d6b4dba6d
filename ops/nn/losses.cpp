#include <cmath>

#include "ops/helpers.h"
#include "ops/linalg/contraction.h"

namespace rote {
namespace {

// Inputs 0 to 2 are the logits, the target and the weight.
void unify_loss(const ShapeInference& shapes, const ShapeSlot& loss) {
  const ShapeSlot logits = shapes.input(0);
  logits.set_rank(2, "the logits must be [batch, classes]");
  unify_vector(shapes, 1, logits[0], "target must have one class index per row of logits");
  unify_vector(shapes, 2, logits[1], "weight must have one element per class");
  if (shapes.attrs<CrossEntropyAttrs>().reduction == Reduction::None) unify(shapes.input(1), loss);
  else loss.set_rank(0);
}

Tensor apply_reduction(std::string_view name, Tensor losses, Reduction reduction) {
  if (reduction == Reduction::BatchMean)
    fail("{}: reduction=BatchMean is supported only by kl_div", name);
  if (reduction == Reduction::None) return losses;
  return reduction == Reduction::Mean ? losses.mean() : losses.sum();
}

int64_t get_class_axis(std::string_view name, const Tensor& scores, const Tensor& weight) {
  if (scores.dim() == 0)
    fail("{}: input must be [classes] or [batch, classes, ...], got {}", name, scores.spec());
  const int64_t axis = scores.dim() == 1 ? 0 : 1;
  if (weight.defined() && weight.sizes() != scores.size(axis))
    fail("{}: weight must have one element per class: input is {}, weight is {}", name,
         scores.spec(), weight.spec());
  return axis;
}

// Returns the shape that a target of class indices must have, and checks `target` against it.
Dims check_target_shape(std::string_view name, const Tensor& scores, int64_t class_axis,
                        const Tensor& target) {
  Dims sizes(scores.sizes());
  sizes.erase(class_axis);
  if (target.sizes() != sizes && (scores.dim() > 1 || target.sizes() != 1))
    fail("{}: the target must be {}: input is {}, target is {}", name, IntArrayRef(sizes),
         scores.spec(), target.spec());
  return sizes;
}

Tensor compute_nll_loss(std::string_view name, const Tensor& log_p, const Tensor& target,
                        const Tensor& weight, const CrossEntropyAttrs& attrs) {
  const int64_t axis = get_class_axis(name, log_p, weight);
  if (target.dtype() != kInt64 && target.dtype() != kUInt8)
    fail("{}: target must hold class indices as int64, got {}", name, target.spec());
  const Tensor indices = target.reshape(check_target_shape(name, log_p, axis, target)).to(kInt64);
  const Tensor is_counted = indices != attrs.ignore_index;
  const Tensor classes = indices * is_counted;
  const Tensor weights = weight.defined() ? to_opmath(weight.take(classes)) * is_counted
                                          : is_counted.to(get_opmath_dtype(log_p.dtype()));
  Tensor likelihoods = log_p.gather(axis, classes.unsqueeze(axis)).squeeze(axis) * weights;
  if (attrs.label_smoothing > 0) {
    const Tensor weighted =
        weight.defined() ? log_p * along_axis(weight, axis, log_p.dim()) : log_p;
    likelihoods = likelihoods.lerp(weighted.mean(axis), attrs.label_smoothing);
  }
  const Tensor losses = where(is_counted, -likelihoods, 0).contiguous();
  return round_unless_autocast(attrs.reduction == Reduction::Mean
                                   ? losses.sum() / weights.sum()
                                   : apply_reduction(name, losses, attrs.reduction),
                               log_p.dtype());
}

Tensor cross_entropy_soft_targets(const Tensor& logits, const Tensor& target, const Tensor& weight,
                                  const CrossEntropyAttrs& attrs) {
  const int64_t axis = get_class_axis("cross_entropy", logits, weight);
  const double smoothing = attrs.label_smoothing;
  if (std::isnan(smoothing) || smoothing < 0 || smoothing > 1 || attrs.ignore_index >= 0)
    fail(
        "cross_entropy: with class probabilities as target, label_smoothing must be in [0, 1] and "
        "ignore_index must be negative, got label_smoothing={}, ignore_index={}",
        smoothing, attrs.ignore_index);
  Tensor soft_target = smoothing > 0 ? to_opmath(target) * (1 - smoothing) +
                                           smoothing / static_cast<double>(logits.size(axis))
                                     : to_opmath(target);
  if (weight.defined()) soft_target = soft_target * along_axis(weight, axis, logits.dim());
  return round_unless_autocast(
      apply_reduction("cross_entropy",
                      -(to_opmath(logits).log_softmax(axis) * soft_target).sum(axis),
                      attrs.reduction),
      logits.dtype());
}

// An element-wise loss of two tensors, computed in at least float32 and rounded once.
template <class Loss>
Tensor compute_elementwise_loss(std::string_view name, const Tensor& input, const Tensor& target,
                                Reduction reduction, const Loss& loss) {
  const Dtype dtype = result_dtype(input, target);
  if (dtype == get_opmath_dtype(dtype))
    return apply_reduction(name, loss(input, target), reduction);
  return round_unless_autocast(
      apply_reduction(name, loss(to_opmath(input), to_opmath(target)), reduction), dtype);
}

void require_same_shape(std::string_view name, const Tensor& input, const Tensor& target) {
  if (input.sizes() != target.sizes())
    fail("{}: the shapes differ: input is {}, target is {}", name, input.spec(), target.spec());
}

Tensor weighted(Tensor losses, const Tensor& weight) {
  if (!weight.defined()) return losses;
  const Tensor factors = weight.expand_as(losses);
  return std::move(losses) * factors;
}

Op& define_on_logits(std::string_view name, std::string description) {
  return define_op(name, std::move(description))
      .input("logits", "[batch, classes].")
      .input("target", "[batch] class indices, as int64 or uint8.")
      .input("weight", "[classes].", {.optional = true})
      .attribute(&CrossEntropyAttrs::reduction, "reduction", "How the rows' losses are combined.",
                 {.affects = Affects::Plan, .choices = {"none", "mean", "sum"}})
      .attribute(&CrossEntropyAttrs::ignore_index, "ignore_index",
                 "A target value whose rows are ignored.", {.affects = Affects::Values})
      .attribute(
          &CrossEntropyAttrs::label_smoothing, "label_smoothing",
          "The fraction of the target probability that is spread uniformly over all classes.",
          {.affects = Affects::Values, .min = 0, .max = 1});
}

// `opmath_operands` are the slots that have the opmath dtype: the loss or its gradient, and the
// statistics.
void infer_loss_dtypes(const TypeInference& types, ArrayRef<Slot<PartialDtype>> opmath_operands) {
  const PartialDtype logits = *types.input(0);
  if (*types.input(1) != kUInt8)
    types.input(1).set(kInt64, "the target must hold class indices, as int64");
  if (logits && types.has_input(2) && *types.input(2) != get_opmath_dtype(*logits))
    unify(types.input(0), types.input(2), "the dtypes differ");
  set_statistics_dtype(types.input(0), opmath_operands);
}

void unify_statistics(const ShapeSlot& logits, const ShapeSlot& statistics,
                      const ShapeSlot& divisor) {
  statistics.set({kUnknown, 2});
  unify(logits[0], statistics[0]);
  divisor.set_rank(0);
}

constexpr const char* kStatisticsDoc =
    "[batch, 2]: each row's maximum, and the log of its sum of exp(logit - maximum).";
constexpr const char* kDivisorDoc = "The divisor that was applied to the sum of the row losses.";

const Op& kCrossEntropyBackward =
    define_on_logits("cross_entropy_backward", "The gradient of cross_entropy for its logits.")
        .input("grad", kGradDoc)
        .input("statistics", kStatisticsDoc)
        .input("divisor", kDivisorDoc)
        .dtype([](const TypeInference& types) {
          unify(types.input(0), types.output());
          infer_loss_dtypes(types, {types.input(3), types.input(4), types.input(5)});
        })
        .shape([](const ShapeInference& shapes) {
          unify_loss(shapes, shapes.input(3));
          unify_statistics(shapes.input(0), shapes.input(4), shapes.input(5));
          unify(shapes.input(0), shapes.output());
        });

const Op& kCrossEntropy =
    define_on_logits("cross_entropy",
                     "The negative log-likelihood of the targets under the softmax of the logits.")
        .output("out", "The loss, in at least float32.")
        .output("statistics", kStatisticsDoc, {.auxiliary = true})
        .output("divisor", kDivisorDoc, {.auxiliary = true})
        .dtype([](const TypeInference& types) {
          infer_loss_dtypes(types, {types.output(0), types.output(1), types.output(2)});
        })
        .shape([](const ShapeInference& shapes) {
          unify_loss(shapes, shapes.output());
          unify_statistics(shapes.input(0), shapes.output(1), shapes.output(2));
        })
        .gradient(
            {Saved::all_inputs() | Saved::output(1) | Saved::output(2)}, [](const Backward& b) {
              if (b.needs(2)) fail("weight is not differentiable, but requires grad");
              if (Backward::is_recorded()) {
                differentiate_decomposition(b, 3, [&](TensorList x) {
                  return DecomposedOutputs{compute_nll_loss("cross_entropy",
                                                            to_opmath(x[0]).log_softmax(1), x[1],
                                                            x[2], b.attrs<CrossEntropyAttrs>())};
                });
                return;
              }
              b.compute(0, kCrossEntropyBackward,
                        {b.input(0), b.input(1), b.input(2), b.grad(), b.output(1), b.output(2)},
                        b.attrs<CrossEntropyAttrs>());
            });

Tensor call_cross_entropy(const Tensor& logits, const Tensor& target, const Tensor& weight,
                          const CrossEntropyAttrs& attrs) {
  return round_unless_autocast(
      call(kCrossEntropy, {logits, target, autocast_dtype() ? to_opmath(weight) : weight}, attrs),
      logits.dtype());
}

}  // namespace

Tensor cross_entropy_impl(const Tensor& logits, const Tensor& target, const Tensor& weight,
                          Reduction reduction, std::int64_t ignore_index, double label_smoothing) {
  const CrossEntropyAttrs attrs{reduction, ignore_index, label_smoothing};
  if (target.is_floating_point() && target.sizes() == logits.sizes())
    return cross_entropy_soft_targets(logits, target, weight, attrs);
  if (logits.dim() == 2) return call_cross_entropy(logits, target, weight, attrs);

  // One row for each position, with the classes last.
  const int64_t axis = get_class_axis("cross_entropy", logits, weight);
  const Dims sizes = check_target_shape("cross_entropy", logits, axis, target);
  const Tensor rows = logits.movedim(axis, -1).reshape({target.numel(), logits.size(axis)});
  const Tensor loss = call_cross_entropy(rows, target.flatten(), weight, attrs);
  return reduction == Reduction::None ? loss.view(sizes) : loss;
}

Tensor nll_loss_impl(const Tensor& input, const Tensor& target, const Tensor& weight,
                     Reduction reduction, int64_t ignore_index) {
  require_floating("nll_loss", input);
  return compute_nll_loss("nll_loss", input, target, weight, {reduction, ignore_index, 0});
}

Tensor mse_loss_impl(const Tensor& input, const Tensor& target, Reduction reduction) {
  return compute_elementwise_loss(
      "mse_loss", input, target, reduction,
      [](const Tensor& x, const Tensor& y) { return (x - y).square(); });
}

Tensor l1_loss_impl(const Tensor& input, const Tensor& target, Reduction reduction) {
  return compute_elementwise_loss("l1_loss", input, target, reduction,
                                  [](const Tensor& x, const Tensor& y) { return (x - y).abs(); });
}

Tensor smooth_l1_loss_impl(const Tensor& input, const Tensor& target, Reduction reduction,
                           double beta) {
  if (!(beta >= 0)) fail("smooth_l1_loss: beta must be non-negative, got {}", beta);
  return compute_elementwise_loss(
      "smooth_l1_loss", input, target, reduction,
      [&](const Tensor& x, const Tensor& y) { return call(ROTE_OP(smooth_l1), {x - y, beta}); });
}

Tensor huber_loss_impl(const Tensor& input, const Tensor& target, Reduction reduction,
                       double delta) {
  if (!(delta > 0)) fail("huber_loss: delta must be positive, got {}", delta);
  return compute_elementwise_loss("huber_loss", input, target, reduction,
                                  [&](const Tensor& x, const Tensor& y) {
                                    return call(ROTE_OP(smooth_l1), {x - y, delta}) * delta;
                                  });
}

Tensor binary_cross_entropy_impl(const Tensor& input, const Tensor& target, const Tensor& weight,
                                 Reduction reduction) {
  constexpr const char* kName = "binary_cross_entropy";
  require_same_shape(kName, input, target);
  if (input.numel() > 0)
    require_all((input.detach().min().minimum(target.detach().min()) >= 0) &
                    (input.detach().max().maximum(target.detach().max()) <= 1),
                kName, "all elements of input and target must be in [0, 1]");
  return compute_elementwise_loss(kName, input, target, reduction,
                                  [&](const Tensor& x, const Tensor& y) {
                                    return weighted(call(ROTE_OP(log_loss), {x, y}), weight);
                                  });
}

Tensor binary_cross_entropy_with_logits_impl(const Tensor& input, const Tensor& target,
                                             const Tensor& weight, const Tensor& pos_weight,
                                             Reduction reduction) {
  constexpr const char* kName = "binary_cross_entropy_with_logits";
  require_same_shape(kName, input, target);
  return compute_elementwise_loss(
      kName, input, target, reduction, [&](const Tensor& x, const Tensor& y) {
        const Tensor positive_weight =
            pos_weight.defined() ? pos_weight.expand_as(y) : detail::wrap_scalar(1);
        return weighted(call(ROTE_OP(logistic_loss), {x, y, positive_weight}), weight);
      });
}

Tensor kl_div_impl(const Tensor& input, const Tensor& target, Reduction reduction,
                   bool log_target) {
  require_floating("kl_div", input);
  if (reduction == Reduction::BatchMean)
    return round_unless_autocast(
        kl_div(to_opmath(input), to_opmath(target), Reduction::Sum, log_target) /
            (input.dim() > 0 ? input.size(0) : 1),
        result_dtype(input, target));
  return compute_elementwise_loss("kl_div", input, target, reduction,
                                  [&](const Tensor& x, const Tensor& y) {
                                    return log_target ? y.exp() * (y - x) : y.xlogy(y) - y * x;
                                  });
}

Tensor cosine_similarity_impl(const Tensor& x1, const Tensor& x2, int64_t dim, double eps) {
  const Dims sizes = broadcast_sizes("cosine_similarity", {x1, x2});
  const int64_t axis = wrap_axis(dim, std::ssize(sizes));
  const auto normalize_operand = [&](const Tensor& operand) {
    const Tensor x = unsqueeze_to_rank(to_opmath(operand), std::ssize(sizes));
    if (sizes.empty() || x.size(axis) == sizes[axis]) return normalize(x, 2, dim, eps);
    Dims expanded(x.sizes());
    expanded[axis] = sizes[axis];
    return normalize(x.expand(expanded), 2, dim, eps);
  };
  const Tensor a = normalize_operand(x1);
  const Tensor b = normalize_operand(x2);
  const auto sum_products = [&] {
    if (product(sizes) <= std::max(a.numel(), b.numel())) return (a * b).sum(dim);
    const AutocastGuard autocast_disabled(std::nullopt);
    const Dtype dtype = result_dtype(a, b);
    return contract_pair(a.to(dtype), b.to(dtype), axis).squeeze(axis).contiguous();
  };
  return round_unless_autocast(sum_products(), result_dtype(x1, x2));
}

}  // namespace rote

// OpInfo entries of reductions and softmax.
#include <algorithm>
#include <numeric>

#include "op_info.h"

namespace rote::test {
namespace {

using Fold = std::function<double(const Values&)>;

Tensor reduce_reference(const Tensor& x, const Shape& axes, bool keepdim, const Fold& fold) {
  Shape kept = x.sizes().vec();
  Shape reduced(kept.size(), 1);
  for (const Index axis : axes) std::swap(kept[axis], reduced[axis]);
  const Tensor result = tabulate(kept, [&](const Shape& outer) {
    Values values;
    Shape index = outer;
    for_each_index(reduced, [&](const Shape& inner) {
      std::ranges::transform(outer, inner, index.begin(), std::plus());
      values.push_back(at(x, index));
    });
    return fold(values);
  });
  Shape sizes;
  for (Index axis = 0; axis < x.dim(); ++axis) {
    if (keepdim || std::ranges::count(axes, axis) == 0) sizes.push_back(kept[axis]);
  }
  return result.view(sizes);
}

OpInfo make_reduction_op_info(const std::string& op, const Fold& fold) {
  const auto sample_inputs = [=](Random& random, Index scale) {
    const Shape shape = sample_nonscalar_shape(random, scale);
    Shape axes = random.permutation(std::ssize(shape));
    axes.resize(op.starts_with("arg") ? 1 : random.between(1, std::ssize(shape)));
    const bool keepdim = random.random_bool();
    return Sample{
        {op == "prod" ? sample_factors(random, shape, scale) : random.uniform(shape, -3, 3)},
        [=](const Tensors& x) { return reduce_reference(x[0], axes, keepdim, fold); },
        {{"dim", op.starts_with("arg") ? std::to_string(axes[0]) : to_string(IntArrayRef(axes))},
         {"keepdim", keepdim ? "true" : "false"}}};
  };
  return {op, sample_inputs, op.starts_with("arg") ? 0U : 1U, op != "mean"};
}

double sum_values(const Values& values) {
  return std::accumulate(values.begin(), values.end(), 0.0);
}

OpInfo make_sum_of_squares_op_info(bool takes_root) {
  OpInfo op_info = make_reduction_op_info("sum_of_squares", [=](const Values& v) {
    const double quotient = std::inner_product(v.begin(), v.end(), v.begin(), 0.0) / 16;
    return takes_root ? std::sqrt(quotient) : quotient;
  });
  op_info.takes_integers = false;
  op_info.sample_inputs = [=, sample_inputs = op_info.sample_inputs](Random& random, Index scale) {
    Sample sample = sample_inputs(random, scale);
    sample.attributes.insert(sample.attributes.end(), {"divisor", "16"});
    sample.attributes.insert(sample.attributes.end(),
                             {"takes_root", takes_root ? "true" : "false"});
    return sample;
  };
  return op_info;
}

OpInfo make_softmax_op_info(const std::string& op) {
  return {op, [=](Random& random, Index scale) {
            const Shape shape = sample_nonscalar_shape(random, scale);
            const Index axis = random.between(0, std::ssize(shape) - 1);
            const auto reference = [=](const Tensors& x) {
              const Tensor y = x[0].exp() / reduce_reference(x[0].exp(), {axis}, true, sum_values);
              return op == "softmax" ? y : y.log();
            };
            return Sample{{random.uniform(shape, -4, 4)},
                          reference,
                          {{"dim", std::to_string(axis - std::ssize(shape))}}};
          }};
}

}  // namespace

Shape sample_nonscalar_shape(Random& random, Index scale) {
  Shape shape = random.shape(3, 4);
  shape.push_back(random.between(1, 9));
  if (scale == 1) return shape;
  shape.resize(std::min<std::size_t>(shape.size(), 3));
  for (int i = 0; i < 2; ++i)
    shape[random.between(0, std::ssize(shape) - 1)] *= random.between(20, 45);
  return shape;
}

Tensor sample_factors(Random& random, const Shape& shape, Index scale) {
  const Tensor near_one =
      scale == 1 ? random.uniform(shape, 0.7, 1.3) : random.uniform(shape, 0.998, 1.002);
  return near_one * (random.integers(shape, 0, 1) * 2 - 1) *
         (random.integers(shape, scale == 1 ? 0 : 1, 12) > 0);
}

std::vector<OpInfo> get_reduction_op_infos() {
  return {
      make_reduction_op_info("sum", sum_values),
      make_reduction_op_info(
          "mean", [](const Values& v) { return sum_values(v) / static_cast<double>(v.size()); }),
      make_reduction_op_info("amax", [](const Values& v) { return std::ranges::max(v); }),
      make_reduction_op_info("amin", [](const Values& v) { return std::ranges::min(v); }),
      make_reduction_op_info("argmax",
                             [](const Values& v) {
                               return static_cast<double>(std::ranges::max_element(v) - v.begin());
                             }),
      make_reduction_op_info("argmin",
                             [](const Values& v) {
                               return static_cast<double>(std::ranges::min_element(v) - v.begin());
                             }),
      make_reduction_op_info("prod",
                             [](const Values& v) {
                               return std::accumulate(v.begin(), v.end(), 1.0, std::multiplies());
                             }),
      make_sum_of_squares_op_info(false),
      make_sum_of_squares_op_info(true),
      make_softmax_op_info("softmax"),
      make_softmax_op_info("log_softmax"),
  };
}

}  // namespace rote::test

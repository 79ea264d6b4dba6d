#include "ops/linalg/contraction.h"

#include "ops/helpers.h"

namespace rote {
namespace {

Tensor sum_axis(const Tensor& operand, int64_t axis) {
  return operand.size(axis) == 1 ? operand : operand.sum(axis, true, operand.dtype());
}

}  // namespace

Tensor contract_pair(Tensor a, Tensor b, IntArrayRef summed_axes) {
  Dims batch, rows, inner, cols;
  for (int64_t axis = 0; axis < a.dim(); ++axis) {
    const bool is_summed = std::ranges::contains(summed_axes, axis);
    const bool in_both = a.size(axis) != 1 && b.size(axis) != 1;
    if (is_summed && !in_both) std::tie(a, b) = std::pair(sum_axis(a, axis), sum_axis(b, axis));
    (in_both ? (is_summed ? inner : batch) : b.size(axis) == 1 ? rows : cols).push_back(axis);
  }
  if (inner.empty()) return a * b;
  const auto get_sizes = [](const Tensor& operand, IntArrayRef axes) {
    Dims sizes;
    for (const int64_t axis : axes) sizes.push_back(operand.size(axis));
    return sizes;
  };
  const Dims order = concat_sizes(concat_sizes(batch, rows), inner, cols);
  const int64_t count = product(get_sizes(a, batch));
  const int64_t depth = product(get_sizes(a, inner));
  const Tensor result =
      a.permute(order)
          .reshape({count, product(get_sizes(a, rows)), depth})
          .matmul(b.permute(order).reshape({count, depth, product(get_sizes(b, cols))}));
  Dims source_axes;
  while (source_axes.size() < order.size()) source_axes.push_back(std::ssize(source_axes));
  return result
      .view(concat_sizes(get_sizes(a, concat_sizes(batch, rows)), Dims(inner.size(), 1),
                         get_sizes(b, cols)))
      .movedim(source_axes, order);
}

}  // namespace rote

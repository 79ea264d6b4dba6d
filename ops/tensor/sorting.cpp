// Sorting and the functions built on it. Only indices are sorted; values are gathered with them,
// which also provides their gradient.
#include "ops/helpers.h"

namespace rote {
namespace {

const Op& kArgsort =
    define_op("argsort",
              "The indices that sort along a dimension, stably and with NaN as the largest.")
        .input("self", "A tensor.")
        .attribute(&SortAttrs::dim, "dim", "The dimension.", {.affects = Affects::Plan})
        .attribute(&SortAttrs::descending, "descending", "Sorts in descending order.",
                   {.affects = Affects::Plan})
        .attribute(&SortAttrs::count, "count", "Returns only the first count indices.",
                   {.affects = Affects::Plan, .min = 0})
        .shape([](const ShapeInference& shapes) {
          const ShapeSlot input = shapes.input(0);
          const ShapeSlot output = shapes.output();
          input.set_rank(output->rank());
          output.set_rank(input->rank());
          if (!input->has_rank()) return;
          const auto& attrs = shapes.attrs<SortAttrs>();
          const int64_t chosen = wrap_axis(attrs.dim, input->rank());
          const int64_t length = input->rank() > 0 ? *input[chosen] : 1;
          if (length != kUnknown && attrs.count > length)
            fail("k={} exceeds the size {} of the sorted dimension", *attrs.count, length);
          for (int64_t axis = 0; axis < input->rank(); ++axis) {
            if (axis == chosen && attrs.count) output[axis].set(*attrs.count);
            else unify(input[axis], output[axis]);
          }
        })
        .dtype([](const TypeInference& types) { types.output().set(kInt64); });

const Op& kSearchSorted =
    define_op("searchsorted", "For each value, its insertion index in the sorted row.")
        .input("sorted", "[n], or [..., n] with a row for each row of values.")
        .input("values", "A tensor.")
        .attribute(&SearchAttrs::right, "right",
                   "Inserts after equal elements instead of before them.",
                   {.affects = Affects::Plan})
        .shape([](const ShapeInference& shapes) {
          const ShapeSlot sorted = shapes.input(0);
          unify(shapes.input(1), shapes.output());
          if (sorted->rank() == 0) fail("sorted must have at least 1 dimension, got 0");
          if (sorted->rank() > 1) shapes.input(1).set_rank(sorted->rank(), "the ranks differ");
          for (int64_t axis = 0; axis + 1 < sorted->rank(); ++axis)
            unify(sorted[axis], shapes.input(1)[axis], "the leading sizes differ");
        })
        .dtype([](const TypeInference& types) {
          unify(types.input(0), types.input(1), "the dtypes differ");
          types.output().set(kInt64);
        });

TensorPair gather_values_and_indices(const Tensor& self, int64_t dim, const Tensor& indices,
                                     bool keepdim = true) {
  const Tensor values = self.gather(dim, indices);
  return keepdim ? TensorPair(values, indices)
                 : TensorPair(values.squeeze(dim), indices.squeeze(dim));
}

Tensor find_kth_index(std::string_view name, const Tensor& self, int64_t dim, int64_t rank) {
  const int64_t length = self.dim() > 0 ? self.size(dim) : 1;
  if (rank < 0 || rank >= length)
    fail<IndexError>("{}: k={} is out of range for dimension {} of {}", name, rank + 1, dim,
                     self.spec());
  const Tensor first = call(kArgsort, {self}, SortAttrs{dim, false, rank + 1});
  return self.dim() > 0 ? first.narrow(dim, rank, 1).contiguous() : first;
}

// Sorts by the last column first: each later sort is stable, so it preserves that order among ties.
Tensor argsort_lexicographic(const Tensor& rows) {
  Tensor order = make_index_range(rows.size(0), rows);
  for (int64_t column = rows.size(1) - 1; column >= 0; --column) {
    const bool is_first = column == rows.size(1) - 1;
    const Tensor keys = rows.select(1, column);
    order =
        is_first ? keys.argsort() : order.index_select(0, keys.index_select(0, order).argsort());
  }
  return order;
}

}  // namespace

Tensor argsort_impl(const Tensor& self, int64_t dim, bool descending) {
  return call(kArgsort, {self}, SortAttrs{dim, descending});
}

TensorPair sort_impl(const Tensor& self, int64_t dim, bool descending) {
  return gather_values_and_indices(self, dim, self.argsort(dim, descending));
}

TensorPair topk_impl(const Tensor& self, int64_t k, int64_t dim, bool largest, bool /*sorted*/) {
  return gather_values_and_indices(self, dim, call(kArgsort, {self}, SortAttrs{dim, largest, k}));
}

TensorPair kthvalue_impl(const Tensor& self, int64_t k, int64_t dim, bool keepdim) {
  return gather_values_and_indices(self, dim, find_kth_index("kthvalue", self, dim, k - 1),
                                   keepdim);
}

TensorPair median_impl(const Tensor& self, int64_t dim, bool keepdim) {
  Tensor middle =
      find_kth_index("median", self, dim, self.dim() > 0 ? (self.size(dim) - 1) / 2 : 0);
  if (self.is_floating_point()) {
    const Tensor first_nan = self.argmax(dim, true);
    middle = where(self.detach().gather(dim, first_nan).isnan(), first_nan, middle);
  }
  return gather_values_and_indices(self, dim, middle, keepdim);
}

Tensor median_impl(const Tensor& self) {
  return self.numel() == 0 && self.is_floating_point() ? self.mean()
                                                       : std::get<0>(self.flatten().median(0));
}

TensorTriple unique_impl(const Tensor& self, bool /*sorted*/, bool return_inverse,
                         bool return_counts, std::optional<int64_t> dim) {
  const Tensor items = dim ? self.detach().movedim(*dim, 0) : self.detach().flatten();
  const int64_t count = items.size(0);
  const Tensor rows = items.reshape({count, product(items.sizes().slice(1))});
  const Tensor order = argsort_lexicographic(rows);
  const Tensor in_order = rows.index_select(0, order);
  const Tensor is_new = self.new_ones(count, kBool);
  is_new.slice(0, 1).copy_((in_order.slice(0, 1) != in_order.slice(0, 0, -1)).any(1));
  const Tensor starts = is_new.nonzero().squeeze(1);

  TensorTriple result;
  auto& [values, inverse, counts] = result;
  values =
      (dim ? self.detach() : items).index_select(dim.value_or(0), order.index_select(0, starts));
  if (return_inverse)
    inverse = empty_like(order)
                  .index_copy_(0, order, is_new.cumsum(0) - 1)
                  .view(dim ? order.sizes() : self.sizes());
  if (return_counts) counts = constant_pad_nd(starts, {0, 1}, count).slice(0, 1) - starts;
  return result;
}

Tensor bincount_impl(const Tensor& self, const Tensor& weights, int64_t minlength) {
  if (self.dim() != 1 || self.is_floating_point() || minlength < 0 ||
      (weights.defined() && weights.sizes() != self.sizes()))
    fail(
        "bincount: self must be a vector of integers, weights undefined or of the same shape, and "
        "minlength non-negative: self is {}, weights is {}, minlength={}",
        self.spec(), weights.defined() ? to_string(weights.spec()) : "undefined", minlength);
  const Tensor bins = self.to(kInt64);
  const Tensor amounts = !weights.defined()            ? bins.new_ones({}).expand(self.numel())
                         : weights.dtype() == kFloat32 ? weights
                                                       : weights.to(kFloat64);
  return amounts
      .new_zeros(std::max(minlength, self.numel() > 0 ? bins.max().item<int64_t>() + 1 : 0))
      .index_add_(0, bins, amounts);
}

Tensor searchsorted_impl(const Tensor& self, Operand values, bool out_int32, bool right) {
  const Dtype common = values->spec().is_wrapped_scalar() && !self.is_floating_point()
                           ? values->dtype()
                           : result_dtype(self, *values);
  return call(kSearchSorted, {self.to(common), values->to(common)}, SearchAttrs{right})
      .to(out_int32 ? kInt32 : kInt64);
}

Tensor bucketize_impl(const Tensor& self, const Tensor& boundaries, bool out_int32, bool right) {
  if (boundaries.dim() != 1)
    fail("bucketize: boundaries must be a vector, got {}", boundaries.spec());
  return boundaries.searchsorted(self, out_int32, right);
}

}  // namespace rote

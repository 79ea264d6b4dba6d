#include <bit>
#include <cmath>

#include "ops/helpers.h"
#include "ops/reduction/sum_of_squares.h"

namespace rote {
namespace {

bool has_axis(std::uint64_t axes, std::int64_t axis) { return (axes >> axis & 1U) != 0; }

void unify_reduced(const ShapeInference& shapes, const ReduceAttrs& attrs, bool needs_elements) {
  const ShapeSlot input = shapes.input(0);
  const ShapeSlot output = shapes.output();
  if (attrs.dim.empty() && !attrs.keepdim) output.set_rank(0);
  else if (attrs.keepdim) input.set_rank(input->has_rank() ? kUnknown : output->rank());
  else if (!input->has_rank() && output->has_rank())
    input.set_rank(output->rank() + std::ssize(attrs.dim));
  if (!input->has_rank()) return;

  const std::uint64_t axes = attrs.axes(input->rank());
  output.set_rank(input->rank() - (attrs.keepdim ? 0 : std::popcount(axes)));
  std::int64_t next = 0;
  for (std::int64_t axis = 0; axis < input->rank(); ++axis) {
    if (!has_axis(axes, axis)) unify(input[axis], output[next++]);
    else if (needs_elements && *input[axis] == 0)
      fail("cannot reduce dimension {}, which has size 0", axis);
    else if (attrs.keepdim) output[next++].set(1);
  }
}

// Reshapes an output, or its gradient, to have the reduced axes at size 1.
Tensor with_reduced_axes(const Backward& b, const Tensor& result) {
  return result.reshape(b.attrs<ReduceAttrs>().kept_sizes(b.input_spec(0).sizes()));
}

Tensor expand_to_input(const Backward& b, const Tensor& grad) {
  return with_reduced_axes(b, grad).expand(b.input_spec(0).sizes());
}

// Tied elements share the gradient equally.
void extremum_gradient(const Backward& b) {
  const Tensor& input = b.input(0);
  const Tensor chosen = (input == with_reduced_axes(b, b.output())) | input.isnan();
  b.set(0, where(chosen,
                 with_reduced_axes(b, b.grad()) / chosen.sum(b.attrs<ReduceAttrs>().dim, true), 0));
}

// An element's gradient is the product of the other elements. It avoids division, as an element may
// be 0.
void product_gradient(const Backward& b) {
  const Tensor input = to_opmath(b.input(0).to(b.grad().dtype()));
  const std::uint64_t axes = b.attrs<ReduceAttrs>().axes(input.dim());
  Dims reduced;
  Dims last;
  for (int64_t axis = 0; axis < input.dim(); ++axis) {
    if (has_axis(axes, axis)) reduced.push_back(axis);
  }
  while (last.size() < reduced.size()) last.insert(0, -std::ssize(last) - 1);
  const Tensor moved = input.movedim(reduced, last);
  const Tensor rows = reduced.empty() ? moved.unsqueeze(-1) : moved.flatten(last[0]);
  const auto exclusive_cumprod = [](const Tensor& x) {
    return constant_pad_nd(x.cumprod(-1), {1, 0}, 1).slice(-1, 0, -1);
  };
  const Tensor others = exclusive_cumprod(rows) * exclusive_cumprod(rows.flip(-1)).flip(-1);
  b.set(0, with_reduced_axes(b, b.grad()) * others.reshape(moved.sizes()).movedim(last, reduced));
}

Op& define_reduction(std::string_view name, std::string description, bool needs_elements) {
  return define_op(name, std::move(description))
      .input("self", "A tensor.")
      .attribute(&ReduceAttrs::dim, "dim", "The dimensions to reduce; empty means all.",
                 {.affects = Affects::Plan})
      .attribute(&ReduceAttrs::keepdim, "keepdim", "Keeps the reduced dimensions with size 1.",
                 {.affects = Affects::Plan})
      .attribute(&ReduceAttrs::dtype, "dtype", "The dtype to convert to first.")
      .shape([needs_elements](const ShapeInference& shapes) {
        unify_reduced(shapes, shapes.attrs<ReduceAttrs>(), needs_elements);
      });
}

void infer_requested_dtype(const TypeInference& types) {
  if (const PartialDtype dtype = types.attrs<ReduceAttrs>().dtype) types.output().set(dtype);
  else same_dtype(types);
}

void accumulated_dtype(const TypeInference& types) {
  const Dtype known_dtype = types.input(0)->value_or(types.output()->value_or(kFloat32));
  if (types.attrs<ReduceAttrs>().dtype || is_floating_point(known_dtype))
    infer_requested_dtype(types);
  else types.output().set(kInt64);
}

const Op& kSum =
    define_reduction("sum", "Sums elements. Integers and bool promote to int64.", false)
        .dtype(accumulated_dtype)
        .gradient({}, [](const Backward& b) { b.set(0, expand_to_input(b, b.grad())); });

const Op& kProd =
    define_reduction("prod", "Multiplies elements. Integers and bool promote to int64.", false)
        .dtype(accumulated_dtype)
        .gradient({Saved::input(0)}, product_gradient);

const Op& kMean = define_reduction("mean", "Averages elements.", false)
                      .dtype([](const TypeInference& types) {
                        infer_requested_dtype(types);
                        if (!is_floating_point(types.output()->value_or(kFloat32)))
                          fail("input or dtype must be floating-point, got {}",
                               types.output()->value_or(kFloat32));
                      })
                      .gradient({}, [](const Backward& b) {
                        const std::int64_t count =
                            b.input_spec(0).numel() / std::max<std::int64_t>(b.grad().numel(), 1);
                        b.set(0, expand_to_input(b, b.take_grad() / count));
                      });

const Op& kAmax = define_reduction("amax", "Returns the largest element, propagating NaN.", true)
                      .dtype(infer_requested_dtype)
                      .gradient({Saved::input(0) | Saved::output()}, extremum_gradient);

const Op& kAmin = define_reduction("amin", "Returns the smallest element, propagating NaN.", true)
                      .dtype(infer_requested_dtype)
                      .gradient({Saved::input(0) | Saved::output()}, extremum_gradient);

// The root is not differentiable at zero, so its gradient there is defined as zero.
void sum_of_squares_gradient(const Backward& b) {
  const auto& attrs = b.attrs<SumOfSquaresAttrs>();
  const Tensor& x = b.input(0);
  const Dims kept_sizes = attrs.get_reduction().kept_sizes(x.sizes());
  Tensor grad = to_opmath(b.grad()).reshape(kept_sizes);
  if (const double factor = (attrs.takes_root ? 1 : 2) / attrs.divisor; factor != 1)
    grad = grad * factor;
  if (!attrs.takes_root) return b.set(0, x * grad);
  const Tensor root = where(b.output() == 0, HUGE_VAL, b.output()).reshape(kept_sizes);
  // The partial derivative of addcdiv computes grad * (x / root) in one pass.
  b.set(0, Backward::is_recorded() ? x / root * grad
                                   : call(ROTE_OP(addcdiv_backward_3), {grad, 0, x, root, 0}));
}

[[maybe_unused]] const Op& kSumOfSquares =
    define_op("sum_of_squares",
              "Sums the squares of elements, without overflow or underflow before the result's.")
        .input("self", "A floating-point tensor.")
        .attribute(&SumOfSquaresAttrs::dim, "dim", "The dimensions to reduce; empty means all.",
                   {.affects = Affects::Plan})
        .attribute(&SumOfSquaresAttrs::keepdim, "keepdim",
                   "Keeps the reduced dimensions with size 1.", {.affects = Affects::Plan})
        .attribute(&SumOfSquaresAttrs::divisor, "divisor", "Divides the sum.",
                   {.affects = Affects::Plan, .min = 0})
        .attribute(&SumOfSquaresAttrs::takes_root, "takes_root",
                   "Returns the square root of the quotient.", {.affects = Affects::Plan})
        .shape([](const ShapeInference& shapes) {
          unify_reduced(shapes, shapes.attrs<SumOfSquaresAttrs>().get_reduction(), false);
        })
        .gradient({Saved::input(0) | Saved::output()}, sum_of_squares_gradient);

const Op& define_search(std::string_view name, std::string description) {
  return define_op(name, std::move(description))
      .input("self", "A tensor.")
      .attribute(&ArgmaxAttrs::dim, "dim",
                 "The dimension to reduce; by default, the tensor is flattened.",
                 {.affects = Affects::Plan})
      .attribute(&ArgmaxAttrs::keepdim, "keepdim", "Keeps the reduced dimension with size 1.",
                 {.affects = Affects::Plan})
      .shape([](const ShapeInference& shapes) {
        const auto& [dim, keepdim] = shapes.attrs<ArgmaxAttrs>();
        unify_reduced(shapes, {.dim = dim ? Dims{*dim} : Dims(), .keepdim = keepdim}, true);
      })
      .dtype([](const TypeInference& types) { types.output().set(kInt64); });
}

const Op& kArgmax = define_search("argmax", "Finds the first largest element, or the first NaN.");
const Op& kArgmin = define_search("argmin", "Finds the first smallest element, or the first NaN.");

TensorPair find_extrema(const Op& search, const Tensor& self, int64_t dim, bool keepdim) {
  const Tensor indices = call(search, {self}, ArgmaxAttrs{dim, true});
  const Tensor values = self.gather(dim, indices);
  return keepdim ? TensorPair(values, indices)
                 : TensorPair(values.squeeze(dim), indices.squeeze(dim));
}

}  // namespace

std::uint64_t ReduceAttrs::axes(std::int64_t rank) const {
  const std::uint64_t all = rank == 0 ? 0 : ~std::uint64_t{0} >> (64 - rank);
  std::uint64_t chosen = dim.empty() ? all : 0;
  for (const std::int64_t requested : dim) {
    const std::int64_t axis = wrap_axis(requested, rank);
    if (has_axis(chosen, axis))
      fail("dimension {} appears more than once in {}", axis, IntArrayRef(dim));
    chosen |= std::uint64_t{1} << axis;
  }
  return chosen & all;
}

Dims ReduceAttrs::kept_sizes(IntArrayRef sizes) const {
  const std::uint64_t reduced = axes(std::ssize(sizes));
  Dims kept(sizes);
  for (std::int64_t axis = 0; axis < std::ssize(sizes); ++axis) {
    if (has_axis(reduced, axis)) kept[axis] = 1;
  }
  return kept;
}

std::int64_t ReduceAttrs::count(IntArrayRef sizes) const {
  return product(sizes) / std::max<std::int64_t>(product(kept_sizes(sizes)), 1);
}

Tensor sum_impl(const Tensor& self, std::optional<Dtype> dtype) {
  return dtype ? self.sum({}, false, dtype) : call(kSum, {self});
}

Tensor sum_impl(const Tensor& self, IntArrayRef dim, bool keepdim, std::optional<Dtype> dtype) {
  return call(kSum, {self}, ReduceAttrs{dim, keepdim, dtype});
}

Tensor mean_impl(const Tensor& self, std::optional<Dtype> dtype) {
  return dtype ? self.mean({}, false, dtype) : call(kMean, {self});
}

Tensor mean_impl(const Tensor& self, IntArrayRef dim, bool keepdim, std::optional<Dtype> dtype) {
  return call(kMean, {self}, ReduceAttrs{dim, keepdim, dtype});
}

Tensor amax_impl(const Tensor& self, IntArrayRef dim, bool keepdim) {
  return call(kAmax, {self}, ReduceAttrs{dim, keepdim});
}

Tensor amin_impl(const Tensor& self, IntArrayRef dim, bool keepdim) {
  return call(kAmin, {self}, ReduceAttrs{dim, keepdim});
}

Tensor argmax_impl(const Tensor& self, std::optional<std::int64_t> dim, bool keepdim) {
  return call(kArgmax, {self}, ArgmaxAttrs{dim, keepdim});
}

Tensor argmin_impl(const Tensor& self, std::optional<int64_t> dim, bool keepdim) {
  return call(kArgmin, {self}, ArgmaxAttrs{dim, keepdim});
}

Tensor prod_impl(const Tensor& self, std::optional<Dtype> dtype) {
  return self.prod({}, false, dtype);
}

Tensor prod_impl(const Tensor& self, IntArrayRef dim, bool keepdim, std::optional<Dtype> dtype) {
  return call(kProd, {self}, ReduceAttrs{dim, keepdim, dtype});
}

Tensor max_impl(const Tensor& self) { return call(kAmax, {self}); }

Tensor min_impl(const Tensor& self) { return call(kAmin, {self}); }

TensorPair max_impl(const Tensor& self, int64_t dim, bool keepdim) {
  return find_extrema(kArgmax, self, dim, keepdim);
}

TensorPair min_impl(const Tensor& self, int64_t dim, bool keepdim) {
  return find_extrema(kArgmin, self, dim, keepdim);
}

Tensor max_impl(const Tensor& self, const Tensor& other) { return self.maximum(other); }

Tensor min_impl(const Tensor& self, const Tensor& other) { return self.minimum(other); }

Tensor any_impl(const Tensor& self, IntArrayRef dim, bool keepdim) {
  return call(self.numel() > 0 ? kAmax : kSum, {self.to(kBool)}, ReduceAttrs{dim, keepdim, kBool});
}

Tensor all_impl(const Tensor& self, IntArrayRef dim, bool keepdim) {
  return call(self.numel() > 0 ? kAmin : kProd, {self.to(kBool)}, ReduceAttrs{dim, keepdim, kBool});
}

Tensor sum_to_size_impl(const Tensor& self, IntArrayRef sizes) {
  const std::int64_t added = self.dim() - std::ssize(sizes);
  Dims axes;
  bool broadcasts = added >= 0;
  for (std::int64_t axis = 0; axis < self.dim() && broadcasts; ++axis) {
    if (axis >= added && sizes[axis - added] == self.size(axis)) continue;
    broadcasts = axis < added || sizes[axis - added] == 1;
    axes.push_back(axis);
  }
  if (!broadcasts) fail("sum_to_size: {} does not broadcast to {}", sizes, self.spec());
  if (axes.empty()) return self;
  if (std::ssize(axes) == added) return self.sum(axes);
  return self.sum(axes, true).view(sizes);
}

bool equal_impl(const Tensor& self, const Tensor& other) {
  return self.sizes() == other.sizes() && (self == other).all().item<bool>();
}

bool allclose_impl(const Tensor& self, const Tensor& other, double rtol, double atol,
                   bool equal_nan) {
  return self.isclose(other, rtol, atol, equal_nan).all().item<bool>();
}

}  // namespace rote

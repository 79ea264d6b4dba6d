// Gather and scatter along one axis, of slices or of single elements.
#include "ops/helpers.h"
#include "ops/tensor/indexing_attrs.h"

namespace rote {
namespace {

enum class IndexMode : std::uint8_t { Slices, Elements };

// `gathered` has the shape of `indexed`, with one slice or one element per index.
void unify_gathered(const ShapeInference& shapes, IndexMode index_mode, int64_t dim,
                    const ShapeSlot& indexed, const ShapeSlot& gathered) {
  const ShapeSlot index = shapes.input(1);
  if (index_mode == IndexMode::Elements)
    unify(index, gathered, "source must have one element per index");
  else if (index->rank() != 0) index.set_rank(1, "the index must have at most one dimension");
  gathered.set_rank(indexed->rank(), "the ranks differ");
  indexed.set_rank(gathered->rank());
  if (!indexed->has_rank()) return;
  if (indexed->rank() == 0) fail("self must have at least 1 dimension, got 0");
  const int64_t chosen = wrap_axis(dim, indexed->rank());
  for (int64_t axis = 0; axis < indexed->rank(); ++axis) {
    if (axis != chosen) unify(indexed[axis], gathered[axis], "the slices differ in shape");
  }
  constexpr std::string_view kRule = "source must have one slice per index";
  if (index_mode == IndexMode::Elements) unify(gathered, index);
  else if (index->rank() == 0) gathered[chosen].set(1, kRule);
  else unify(index[0], gathered[chosen], kRule);
}

void infer_indexed_dtypes(const TypeInference& types) {
  if (*types.input(1) != kInt32) types.input(1).set(kInt64, "the index must be int64 or int32");
  unify(types.input(0), types.output());
}

Op& define_indexed(std::string_view name, std::string description) {
  return define_op(name, std::move(description))
      .input("self", "A tensor.")
      .input("index", "Indices along the dimension, each in [0, size).")
      .attribute(&IndexAttrs::dim, "dim", "The dimension.", {.affects = Affects::Plan})
      .attribute(&IndexAttrs::from_end, "from_end", "A negative index counts from the end.",
                 {.affects = Affects::Plan});
}

Op& define_gather_op(std::string_view name, std::string description, IndexMode index_mode) {
  return define_indexed(name, std::move(description))
      .dtype(infer_indexed_dtypes)
      .shape([=](const ShapeInference& shapes) {
        unify_gathered(shapes, index_mode, shapes.attrs<IndexAttrs>().dim, shapes.input(0),
                       shapes.output());
      });
}

const Op& kIndexSelect =
    define_gather_op("index_select", "Selects slices along a dimension.", IndexMode::Slices)
        .gradient({Saved::input(1)}, [](const Backward& b) {
          const auto [dim, from_end] = b.attrs<IndexAttrs>();
          b.compute({0}, ROTE_OP(index_select_backward), {b.grad(), b.input(1)},
                    IndexSelectBackwardAttrs{dim, from_end, b.input_spec(0).size(dim)});
        });

const Op& kGather =
    define_gather_op("gather", "Gathers one element along a dimension for each index.",
                     IndexMode::Elements)
        .gradient({Saved::input(1)}, [](const Backward& b) {
          Tensor total = zeros(b.input_spec(0).sizes(), b.grad().options());
          call_in_place(total, ROTE_OP(scatter_add), {total, b.input(1), b.grad()},
                        b.attrs<IndexAttrs>());
          b.set(0, std::move(total));
        });

// The op is linear in `grad`, so its gradient selects the slices again, with the same weights.
void differentiate_index_select_backward(const Backward& b) {
  const auto& attrs = b.attrs<IndexSelectBackwardAttrs>();
  const Tensor& index = b.input(1);
  Tensor selected = call(kIndexSelect, {b.grad(), index}, IndexAttrs{attrs.dim, attrs.from_end});
  if (attrs.padding_idx >= 0 || attrs.scale_grad_by_freq) {
    const Tensor counts =
        call(ROTE_OP(index_select_backward), {index.new_ones(index.numel(), kInt64), index},
             IndexSelectBackwardAttrs{0, attrs.from_end, attrs.size, attrs.padding_idx});
    const Tensor frequencies =
        along_axis(call(kIndexSelect, {counts, index}, IndexAttrs{0, attrs.from_end}),
                   wrap_axis(attrs.dim, selected.dim()), selected.dim());
    if (attrs.scale_grad_by_freq) selected = to_opmath(selected) / frequencies.clamp_min(1);
    selected = where(frequencies > 0, selected, 0);
  }
  b.set(0, std::move(selected));
}

[[maybe_unused]] const Op& kIndexSelectBackward =
    define_op("index_select_backward",
              "The gradient of index_select and embedding: sums the slices that share an index.")
        .input("grad", kGradDoc)
        .input("index", "The index of each slice.")
        .attribute(&IndexSelectBackwardAttrs::dim, "dim", "The dimension.",
                   {.affects = Affects::Plan})
        .attribute(&IndexSelectBackwardAttrs::from_end, "from_end",
                   "A negative index counts from the end.", {.affects = Affects::Plan})
        .attribute(&IndexSelectBackwardAttrs::size, "size", "The output's size along dim.",
                   {.affects = Affects::Plan, .required = true, .min = 0})
        .attribute(&IndexSelectBackwardAttrs::padding_idx, "padding_idx",
                   "An index whose slices are ignored, or -1.",
                   {.affects = Affects::Plan, .min = -1})
        .attribute(&IndexSelectBackwardAttrs::scale_grad_by_freq, "scale_grad_by_freq",
                   "Divides each sum by the number of its slices.")
        .dtype([](const TypeInference& types) {
          infer_indexed_dtypes(types);
          const PartialDtype dtype = *types.input(0);
          if (types.attrs<IndexSelectBackwardAttrs>().scale_grad_by_freq && dtype &&
              !is_floating_point(*dtype))
            fail("scale_grad_by_freq requires a floating-point grad, got {}", *dtype);
        })
        .shape([](const ShapeInference& shapes) {
          const auto& attrs = shapes.attrs<IndexSelectBackwardAttrs>();
          unify_gathered(shapes, IndexMode::Slices, attrs.dim, shapes.output(), shapes.input(0));
          if (shapes.output()->has_rank())
            shapes.output()[wrap_axis(attrs.dim, shapes.output()->rank())].set(attrs.size);
        })
        .gradient({Saved::input(1)}, differentiate_index_select_backward);

// Equivalent to index_select along dimension 0, with additional options for the gradient.
[[maybe_unused]] const Op& kEmbedding =
    define_op("embedding", "Looks up rows of a matrix.")
        .input("weight", "A matrix.")
        .input("indices", "A vector of row indices.")
        .attribute(&EmbeddingAttrs::padding_idx, "padding_idx",
                   "A row that gets no gradient, or -1.", {.affects = Affects::Values, .min = -1})
        .attribute(&EmbeddingAttrs::scale_grad_by_freq, "scale_grad_by_freq",
                   "Divides each row's gradient by the number of times that it is looked up.",
                   {.affects = Affects::Values})
        .dtype(infer_indexed_dtypes)
        .shape([](const ShapeInference& shapes) {
          shapes.input(0).set_rank(2, "weight must be a matrix");
          unify_gathered(shapes, IndexMode::Slices, 0, shapes.input(0), shapes.output());
        })
        .gradient({Saved::input(1)}, [](const Backward& b) {
          const auto [padding_idx, scale_grad_by_freq] = b.attrs<EmbeddingAttrs>();
          b.compute({0}, kIndexSelectBackward, {b.grad(), b.input(1)},
                    IndexSelectBackwardAttrs{.size = b.input_spec(0).size(0),
                                             .padding_idx = padding_idx,
                                             .scale_grad_by_freq = scale_grad_by_freq});
        });

const Op& define_scatter_op(std::string_view name, std::string description, IndexMode index_mode,
                            bool adds) {
  Op& op = define_indexed(name, std::move(description));
  // index_add's source may be in the opmath dtype, so that a scaled source is not rounded.
  const bool takes_opmath_source = adds && index_mode == IndexMode::Slices;
  return op.input("source", "The values to write; indices may repeat.")
      .dtype([=](const TypeInference& types) {
        const PartialDtype self = *types.input(0);
        if (!takes_opmath_source || !self || *types.input(2) != get_opmath_dtype(*self))
          unify(types.input(0), types.input(2), "the dtypes differ");
        infer_indexed_dtypes(types);
      })
      .shape([=](const ShapeInference& shapes) {
        unify(shapes.input(0), shapes.output());
        unify_gathered(shapes, index_mode, shapes.attrs<IndexAttrs>().dim, shapes.input(0),
                       shapes.input(2));
      })
      .in_place({{0}})
      .gradient({adds ? Saved() : Saved::input(1), {}, Saved::input(1)}, [=,
                                                                          &op](const Backward& b) {
        const auto& attrs = b.attrs<IndexAttrs>();
        if (b.needs(2))
          b.set(2, call(index_mode == IndexMode::Slices ? kIndexSelect : kGather,
                        {b.grad(), b.input(1)}, attrs));
        if (!b.needs(0)) return;
        const Tensor zero_source = adds ? Tensor() : b.grad().new_zeros(b.input_spec(2).sizes());
        b.set(0, adds ? b.take_grad() : call(op, {b.take_grad(), b.input(1), zero_source}, attrs));
      });
}

const Op& kIndexAdd =
    define_scatter_op("index_add", "Adds slices to those at the given indices, in a fixed order.",
                      IndexMode::Slices, true);
const Op& kIndexCopy = define_scatter_op(
    "index_copy", "Writes slices at the given indices, in order.", IndexMode::Slices, false);
const Op& kScatterAdd = define_scatter_op(
    "scatter_add", "Adds each element at its index along a dimension, in a fixed order.",
    IndexMode::Elements, true);
const Op& kScatter =
    define_scatter_op("scatter", "Writes each element at its index along a dimension, in order.",
                      IndexMode::Elements, false);

const Op& kTruePositions =
    define_op("true_positions",
              "Lists the flat indices where mask is true, padded with mask.numel().")
        .input("mask", "A bool tensor.")
        .attribute(&PositionsAttrs::count, "count", "The number of indices to return.",
                   {.affects = Affects::Plan, .required = true, .min = 0})
        .shape([](const ShapeInference& shapes) {
          shapes.output().set({shapes.attrs<PositionsAttrs>().count});
        })
        .dtype([](const TypeInference& types) {
          types.input(0).set(kBool);
          types.output().set(kInt64);
        });

// The indexing ops require a dimension, so a 0-dim tensor is viewed as a vector.
Tensor at_least_1d(const Tensor& tensor) { return tensor.dim() == 0 ? tensor.view(1) : tensor; }

// Narrows `tensor` to the sizes of `index`, which may be smaller, in every dimension but `except`.
Tensor narrow_to_index(std::string_view name, const Tensor& tensor, const Tensor& index,
                       int64_t except) {
  Tensor part = tensor;
  for (int64_t axis = 0; axis < index.dim(); ++axis) {
    if (tensor.dim() != index.dim() || (axis != except && index.size(axis) > tensor.size(axis)))
      fail(
          "{}: index must have the rank of the indexed tensor and no larger sizes: index is {}, "
          "the tensor is {}",
          name, index.spec(), tensor.spec());
    if (axis != except && index.size(axis) < tensor.size(axis))
      part = part.narrow(axis, 0, index.size(axis));
  }
  return part;
}

const Tensor& write_slices(const Op& op, const Tensor& self, const IndexAttrs& attrs,
                           const Tensor& index, const Tensor& source) {
  const Tensor target = at_least_1d(self);
  call_in_place(target, op, {target, index, at_least_1d(source)}, attrs);
  return self;  // NOLINT(bugprone-return-const-ref-from-parameter): as in-place methods do.
}

const Tensor& write_elements(const Op& op, const Tensor& self, int64_t dim, const Tensor& index,
                             const Tensor& source) {
  const int64_t axis = wrap_axis(dim, self.dim());
  const Tensor index_1d = at_least_1d(index);
  if (index.numel() > 0)
    write_slices(op, narrow_to_index(op.name(), at_least_1d(self), index_1d, axis), {axis},
                 index_1d, narrow_to_index(op.name(), at_least_1d(source), index_1d, -1));
  return self;  // NOLINT(bugprone-return-const-ref-from-parameter)
}

// Converts a scalar `value` to the dtype and device of `self`, and expands it to `sizes`.
Tensor repeated_value(std::string_view name, const Tensor& self, const Tensor& value,
                      IntArrayRef sizes) {
  if (value.dim() > 0)
    fail("{}: value must be a scalar or a 0-dim tensor, got {}", name, value.spec());
  return (value.spec().is_wrapped_scalar() ? self.new_full({}, value.item())
                                           : value.to(self.options()))
      .expand(sizes);
}

Tensor gather_elements(const Tensor& self, const IndexAttrs& attrs, const Tensor& index) {
  const int64_t axis = wrap_axis(attrs.dim, self.dim());
  if (index.numel() == 0 && index.dim() != self.dim())
    return self.flatten().narrow(0, 0, 0).clone().view(index.sizes());
  if (index.dim() == 0) return gather_elements(self, attrs, at_least_1d(index)).view({});
  return call(kGather, {narrow_to_index("gather", at_least_1d(self), index, axis), index}, attrs);
}

// Synchronizes with the GPU, since the result's size depends on the values.
Tensor nonzero_by_dimension(const Tensor& self) {
  const Tensor mask = self.detach().to(kBool);
  const auto count = mask.sum().item<int64_t>();
  Tensor rest = call(kTruePositions, {mask}, PositionsAttrs{count});
  if (self.dim() == 1) return rest.unsqueeze(0);
  Tensor rows = rest.new_empty({self.dim(), count});
  for (int64_t axis = self.dim() - 1; axis >= 0 && count > 0; --axis) {
    const Tensor outer = axis > 0 ? rest.trunc_divide(self.size(axis)) : zeros({}, kInt64);
    rows[axis] = std::exchange(rest, outer).sub(outer, self.size(axis));
  }
  return rows;
}

}  // namespace

Tensor index_select_impl(const Tensor& self, int64_t dim, const Tensor& index) {
  if (self.dim() == 0) [[unlikely]]
    return self.view(1).index_select(dim, index).view({});
  return call(kIndexSelect, {self, index}, IndexAttrs{dim});
}

const Tensor& index_add_in_place_impl(const Tensor& self, int64_t dim, const Tensor& index,
                                      const Tensor& source, const Scalar& alpha) {
  if (source.dtype() != self.dtype())
    fail("index_add: the dtypes differ: self is {}, source is {}", self.spec(), source.spec());
  if (alpha.toDouble() == 1) return write_slices(kIndexAdd, self, {dim}, index, source);
  return write_slices(kIndexAdd, self, {dim}, index,
                      source.is_floating_point() ? to_opmath(source) * alpha
                                                 : (source * alpha.toLong()).to(source.dtype()));
}

const Tensor& index_copy_in_place_impl(const Tensor& self, int64_t dim, const Tensor& index,
                                       const Tensor& source) {
  return write_slices(kIndexCopy, self, {dim}, index, source);
}

const Tensor& index_fill_in_place_impl(const Tensor& self, int64_t dim, const Tensor& index,
                                       Operand value) {
  if (value->requires_grad() && self.dim() > 0) {
    // A repeated index must not count twice in the value's gradient.
    const Tensor is_filled = self.new_zeros(self.size(dim), kBool).index_fill_(0, index, true);
    return self.masked_fill_(along_axis(is_filled, wrap_axis(dim, self.dim()), self.dim()), value);
  }
  Dims slices(at_least_1d(self).sizes());
  slices[wrap_axis(dim, self.dim())] = index.numel();
  return write_slices(kIndexCopy, self, {dim, true}, index,
                      repeated_value("index_fill", self, *value, slices));
}

Tensor gather_impl(const Tensor& self, int64_t dim, const Tensor& index) {
  return gather_elements(self, {dim}, index);
}

const Tensor& scatter_in_place_impl(const Tensor& self, int64_t dim, const Tensor& index,
                                    Operand src) {
  return write_elements(kScatter, self, dim, index,
                        src->spec().is_wrapped_scalar()
                            ? repeated_value("scatter", self, *src, index.sizes())
                            : *src);
}

const Tensor& scatter_add_in_place_impl(const Tensor& self, int64_t dim, const Tensor& index,
                                        const Tensor& src) {
  return write_elements(kScatterAdd, self, dim, index, src);
}

Tensor take_impl(const Tensor& self, const Tensor& index) {
  // Flattening would copy all of `self`, so a few indices are unravelled instead.
  if (self.dim() > 1 && !self.is_sparse() && !self.is_contiguous() && index.dtype() == kInt64 &&
      index.numel() < self.numel() / 64) {
    std::vector<indexing::TensorIndex> coordinates;
    Tensor rest = index.flatten();
    for (int64_t axis = self.dim() - 1; axis > 0; --axis) {
      coordinates.emplace_back(rest.remainder(self.size(axis)));
      rest = rest.floor_divide(self.size(axis));
    }
    coordinates.emplace_back(rest);
    std::ranges::reverse(coordinates);
    return self.index(coordinates).view(index.sizes());
  }
  return call(kIndexSelect, {self.flatten(), index.flatten()}, IndexAttrs{0, true})
      .view(index.sizes());
}

Tensor take_along_dim_impl(const Tensor& self, const Tensor& indices, std::optional<int64_t> dim) {
  if (!dim) return self.flatten().take_along_dim(indices.flatten(), 0);
  if (indices.dim() != self.dim())
    fail("take_along_dim: the ranks differ: self is {}, indices is {}", self.spec(),
         indices.spec());
  if (self.dim() == 0) return self.gather(*dim, indices);
  const int64_t axis = wrap_axis(*dim, self.dim());
  Dims self_sizes(self.sizes());
  Dims gathered(indices.sizes());
  for (int64_t other = 0; other < self.dim(); ++other) {
    if (other != axis)
      self_sizes[other] = gathered[other] =
          self_sizes[other] == 1 ? gathered[other] : self_sizes[other];
  }
  return gather_elements(self.expand(self_sizes), {axis, true}, indices.expand(gathered));
}

Tensor masked_select_impl(const Tensor& self, const Tensor& mask) {
  if (mask.dtype() != kBool) fail("masked_select: mask must be bool, got {}", mask.spec());
  const std::vector<Tensor> both = broadcast_tensors({self, mask});
  return both[0].flatten().index_select(0, both[1].flatten().nonzero().squeeze(1));
}

Tensor nonzero_impl(const Tensor& self) { return nonzero_by_dimension(self).t().contiguous(); }

std::vector<Tensor> where_impl(const Tensor& condition) {
  return nonzero_by_dimension(at_least_1d(condition)).unbind();
}

Tensor one_hot_impl(const Tensor& indices, int64_t num_classes) {
  if (indices.dtype() != kInt64 || num_classes < -1 || (num_classes == -1 && indices.numel() == 0))
    fail(
        "one_hot: indices must be int64, and num_classes must be non-negative, or -1 with "
        "non-empty indices: indices is {}, num_classes={}",
        indices.spec(), num_classes);
  if (num_classes == -1) num_classes = std::max<int64_t>(indices.max().item<int64_t>() + 1, 0);
  return indices.new_zeros(concat_sizes(indices.sizes(), num_classes))
      .scatter_(-1, indices.unsqueeze(-1), 1);
}

}  // namespace rote

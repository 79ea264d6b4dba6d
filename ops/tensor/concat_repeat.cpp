// Copies that rearrange elements: concatenation, repetition and reversal.
#include <algorithm>

#include "ops/helpers.h"
#include "ops/tensor/concatenate.h"

namespace rote {
namespace {

const Op& kFlip =
    define_op("flip", "Reverses some dimensions.")
        .input("self", "A tensor.")
        .attribute(&FlipAttrs::dims, "dims", "The dimensions.", {.affects = Affects::Plan})
        .shape([](const ShapeInference& shapes) {
          same_shape(shapes);
          if (shapes.input(0)->has_rank()) shapes.attrs<FlipAttrs>().axes(shapes.input(0)->rank());
        })
        .layout(elementwise_layout)
        .gradient({},
                  [](const Backward& b) { b.set(0, b.grad().flip(b.attrs<FlipAttrs>().dims)); });

void infer_concatenated_shape(const ShapeInference& shapes) {
  const ShapeSlot output = shapes.output();
  for (std::size_t i = 0; i < shapes.input_count(); ++i)
    output.set_rank(shapes.input(i)->rank(), "the ranks differ");
  if (!output->has_rank()) return;
  if (output->rank() == 0) fail("the inputs must have at least 1 dimension, got 0");
  const int64_t joined_axis = wrap_axis(shapes.attrs<ConcatenateAttrs>().dim, output->rank());
  int64_t total = 0;
  for (std::size_t i = 0; i < shapes.input_count(); ++i) {
    const ShapeSlot part = shapes.input(i);
    part.set_rank(output->rank());
    for (int64_t axis = 0; axis < output->rank(); ++axis) {
      if (axis != joined_axis) unify(output[axis], part[axis], "the sizes differ outside dim");
    }
    total = total != kUnknown && part[joined_axis].known() ? total + *part[joined_axis] : kUnknown;
  }
  output[joined_axis].set(total);
}

// This op has no gradient rule: `cat` and `stack` record their own autograd nodes.
const Op& kConcatenate =
    define_op("concatenate", "Joins tensors along a dimension, in their promoted dtype.")
        .attribute(&ConcatenateAttrs::count, "count", "The number of tensors.",
                   {.min = 1, .max = INT32_MAX})
        .attribute(&ConcatenateAttrs::dim, "dim", "The dimension.", {.affects = Affects::Plan})
        .inputs_from([](AttrsRef attrs) {
          Arguments inputs(attrs.as<ConcatenateAttrs>().count);
          for (std::size_t i = 0; i < inputs.size(); ++i)
            inputs[i] = {formatted("x{}", i), "A tensor."};
          return inputs;
        })
        .shape(infer_concatenated_shape)
        .dtype([](const TypeInference& types) { types.output().set(promoted_dtype(types)); });

// LibTorch allows a tensor of shape [0] to be concatenated with tensors of any shape.
bool is_legacy_empty(const Tensor& tensor) { return tensor.dim() == 1 && tensor.numel() == 0; }

std::vector<Tensor> unsqueeze_to_rank(int64_t rank, TensorList tensors) {
  std::vector<Tensor> unsqueezed(tensors.begin(), tensors.end());
  for (Tensor& tensor : unsqueezed) {
    while (tensor.dim() < rank) tensor = tensor.unsqueeze(0);
  }
  return unsqueezed;
}

Tensor mask_triangle(std::string_view name, const Tensor& self, int64_t diagonal, bool is_upper) {
  if (self.dim() < 2) fail("{}: self must have at least 2 dimensions, got {}", name, self.spec());
  const TensorOptions narrow =
      dtype(self.size(-2) + self.size(-1) <= INT32_MAX ? kInt32 : kInt64).device(self.device());
  const int64_t first = std::clamp(diagonal, -self.size(-2), self.size(-1));
  const Tensor edge = arange(first, first + self.size(-2), narrow).unsqueeze(1);
  const Tensor columns = arange(self.size(-1), narrow);
  return where(is_upper ? columns >= edge : columns <= edge, self, false).contiguous();
}

}  // namespace

Tensor cat_impl(TensorList tensors, std::int64_t dim) {
  if (tensors.empty()) fail("cat: tensors must contain at least 1 tensor, got 0");
  const Tensor* found = std::ranges::find_if_not(tensors, is_legacy_empty);
  const Tensor& first = found != tensors.end() ? *found : tensors[0];
  if (first.dim() == 0) fail("cat: cannot concatenate 0-dim tensors; use stack");
  const std::int64_t axis = wrap_axis(dim, first.dim());
  Dims sizes(first.sizes());
  std::int64_t total = 0;
  Dtype dtype = first.dtype();
  MemoryFormat format = first.suggest_memory_format();
  for (const Tensor& part : tensors) {
    dtype = promote_types(dtype, part.dtype());
    if (is_legacy_empty(part)) continue;
    if (part.dim() == first.dim()) total += sizes[axis] = part.size(axis);
    if (part.sizes() != sizes || part.device() != first.device()) {
      fail(
          "cat: devices and sizes must match except in dimension {}: the first is {}, tensor {} is "
          "{}",
          axis, first.spec(), &part - tensors.begin(), part.spec());
    }
    if (part.suggest_memory_format() != format) format = MemoryFormat::Contiguous;
  }
  sizes[axis] = total;
  const auto forward = [&] {
    Tensor joined = empty(TensorSpec(dtype, first.device(), sizes, format));
    SmallVector<Operand, 16> parts;
    for (const Tensor& part : tensors) {
      if (part.numel() > 0) parts.push_back(part);
    }
    // On CUDA, one op for all inputs saves kernel launches. Other devices need only a `copy`
    // kernel.
    if (joined.is_cuda() && !parts.empty())
      call_in_place(joined, kConcatenate, parts, ConcatenateAttrs{std::ssize(parts), axis});
    else copy_to_slices(joined, parts, axis);
    return joined;
  };
  return run_as_linear_node(tensors, forward, [&] {
    Dims starts = {0};
    for (const Tensor& part : tensors)
      starts.push_back(starts.back() + (is_legacy_empty(part) ? 0 : part.size(axis)));
    return [axis, starts](const Tensor& grad, std::size_t i, const TensorSpec& part) {
      return part.numel() == 0 ? grad.new_empty(part.sizes())
                               : grad.slice(axis, starts[i], starts[i + 1]);
    };
  });
}

Tensor stack_impl(TensorList tensors, std::int64_t dim) {
  if (tensors.empty()) fail("stack: tensors must contain at least 1 tensor, got 0");
  const auto forward = [&] {
    std::vector<Tensor> parts;
    parts.reserve(tensors.size());
    for (const Tensor& part : tensors) {
      if (part.sizes() != tensors[0].sizes())
        fail("stack: the shapes differ: the first is {}, tensor {} is {}", tensors[0].spec(),
             parts.size(), part.spec());
      parts.push_back(part.unsqueeze(dim));
    }
    return cat(parts, dim);
  };
  return run_as_linear_node(tensors, forward, [&] {
    return [dim](const Tensor& grad, std::size_t i, auto&&) {
      return grad.select(dim, static_cast<int64_t>(i));
    };
  });
}

Tensor hstack_impl(TensorList tensors) {
  const std::vector<Tensor> parts = unsqueeze_to_rank(1, tensors);
  return cat(parts, !parts.empty() && parts[0].dim() > 1 ? 1 : 0);
}

Tensor vstack_impl(TensorList tensors) { return cat(unsqueeze_to_rank(2, tensors)); }

Tensor repeat_impl(const Tensor& self, IntArrayRef repeats) {
  if (std::ssize(repeats) < self.dim() ||
      std::ranges::any_of(repeats, [](int64_t count) { return count < 0; }))
    fail(
        "repeat: repeats must have a non-negative count for each dimension: repeats is {}, self is "
        "{}",
        repeats, self.spec());
  const Tensor unsqueezed = unsqueeze_to_rank(std::ssize(repeats), self)[0];
  Dims spaced;
  Dims expanded;
  Dims output_sizes;
  for (int64_t axis = 0; axis < unsqueezed.dim(); ++axis) {
    output_sizes.push_back(repeats[axis] * unsqueezed.size(axis));
    if (repeats[axis] != 1) {
      spaced.push_back(1);
      expanded.push_back(repeats[axis]);
    }
    expanded.push_back(spaced.push_back(unsqueezed.size(axis)));
  }
  return unsqueezed.view(spaced)
      .expand(expanded)
      .clone(MemoryFormat::Contiguous)
      .view(output_sizes);
}

Tensor tile_impl(const Tensor& self, IntArrayRef dims) {
  return self.repeat(
      concat_sizes(Dims(std::max<int64_t>(self.dim() - std::ssize(dims), 0), 1), dims));
}

Tensor repeat_interleave_impl(const Tensor& self, int64_t repeats, std::optional<int64_t> dim) {
  if (!dim) return self.flatten().repeat_interleave(repeats, 0);
  if (repeats < 0) fail("repeat_interleave: repeats must be non-negative, got {}", repeats);
  const int64_t axis = wrap_axis(*dim, self.dim());
  const Tensor spaced = self.unsqueeze(axis + 1);
  Dims expanded(spaced.sizes());
  expanded[axis + 1] = repeats;
  return spaced.expand(expanded).clone(MemoryFormat::Contiguous).flatten(axis, axis + 1);
}

Tensor repeat_interleave_impl(const Tensor& self, const Tensor& repeats,
                              std::optional<int64_t> dim) {
  if (!dim) return self.flatten().repeat_interleave(repeats, 0);
  if (repeats.is_floating_point() || repeats.dim() > 1 ||
      (repeats.numel() != 1 && repeats.numel() != self.size(*dim)))
    fail(
        "repeat_interleave: repeats must be integers, of length 1 or self.size(dim): self is {}, "
        "repeats is {}",
        self.spec(), repeats.spec());
  require_all(repeats >= 0, "repeat_interleave", "repeats must be non-negative");
  const Tensor ends = repeats.to(self.device()).expand(self.size(*dim)).cumsum(0);
  return self.index_select(
      *dim,
      ends.searchsorted(make_index_range(ends.numel() > 0 ? ends[-1].item<int64_t>() : 0, self),
                        false, true));
}

Tensor flip_impl(const Tensor& self, IntArrayRef dims) {
  return call(kFlip, {self}, FlipAttrs{dims});
}

Tensor roll_impl(const Tensor& self, IntArrayRef shifts, IntArrayRef dims) {
  if (dims.empty() && shifts.size() == 1) return self.flatten().roll(shifts, 0).view(self.sizes());
  if (shifts.empty() || shifts.size() != dims.size())
    fail("roll: shifts and dims must have the same non-zero length, got shifts={}, dims={}", shifts,
         dims);
  const auto forward = [&] {
    Tensor rolled = self;
    for (std::size_t i = 0; i < dims.size(); ++i) {
      const int64_t length = std::max<int64_t>(self.size(dims[i]), 1);
      const int64_t start = (length - shifts[i] % length) % length;
      rolled = cat({rolled.slice(dims[i], start), rolled.slice(dims[i], 0, start)}, dims[i]);
    }
    return rolled;
  };
  return run_as_linear_node(self, forward, [&] {
    Dims back(shifts);
    for (std::size_t i = 0; i < dims.size(); ++i)
      back[i] = -(shifts[i] % std::max<int64_t>(self.size(dims[i]), 1));
    return
        [back, dims = Dims(dims)](const Tensor& grad, auto&&...) { return grad.roll(back, dims); };
  });
}

Tensor tril_impl(const Tensor& self, int64_t diagonal) {
  return mask_triangle("tril", self, diagonal, false);
}

Tensor triu_impl(const Tensor& self, int64_t diagonal) {
  return mask_triangle("triu", self, diagonal, true);
}

Tensor diag_impl(const Tensor& self, int64_t diagonal) {
  if (self.dim() != 1 && self.dim() != 2)
    fail("diag: self must be a vector or a matrix, got {}", self.spec());
  return self.dim() == 1 ? self.diag_embed(diagonal) : self.diagonal(diagonal).clone();
}

Tensor diag_embed_impl(const Tensor& self, int64_t offset, int64_t dim1, int64_t dim2) {
  const int64_t side = self.size(-1) + std::abs(offset);
  const int64_t row = wrap_axis(dim1, self.dim() + 1);
  const int64_t col = wrap_axis(dim2, self.dim() + 1);
  Dims output_sizes(self.sizes().slice(0, self.dim() - 1));
  output_sizes.insert(std::min<int64_t>(std::min(row, col), self.dim() - 1), side);
  output_sizes.insert(std::max(row, col), side);
  const auto forward = [&] {
    Tensor matrices = self.new_zeros(output_sizes);
    matrices.diagonal(offset, row, col).copy_(self);
    return matrices;
  };
  return run_as_linear_node(self, forward, [&] {
    return [=](const Tensor& grad, auto&&...) { return grad.diagonal(offset, row, col); };
  });
}

}  // namespace rote

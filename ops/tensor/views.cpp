// Views only recompute sizes and strides, which is cheaper than a plan cache lookup, so they have
// no plan.
#include <algorithm>
#include <optional>

#include "ops/helpers.h"
#include "ops/sparse/components.h"
#include "runtime/dispatch/autograd_hooks.h"
#include "runtime/dispatch/modes.h"
#include "runtime/dispatch/sparse.h"
#include "runtime/tensor/storage.h"

namespace rote {
namespace {

using detail::TensorImpl;

struct View {
  TensorSpec spec;
  std::int64_t offset = 0;  // In elements, from the source's first element.
};

// `arrange` maps a TensorSpec to the View of it.
template <class Arrange>
Tensor make_view(std::string_view name, const Tensor& self, const Arrange& arrange) {
  if (self.defined() && self.is_sparse()) [[unlikely]]
    return make_view(name, detail::densify_for_view(name, self), arrange);
  try {
    TensorImpl& source = self.get();
    const View view = arrange(source.spec);
    const std::int64_t offset = view.spec.numel() > 0 ? view.offset : 0;
    const TensorImpl& root = source.root();
    // See Note [View autograd].
    if (root.requires_grad ? detail::grad_enabled && !root.spec.may_overlap_itself()
                           : detail::grad_enabled || detail::this_thread().depth == 0) {
      Tensor result = detail::new_view(source, view.spec, offset);
      if (root.requires_grad && source.base != nullptr)
        detail::record_view_of_view(source, *result.impl());
      return result;
    }
    Tensor result = detail::alias(source, view.spec, offset);
    result.impl()->untracked_view = true;
    if (detail::grad_enabled) {
      // The root's elements overlap, so offsets are ambiguous. Autograd gets the view of a
      // contiguous layout.
      const View logical = arrange(TensorSpec(self.dtype(), self.device(), self.sizes()));
      detail::record_view(source, logical.spec, logical.offset, *result.impl());
    }
    return result;
  } catch (Error& error) {
    error.add_op_context(name, self.defined() ? "self is " + to_string(self.spec()) : "");
    throw;
  }
}

// Infers the size that is -1, if there is one.
Dims resolve_sizes(IntArrayRef requested, std::int64_t numel) {
  Dims sizes(requested);
  std::int64_t* inferred = nullptr;
  std::int64_t product = 1;
  bool valid = true;
  for (std::int64_t& size : sizes) {
    if (size == -1 && inferred == nullptr) inferred = &size;
    else valid &= size >= 0 && !__builtin_mul_overflow(product, size, &product);
  }
  if (inferred != nullptr && valid && product > 0) product *= * inferred = numel / product;
  if (!valid || product != numel || (inferred != nullptr && *inferred < 0))
    fail("shape {} is invalid for {} elements", requested, numel);
  return sizes;
}

// Each run of mutually contiguous axes can be split into new axes, but a new axis cannot span two
// runs.
std::optional<Dims> strides_for_view(const TensorSpec& spec, IntArrayRef sizes) {
  if (spec.is_contiguous()) return dense_strides(sizes);
  Dims strides(sizes.size());
  std::int64_t axis = spec.rank() - 1;
  auto target = static_cast<std::int64_t>(sizes.size()) - 1;
  while (axis >= 0) {
    const std::int64_t run_stride = spec.stride(axis);
    std::int64_t run = spec.size(axis--);
    while (axis >= 0 && (spec.size(axis) == 1 || spec.stride(axis) == run * run_stride))
      run *= spec.size(axis--);
    std::int64_t covered = 1;
    for (; target >= 0 && (covered < run || sizes[target] == 1); --target) {
      strides[target] = covered * run_stride;
      covered *= sizes[target];
    }
    if (covered != run) return std::nullopt;
  }
  return strides;
}

View sliced(const TensorSpec& spec, std::int64_t axis, std::int64_t start, std::int64_t length,
            std::int64_t step = 1) {
  Dims sizes(spec.sizes());
  Dims strides(spec.strides());
  sizes[axis] = length;
  strides[axis] *= std::min(step, std::max<std::int64_t>(spec.size(axis), 1));
  return {spec.with_layout(sizes, strides), start * spec.stride(axis)};
}

// Row slices of a sparse tensor stay sparse. The row range comes from applying `arrange` to a dense
// spec with the same number of rows.
template <class Arrange>
Tensor make_slice(std::string_view name, const Tensor& self, std::int64_t dim,
                  const Arrange& arrange) {
  if (!self.defined() || !self.is_sparse() || wrap_axis(dim, self.dim()) != 0) [[likely]]
    return make_view(name, self, arrange);
  const View rows =
      arrange(TensorSpec(kBool, kCPU, concat_sizes(self.size(0), Dims(self.dim() - 1, 1))));
  return sparse::slice_rows(self, rows.offset, rows.spec.size(0), rows.spec.stride(0));
}

template <class Keep>
TensorSpec with_axes_if(const TensorSpec& spec, const Keep& keep) {
  Dims sizes;
  Dims strides;
  for (std::int64_t axis = 0; axis < spec.rank(); ++axis) {
    if (!keep(axis)) continue;
    sizes.push_back(spec.size(axis));
    strides.push_back(spec.stride(axis));
  }
  return spec.with_layout(sizes, strides);
}

}  // namespace

Tensor detach_impl(const Tensor& self) { return detail::alias(self.get()); }

Tensor view_impl(const Tensor& self, IntArrayRef sizes) {
  return make_view("view", self, [&](const TensorSpec& spec) {
    const Dims resolved = resolve_sizes(sizes, spec.numel());
    if (spec.is_contiguous()) return View{TensorSpec(spec.dtype(), spec.device(), resolved)};
    const std::optional<Dims> strides = strides_for_view(spec, resolved);
    if (!strides) fail("strides {} cannot be viewed as {}; use reshape", spec.strides(), sizes);
    return View{spec.with_layout(resolved, *strides)};
  });
}

Tensor reshape_impl(const Tensor& self, IntArrayRef sizes) {
  if (self.is_contiguous() || strides_for_view(self.spec(), resolve_sizes(sizes, self.numel())))
    return self.view(sizes);
  return self.contiguous().view(sizes);
}

Tensor flatten_impl(const Tensor& self, std::int64_t start_dim, std::int64_t end_dim) {
  const std::int64_t first = wrap_axis(start_dim, self.dim());
  const std::int64_t last = wrap_axis(end_dim, self.dim());
  if (first > last)
    fail("flatten: start_dim={} must not come after end_dim={}", start_dim, end_dim);
  if (self.dim() == 0) return self.view(1);
  if (first == last) return self;
  Dims merged(self.sizes().slice(0, first + 1));
  for (std::int64_t axis = first + 1; axis <= last; ++axis) merged.back() *= self.size(axis);
  merged.append(self.sizes().slice(last + 1));
  return self.reshape(merged);
}

Tensor squeeze_impl(const Tensor& self) {
  return make_view("squeeze", self, [](const TensorSpec& spec) {
    return View{with_axes_if(spec, [&](std::int64_t axis) { return spec.size(axis) != 1; })};
  });
}

Tensor squeeze_impl(const Tensor& self, std::int64_t dim) { return self.squeeze(IntArrayRef(dim)); }

Tensor squeeze_impl(const Tensor& self, IntArrayRef dim) {
  return make_view("squeeze", self, [&](const TensorSpec& spec) {
    const std::uint64_t chosen = dim.empty() ? 0 : ReduceAttrs{dim}.axes(spec.rank());
    return View{with_axes_if(spec, [&](std::int64_t axis) {
      return (chosen >> axis & 1U) == 0 || spec.size(axis) != 1;
    })};
  });
}

Tensor unsqueeze_impl(const Tensor& self, std::int64_t dim) {
  return make_view("unsqueeze", self, [&](const TensorSpec& spec) {
    const std::int64_t axis = wrap_axis(dim, spec.rank() + 1);
    Dims sizes(spec.sizes());
    Dims strides(spec.strides());
    sizes.insert(axis, 1);
    strides.insert(axis, axis < spec.rank() ? spec.size(axis) * spec.stride(axis) : 1);
    return View{spec.with_layout(sizes, strides)};
  });
}

Tensor permute_impl(const Tensor& self, IntArrayRef dims) {
  return make_view("permute", self, [&](const TensorSpec& spec) {
    Dims axes;
    for (const std::int64_t dim : dims) axes.push_back(wrap_axis(dim, spec.rank()));
    const auto repeated = [&](std::int64_t axis) { return std::ranges::count(axes, axis) > 1; };
    if (std::ssize(axes) != spec.rank() || std::ranges::any_of(axes, repeated))
      fail("dims={} must contain each dimension exactly once", dims);
    Dims sizes;
    Dims strides;
    for (const std::int64_t axis : axes) {
      sizes.push_back(spec.size(axis));
      strides.push_back(spec.stride(axis));
    }
    return View{spec.with_layout(sizes, strides)};
  });
}

Tensor transpose_impl(const Tensor& self, std::int64_t dim0, std::int64_t dim1) {
  if (self.defined() && self.storage_type() == StorageType::Csr &&
      wrap_axis(dim0, 2) != wrap_axis(dim1, 2)) [[unlikely]]
    return sparse::transposed(self);
  return make_view("transpose", self, [&](const TensorSpec& spec) {
    const std::int64_t a = wrap_axis(dim0, spec.rank());
    const std::int64_t b = wrap_axis(dim1, spec.rank());
    Dims sizes(spec.sizes());
    Dims strides(spec.strides());
    if (a != b) {
      std::swap(sizes[a], sizes[b]);
      std::swap(strides[a], strides[b]);
    }
    return View{spec.with_layout(sizes, strides)};
  });
}

Tensor t_impl(const Tensor& self) {
  if (self.dim() > 2) fail("t: self must have at most 2 dimensions, got {}", self.spec());
  return self.transpose(0, -1);
}

Tensor expand_impl(const Tensor& self, IntArrayRef sizes) {
  return make_view("expand", self, [&](const TensorSpec& spec) {
    const std::int64_t added = std::ssize(sizes) - spec.rank();
    if (added < 0) fail("cannot expand to {}, which has fewer dimensions", sizes);
    Dims expanded(sizes);
    Dims strides(sizes.size(), 0);
    for (std::int64_t axis = 0; axis < spec.rank(); ++axis) {
      std::int64_t& size = expanded[added + axis];
      if (size == -1) size = spec.size(axis);
      if (size == spec.size(axis)) strides[added + axis] = spec.stride(axis);
      else if (spec.size(axis) != 1)
        fail("cannot expand to {}: dimension {} has size {}, but only a size of 1 can be expanded",
             sizes, axis, spec.size(axis));
    }
    return View{spec.with_layout(expanded, strides)};
  });
}

Tensor select_impl(const Tensor& self, std::int64_t dim, std::int64_t index) {
  if (self.defined() && self.is_sparse() && wrap_axis(dim, self.dim()) == 0) [[unlikely]]
    return sparse::read_only(self.narrow(0, index, 1).to_dense())[0];
  return make_view("select", self, [&](const TensorSpec& spec) {
    const std::int64_t chosen = existing_axis(spec, dim);
    const std::int64_t size = spec.size(chosen);
    if (index < -size || index >= size)
      fail<IndexError>("index {} is out of range for dimension {}", index, chosen);
    return View{with_axes_if(spec, [&](std::int64_t axis) { return axis != chosen; }),
                (index < 0 ? index + size : index) * spec.stride(chosen)};
  });
}

Tensor slice_impl(const Tensor& self, std::int64_t dim, std::optional<std::int64_t> start,
                  std::optional<std::int64_t> end, std::int64_t step) {
  return make_slice("slice", self, dim, [&](const TensorSpec& spec) {
    if (step <= 0) fail("step must be positive, got {}", step);
    const std::int64_t axis = existing_axis(spec, dim);
    const std::int64_t size = spec.size(axis);
    const auto clamped = [&](std::int64_t position) {
      return std::clamp<std::int64_t>(position < 0 ? position + size : position, 0, size);
    };
    const std::int64_t first = clamped(start.value_or(0));
    const std::int64_t extent = clamped(end.value_or(size)) - first;
    return sliced(spec, axis, first, extent > 0 ? (extent - 1) / step + 1 : 0, step);
  });
}

Tensor narrow_impl(const Tensor& self, std::int64_t dim, std::int64_t start, std::int64_t length) {
  return make_slice("narrow", self, dim, [&](const TensorSpec& spec) {
    const std::int64_t axis = existing_axis(spec, dim);
    const std::int64_t first = start < 0 ? start + spec.size(axis) : start;
    if (first < 0 || length < 0 || length > spec.size(axis) - first)
      fail<IndexError>("start={} and length={} are out of range for dimension {}", start, length,
                       axis);
    return sliced(spec, axis, first, length);
  });
}

Tensor diagonal_impl(const Tensor& self, int64_t offset, int64_t dim1, int64_t dim2) {
  return make_view("diagonal", self, [&](const TensorSpec& spec) {
    const int64_t row = existing_axis(spec, dim1);
    const int64_t col = existing_axis(spec, dim2);
    if (row == col) fail("dim1 and dim2 must be different dimensions, got {} and {}", dim1, dim2);
    const int64_t shift = std::clamp(offset, -spec.size(row), spec.size(col));
    const int64_t length = std::min(spec.size(row) + std::min<int64_t>(shift, 0),
                                    spec.size(col) - std::max<int64_t>(shift, 0));
    const TensorSpec rest =
        with_axes_if(spec, [&](int64_t axis) { return axis != row && axis != col; });
    return View{spec.with_layout(concat_sizes(rest.sizes(), length),
                                 concat_sizes(rest.strides(), spec.stride(row) + spec.stride(col))),
                shift > 0 ? shift * spec.stride(col) : -shift * spec.stride(row)};
  });
}

Tensor unfold_impl(const Tensor& self, int64_t dimension, int64_t size, int64_t step) {
  if (self.dim() == 0) return self.unsqueeze(dimension).unfold(0, size, step)[0];
  return make_view("unfold", self, [&](const TensorSpec& spec) {
    const int64_t axis = wrap_axis(dimension, spec.rank());
    if (size < 0 || size > spec.size(axis) || step <= 0)
      fail(
          "size must be in [0, {}] for dimension {} and step must be positive, got size={}, "
          "step={}",
          spec.size(axis), axis, size, step);
    const TensorSpec starts = sliced(spec, axis, 0, (spec.size(axis) - size) / step + 1, step).spec;
    return View{spec.with_layout(concat_sizes(starts.sizes(), size),
                                 concat_sizes(starts.strides(), spec.stride(axis)))};
  });
}

Tensor as_strided_impl(const Tensor& self, IntArrayRef sizes, IntArrayRef strides,
                       std::optional<std::int64_t> storage_offset) {
  if (self.is_sparse()) fail("as_strided: self must be dense, got {}", self.spec());
  return make_view("as_strided", self, [&](const TensorSpec& spec) {
    if (&spec != &self.get().spec)
      fail("has no gradient for a base whose elements may share memory");
    const std::int64_t self_offset = self.storage_offset();
    const std::int64_t start = storage_offset.value_or(self_offset);
    const std::int64_t capacity =
        static_cast<std::int64_t>(self.get().storage->bytes) / self.element_size();
    View view{spec.with_layout(sizes, strides)};
    if (start < 0 || (view.spec.numel() > 0 && start > capacity - view.spec.span())) {
      fail<IndexError>(
          "sizes {} with strides {} at offset {} are out of bounds for a storage of {} elements",
          sizes, strides, start, capacity);
    }
    view.offset = start - self_offset;
    return view;
  });
}

}  // namespace rote

// Copies, conversions and fills, all implemented by the op `copy`.
#include "base/fail.h"
#include "ops/attrs.h"
#include "ops/sparse/components.h"
#include "rote/creation.h"
#include "rote/extend/call.h"

namespace rote {
namespace {

// The source may have extra leading axes of size 1, as in `x[0] = row_vector`.
void copy_shape(const ShapeInference& shapes) {
  const ShapeSlot source = shapes.input(0);
  const ShapeSlot target = shapes.output();
  if (!source->has_rank() || !target->has_rank()) {
    unify(source, target);
    return;
  }
  for (std::int64_t axis = -source->rank(); axis < 0; ++axis) {
    if (*source[axis] == 1) continue;
    if (axis < -target->rank()) source[axis].set(1, "the source does not broadcast to the target");
    else if (source[axis].known())
      unify(target[axis], source[axis], formatted("the source does not broadcast to {}", *target));
  }
}

Dims copy_layout(const LayoutQuery& query) { return query.inputs[0]->densified().strides(); }

const Op& kCopy =
    define_op(
        "copy",
        "Copies values, converting them. Given an output, it broadcasts to that, on any device.")
        .alias("to")
        .input("source", "A tensor or a scalar.")
        .attribute(&CopyAttrs::dtype, "dtype", "The result's dtype; by default the source's.")
        .attribute(&CopyAttrs::non_blocking, "non_blocking",
                   "Makes a copy between a GPU and pinned memory asynchronous.",
                   {.affects = Affects::Values})
        .shape(copy_shape)
        .dtype([](const TypeInference& types) {
          if (const PartialDtype dtype = types.attrs<CopyAttrs>().dtype) types.output().set(dtype);
          else same_dtype(types);
        })
        .layout(copy_layout)
        .in_place({{0}})
        .set(kCrossesDevices, true)
        .gradient({}, [](const Backward& b) {
          const IntArrayRef sizes = b.input_spec(0).sizes();
          Tensor grad = b.take_grad();
          while (grad.dim() < static_cast<std::int64_t>(sizes.size())) grad = grad.unsqueeze(0);
          b.set(0, std::move(grad));
        });

const Tensor& copy_to(const Tensor& target, Operand source, bool non_blocking = false) {
  return call_in_place(target, kCopy, source, CopyAttrs{target.dtype(), non_blocking});
}

}  // namespace

const Tensor& Tensor::copy_(const Tensor& source, bool non_blocking) const {
  return copy_to(*this, source, non_blocking);
}

const Tensor& Tensor::fill_(const Scalar& value) const {
  value.require_fit(dtype());
  if (is_sparse() && value.toDouble() == 0)
    return copy_to(*this, detach().retain(empty(0, kInt64)));
  return copy_to(*this, value);
}

Tensor Tensor::to(const TensorOptions& options, bool non_blocking, bool copy) const {
  const MemoryFormat format = options.memory_format_or(MemoryFormat::Preserve);
  const bool matches_options =
      options.dtype_or(dtype()) == dtype() && options.device_or(device()) == device() &&
      (!options.pinned_memory() || is_pinned()) &&
      (format == MemoryFormat::Preserve || format == suggest_memory_format());
  if (matches_options && !copy) return *this;
  if (is_sparse()) [[unlikely]] {
    sparse::PatternPtr pattern = sparse::get_pattern(*this);
    const Tensor values =
        sparse::get_values(*this).to(options.device_or(device()), options.dtype_or(dtype()));
    const auto moved = [&](const Tensor& part) {
      return part.defined() ? part.to(values.device()) : part;
    };
    if (values.device() != device())
      pattern = std::make_shared<sparse::Pattern>(moved(pattern->pointers), moved(pattern->indices),
                                                  pattern->extent);
    return sparse::make_sparse_tensor(pattern, values);
  }
  Tensor result = empty_like(*this, options.requires_grad(false));
  result.copy_(*this, non_blocking);
  return result;
}

Tensor type_as_impl(const Tensor& self, const Tensor& other) { return self.to(other); }

Tensor Tensor::pin_memory() const { return to(TensorOptions().pinned_memory(true)); }

Tensor clone_impl(const Tensor& self, MemoryFormat memory_format) {
  return memory_format == MemoryFormat::Preserve ? call(kCopy, {self})
                                                 : self.to(memory_format, false, true);
}

Tensor contiguous_impl(const Tensor& self, MemoryFormat memory_format) {
  return self.is_contiguous(memory_format) ? self : self.clone(memory_format);
}

}  // namespace rote

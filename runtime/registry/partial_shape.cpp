// Partially known shapes, dtypes and storage types, and the inference rules that many ops share.
#include "rote/extend/inference.h"

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "runtime/registry/infer_outputs.h"

namespace rote {
namespace {

bool merge(PartialShape& into, const PartialShape& other) { return into.merge(other); }

template <class T>
bool merge(std::optional<T>& into, const std::optional<T>& other) {
  if (!into) into = other;
  return !other || into == other;
}

int get_dtype_category(Dtype dtype) { return static_cast<int>(get_traits(dtype).kind); }

// Unifies one axis of the broadcast of `shapes` with `result`. `axis` is negative.
void unify_broadcast_axis(ArrayRef<ShapeSlot> shapes, const Extent& result, std::int64_t axis,
                          bool all_ranks_known) {
  std::int64_t extent = 1;
  std::size_t unknown_count = 0;
  const ShapeSlot* unknown = nullptr;
  for (const ShapeSlot& shape : shapes) {
    if (shape->rank() < -axis) continue;
    if (*result == 1) shape[axis].set(1);
    const std::int64_t operand_extent = *shape[axis];
    if (operand_extent == kUnknown) {
      unknown = &shape;
      ++unknown_count;
    } else if (operand_extent != 1) {
      if (extent != 1) shape[axis].set(extent, "the shapes do not broadcast");
      extent = operand_extent;
    }
  }
  if (extent != 1 || (all_ranks_known && unknown_count == 0)) result.set(extent);
  else if (all_ranks_known && unknown_count == 1) unify(result, (*unknown)[axis]);
}

}  // namespace

bool PartialShape::is_complete() const {
  return has_rank_ && std::ranges::count(extents_, kUnknown) == 0;
}

bool PartialShape::merge(const PartialShape& other) {
  if (!other.has_rank_) return true;
  if (!has_rank_) *this = other;
  const auto are_compatible = [](std::int64_t a, std::int64_t b) {
    return a == b || a == kUnknown || b == kUnknown;
  };
  if (!std::ranges::equal(extents_, other.extents_, are_compatible)) return false;
  for (std::size_t axis = 0; axis < extents_.size(); ++axis) {
    if (extents_[axis] == kUnknown) extents_[axis] = other.extents_[axis];
  }
  return true;
}

std::string to_string(const PartialShape& shape) {
  if (!shape.has_rank()) return "?";
  return "[" +
         joined(shape.extents(),
                [](std::int64_t extent) {
                  return extent == kUnknown ? "?" : std::to_string(extent);
                }) +
         "]";
}

template <class Fact>
void Slot<Fact>::set(const Fact& required, std::string_view rule) const {
  if (merge(*fact_, required)) return;
  std::string message(rule);
  if (rule.empty() || is_output_) {
    message = formatted("{} {} should be {}, not {}", is_output_ ? "output" : "input", index_,
                        detail::format_partial(required), detail::format_partial(*fact_));
  }
  throw Conflict<Fact>(std::move(message), index_, is_output_, required, *fact_);
}

template class Slot<PartialShape>;
template class Slot<PartialDtype>;
template class Slot<PartialStorage>;

void Extent::set(std::int64_t required, std::string_view rule) const {
  if (required == kUnknown || required == **this) return;
  PartialShape updated = *shape_;
  updated[axis_] = required;
  shape_.set(updated, rule);
}

void unify_broadcast(ArrayRef<ShapeSlot> shapes, const ShapeSlot& result, std::int64_t kept) {
  const auto lacks_rank = [](const ShapeSlot& shape) { return !shape->has_rank(); };
  std::int64_t rank = kept;
  for (const ShapeSlot& shape : shapes) rank = std::max(rank, shape->rank());
  const auto unranked_count = std::ranges::count_if(shapes, lacks_rank);
  if (unranked_count == 0 || (result->has_rank() && result->rank() < rank)) result.set_rank(rank);
  if (unranked_count == 1 && result->rank() > rank)
    std::ranges::find_if(shapes, lacks_rank)->set_rank(result->rank());
  const bool all_ranks_known = std::ranges::none_of(shapes, lacks_rank);
  for (std::int64_t axis = -kept - 1; axis >= -result->rank(); --axis) {
    unify_broadcast_axis(shapes, result[axis], axis, all_ranks_known);
  }
}

void same_shape(const ShapeInference& shapes) { shapes.unify_all("the shapes differ"); }

void broadcast_shapes(const ShapeInference& shapes) {
  SmallVector<ShapeSlot, 4> inputs;
  for (std::size_t i = 0; i < shapes.input_count(); ++i) {
    if (shapes.has_input(i)) inputs.push_back(shapes.input(i));
  }
  for (std::size_t o = 0; o < shapes.output_count(); ++o) unify_broadcast(inputs, shapes.output(o));
}

void same_dtype(const TypeInference& types) { types.unify_all("the dtypes differ"); }

void dense_outputs(const StorageInference& storage) {
  for (std::size_t o = 0; o < storage.output_count(); ++o)
    storage.output(o).set(StorageType::Dense);
}

// A 0-dim tensor affects the result only if its category (bool < integer < floating) is higher
// than that of every dimensioned operand, and a scalar only if higher than that of every tensor.
Dtype promoted_dtype(ArrayRef<OperandType> operands) {
  PartialDtype result;
  for (const OperandKind kind :
       {OperandKind::Dimensioned, OperandKind::ZeroDim, OperandKind::Number}) {
    PartialDtype kind_dtype;
    for (const OperandType& operand : operands) {
      if (operand.kind != kind) continue;
      const Dtype dtype =
          kind == OperandKind::Number && operand.dtype == kFloat64 ? kFloat32 : operand.dtype;
      kind_dtype = promote_types(kind_dtype.value_or(dtype), dtype);
    }
    if (kind_dtype && (!result || get_dtype_category(*kind_dtype) > get_dtype_category(*result)))
      result = kind_dtype;
  }
  return result.value_or(kFloat32);
}

PartialDtype promoted_dtype(const TypeInference& types, std::size_t first) {
  SmallVector<OperandType, 4> operands;
  for (std::size_t i = first; i < types.input_count(); ++i) {
    if (!types.has_input(i)) continue;
    const PartialDtype dtype = *types.input(i);
    if (!dtype) return std::nullopt;
    operands.push_back({.dtype = *dtype, .kind = types.kind(i)});
  }
  return promoted_dtype(operands);
}

Dims elementwise_layout(const LayoutQuery& query) {
  const auto all_in = [&](MemoryFormat format) {
    return std::ranges::all_of(query.inputs, [&](const TensorSpec* input) {
      return input->sizes() == query.sizes && input->is_contiguous(format);
    });
  };
  for (const MemoryFormat format : {MemoryFormat::Contiguous, MemoryFormat::ChannelsLast}) {
    if (all_in(format)) return dense_strides(query.sizes, format);
  }
  return dense_strides(query.sizes, axis_order(query.sizes, query.inputs));
}

}  // namespace rote

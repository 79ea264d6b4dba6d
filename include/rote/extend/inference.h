// Inference rules state equality constraints. The same rule validates a call and, without data,
// deduces unknown properties from known ones, both from inputs to outputs and in reverse.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "rote/error.h"
#include "rote/extend/attributes.h"
#include "rote/tensor_spec.h"

#pragma GCC visibility push(default)
namespace rote {

inline constexpr std::int64_t kUnknown = -1;

/// A shape whose rank, or any of whose extents, may be unknown.
class PartialShape {
 public:
  PartialShape() = default;
  PartialShape(IntArrayRef extents) : extents_(extents), has_rank_(true) {}
  PartialShape(const Dims& extents) : extents_(extents), has_rank_(true) {}
  PartialShape(std::initializer_list<std::int64_t> extents) : extents_(extents), has_rank_(true) {}
  static PartialShape of_rank(std::int64_t rank) {
    return Dims(static_cast<std::size_t>(rank), kUnknown);
  }

  bool has_rank() const { return has_rank_; }
  std::int64_t rank() const {
    return has_rank_ ? static_cast<std::int64_t>(extents_.size()) : kUnknown;
  }
  bool is_complete() const;
  const Dims& extents() const { return extents_; }
  /// Negative axes count from the end.
  std::int64_t operator[](std::int64_t axis) const {
    return extents_[axis < 0 ? axis + rank() : axis];
  }
  std::int64_t& operator[](std::int64_t axis) { return extents_[axis < 0 ? axis + rank() : axis]; }

  /// Merges in the known rank and extents of `other`. On a conflict, returns false and changes
  /// nothing.
  bool merge(const PartialShape& other);
  friend bool operator==(const PartialShape&, const PartialShape&) = default;

 private:
  Dims extents_;
  bool has_rank_ = false;
};

/// "[3, ?]", or "?" for an unknown rank.
std::string to_string(const PartialShape& shape);

using PartialDtype = std::optional<Dtype>;
using PartialStorage = std::optional<StorageType>;

/// Thrown when an operand does not satisfy the constraints implied by the other operands.
template <class Fact>
class Conflict : public Error {
 public:
  Conflict(std::string message, std::size_t position, bool output, Fact required, Fact actual)
      : Error(std::move(message)),
        index(position),
        is_output(output),
        expected(std::move(required)),
        found(std::move(actual)) {}

  std::size_t index;
  bool is_output;
  Fact expected;
  Fact found;
};
using ShapeConflict = Conflict<PartialShape>;
using TypeConflict = Conflict<PartialDtype>;
using StorageConflict = Conflict<PartialStorage>;

/// The inferred property of one input or output. `rule` is the optional message for a conflict.
template <class Fact>
class Slot {
 public:
  Slot(Fact& fact, std::size_t index, bool is_output)
      : fact_(&fact), index_(index), is_output_(is_output) {}

  const Fact& operator*() const { return *fact_; }
  const Fact* operator->() const { return fact_; }
  void set(const Fact& required, std::string_view rule = {}) const;

 protected:
  Fact* fact_;

 private:
  std::size_t index_;
  bool is_output_;
};
extern template class Slot<PartialShape>;
extern template class Slot<PartialDtype>;
extern template class Slot<PartialStorage>;

/// One extent of a shape whose rank is known.
class Extent {
 public:
  Extent(Slot<PartialShape> shape, std::int64_t axis) : shape_(shape), axis_(axis) {}

  std::int64_t operator*() const { return (*shape_)[axis_]; }
  bool known() const { return **this != kUnknown; }
  void set(std::int64_t required, std::string_view rule = {}) const;

 private:
  Slot<PartialShape> shape_;
  std::int64_t axis_;
};

class ShapeSlot : public Slot<PartialShape> {
 public:
  using Slot::Slot;

  void set_rank(std::int64_t rank, std::string_view rule = {}) const {
    if (rank != kUnknown && rank != fact_->rank()) set(PartialShape::of_rank(rank), rule);
  }
  Extent operator[](std::int64_t axis) const { return {*this, axis}; }
};

/// Makes two slots, or two extents, equal. A conflict is reported on `second`.
template <class Handle>
void unify(const Handle& first, const Handle& second, std::string_view rule = {}) {
  second.set(*first, rule);
  first.set(*second, rule);
}

template <class Fact>
struct InferenceState {
  SmallVector<Fact, 4> inputs;
  SmallVector<Fact, 2> outputs = {};

  friend bool operator==(const InferenceState&, const InferenceState&) = default;
};

template <class Fact, class Handle = Slot<Fact>>
class Inference {
 public:
  Inference(InferenceState<Fact>& state, ArrayRef<OperandKind> kinds, AttrsRef attrs)
      : state_(state), kinds_(kinds), attrs_(attrs) {}

  std::size_t input_count() const { return state_.inputs.size(); }
  std::size_t output_count() const { return state_.outputs.size(); }
  OperandKind kind(std::size_t i) const {
    return i < kinds_.size() ? kinds_[i] : OperandKind::Absent;
  }
  bool has_input(std::size_t i) const { return kind(i) != OperandKind::Absent; }
  Handle input(std::size_t i) const { return {state_.inputs[i], i, false}; }
  Handle output(std::size_t i = 0) const { return {state_.outputs[i], i, true}; }
  template <class Struct>
  const Struct& attrs() const {
    return attrs_.as<Struct>();
  }

  /// Unifies every input that is present and every output.
  void unify_all(std::string_view rule = {}) const {
    for (std::size_t i = 1; i < input_count(); ++i) {
      if (has_input(i)) unify(input(0), input(i), rule);
    }
    for (std::size_t o = 0; o < output_count(); ++o) unify(input(0), output(o), rule);
  }

 private:
  InferenceState<Fact>& state_;
  ArrayRef<OperandKind> kinds_;
  AttrsRef attrs_;
};

using ShapeInference = Inference<PartialShape, ShapeSlot>;
using TypeInference = Inference<PartialDtype>;

/// Unless the rule chooses the op's sparse kernel, sparse inputs are converted for the dense
/// kernel.
class StorageInference : public Inference<PartialStorage> {
 public:
  StorageInference(InferenceState<PartialStorage>& state, ArrayRef<OperandKind> kinds,
                   AttrsRef attrs, bool* chooses_sparse)
      : Inference(state, kinds, attrs), chooses_sparse_(chooses_sparse) {}

  void choose_sparse_kernel() const {
    if (chooses_sparse_ != nullptr) *chooses_sparse_ = true;
  }

 private:
  bool* chooses_sparse_;
};

using ShapeRule = std::function<void(const ShapeInference&)>;
using TypeRule = std::function<void(const TypeInference&)>;
using StorageRule = std::function<void(const StorageInference&)>;

/// Describes a newly allocated output, whose strides a LayoutRule chooses.
struct LayoutQuery {
  ArrayRef<const TensorSpec*> inputs;
  std::size_t output;
  IntArrayRef sizes;
  AttrsRef attrs;
};
using LayoutRule = std::function<Dims(const LayoutQuery&)>;

// Common rules. The defaults for an op are same_shape, same_dtype, dense_outputs and contiguous
// outputs.
void same_shape(const ShapeInference& shapes);
void broadcast_shapes(const ShapeInference& shapes);
void same_dtype(const TypeInference& types);
void dense_outputs(const StorageInference& storage);
/// The dtype that inputs `first` onwards promote to, if all are known.
PartialDtype promoted_dtype(const TypeInference& types, std::size_t first = 0);
Dtype promoted_dtype(ArrayRef<OperandType> operands);
/// Returns strides that preserve the inputs' axis order.
Dims elementwise_layout(const LayoutQuery& query);

/// Makes `result` the broadcast of `shapes`, in every axis but the last `kept` of each.
void unify_broadcast(ArrayRef<ShapeSlot> shapes, const ShapeSlot& result, std::int64_t kept = 0);

}  // namespace rote
#pragma GCC visibility pop

// NumPy-style indexing. Integers, slices and None produce a view. Index tensors, if any, are then
// combined into one linear index into their flattened dimensions.
#include <algorithm>

#include "ops/helpers.h"
#include "rote/indexing.h"

namespace rote {
namespace {

using namespace indexing;

bool is_mask(const Tensor& index) { return index.dtype() == kBool || index.dtype() == kUInt8; }

int64_t count_consumed_dims(const TensorIndex& index) {
  if (const Tensor* tensor = std::get_if<Tensor>(&index.choice()))
    return is_mask(*tensor) ? tensor->dim() : 1;
  return std::holds_alternative<int64_t>(index.choice()) ||
                 std::holds_alternative<Slice>(index.choice())
             ? 1
             : 0;
}

class Subscript {
 public:
  Subscript(std::string_view name, const Tensor& self, ArrayRef<TensorIndex> indices)
      : name_(name), view_(self) {
    ellipsis_rank_ = self.dim();
    int ellipses = 0;
    for (const TensorIndex& index : indices) {
      ellipsis_rank_ -= count_consumed_dims(index);
      ellipses += std::holds_alternative<EllipsisType>(index.choice()) ? 1 : 0;
    }
    if (ellipsis_rank_ < 0 || ellipses > 1)
      fail<IndexError>(
          "{}: too many indices or more than one ellipsis: got indices for {} dimensions and {} "
          "ellipses, self is {}",
          name, self.dim() - ellipsis_rank_, ellipses, self.spec());
    for (const TensorIndex& index : indices)
      std::visit([this](const auto& choice) { apply(choice); }, index.choice());
    if (axes_.empty()) return;

    index_shape_ = broadcast_sizes(name, index_tensors_);
    Dims front;
    while (front.size() < axes_.size()) front.push_back(std::ssize(front));
    // If the index tensors are adjacent, their result dimensions replace them; otherwise they come
    // first.
    position_ = axes_.back() - axes_[0] + 1 == std::ssize(axes_) ? axes_[0] : 0;
    for (int64_t& axis : front) axis += position_;
    view_ = view_.movedim(axes_, front);
  }

  Tensor read() const {
    if (axes_.empty()) return view_.view(view_.sizes());
    if (!can_index_by_offset() && should_index_elements({})) {
      const auto [memory, element_offsets] = view_by_element();
      return memory.index_select(0, element_offsets).view(result_sizes(index_shape_));
    }
    const auto [source, linear_index] =
        can_index_by_offset() ? view_by_offset()
                              : TensorPair(flattened(), offsets(dense_strides(extents_)));
    return call(ROTE_OP(index_select), {source, linear_index}, IndexAttrs{position_, true})
        .view(result_sizes(index_shape_));
  }

  void write(const Tensor& input, bool accumulate) const {
    if (input.spec().is_wrapped_scalar()) input.item().require_fit(view_.dtype());
    Tensor values = input.to(view_.options());
    const Dims sizes = axes_.empty() ? Dims(view_.sizes()) : result_sizes(index_shape_);
    while (values.dim() > std::ssize(sizes) && values.size(0) == 1) values = values[0];
    values = values.expand(sizes);
    if (axes_.empty()) {
      accumulate ? view_.add_(values) : view_.copy_(values);
      return;
    }
    const Op& op = accumulate ? ROTE_OP(index_add) : ROTE_OP(index_copy);
    if (should_index_elements(values)) {
      const auto [memory, element_offsets] = view_by_element();
      call_in_place(memory, op, {memory, element_offsets, values.flatten()}, IndexAttrs{});
      return;
    }
    const Tensor target = flattened();
    const Tensor source = values.reshape(result_sizes(product(index_shape_)));
    call_in_place(target, op, {target, offsets(dense_strides(extents_)), source},
                  IndexAttrs{position_, true});
    if (!target.is_alias_of(view_)) view_.copy_(target.view(view_.sizes()));
  }

 private:
  void apply(std::nullopt_t) { view_ = view_.unsqueeze(axis_++); }
  void apply(EllipsisType) { axis_ += ellipsis_rank_; }
  void apply(int64_t index) { view_ = view_.select(axis_, index); }
  void apply(bool keeps) { apply(full({}, keeps, view_.device())); }
  void apply(const Slice& slice) {
    view_ = view_.slice(axis_++, slice.start, slice.stop, slice.step);
  }

  void apply(const Tensor& index) {
    if (index.is_floating_point())
      fail<IndexError>("{}: an index tensor must have an integer or bool dtype, got {}", name_,
                       index.spec());
    if (!is_mask(index)) {
      if (index.dim() == 0 && index.is_cpu()) apply(index.item<int64_t>());
      else add_index_tensor(index.to(view_.device(), kInt64));
      return;
    }
    if (index.dim() == 0) view_ = view_.unsqueeze(axis_);
    else if (index.sizes() != view_.sizes().slice(axis_, index.dim()))
      fail<IndexError>("{}: the mask is {}, which does not match the sizes from dimension {} of {}",
                       name_, index.spec(), axis_, view_.spec());
    add_index_tensor(index.to(view_.device()).flatten().nonzero().squeeze(1),
                     std::max<int64_t>(index.dim(), 1));
  }

  // Adds a linear index into the next `count` dimensions, flattened.
  void add_index_tensor(const Tensor& linear_index, int64_t count = 1) {
    extents_.push_back(product(view_.sizes().slice(axis_, count)));
    while (count-- > 0) axes_.push_back(axis_++);
    index_tensors_.push_back(linear_index);
  }

  Tensor flattened() const { return view_.flatten(position_, position_ + std::ssize(axes_) - 1); }

  // Whether to index by memory offset, since flattening a strided tensor copies all of it. A tensor
  // that requires grad is flattened regardless, because its gradient is as large as the copy.
  bool can_index_by_offset() const {
    return index_tensors_.size() > 1 && index_tensors_.size() == axes_.size() && view_.is_cpu() &&
           !view_.is_sparse() && !view_.is_contiguous() && !view_.requires_grad() &&
           view_.numel() > 0;
  }

  // Views the indexed dimensions as one that spans their memory range, and returns the offsets into
  // it.
  TensorPair view_by_offset() const {
    const IntArrayRef strides = view_.strides();
    const IntArrayRef steps = strides.slice(position_, axes_.size());
    const int64_t span = view_.spec().with_layout(extents_, steps).span();
    return {
        view_.as_strided(result_sizes(span), concat_sizes(strides.slice(0, position_), 1,
                                                          strides.slice(position_ + axes_.size()))),
        offsets(steps)};
  }

  // Whether flattening would copy the tensor for the sake of a few elements.
  bool should_index_elements(const Tensor& values) const {
    constexpr int64_t kMinElementsPerSelected = 16;
    if (index_tensors_.size() < 2 || index_tensors_.size() != axes_.size() || view_.is_sparse() ||
        std::ranges::contains(view_.strides(), 0) ||
        (GradMode::is_enabled() && (view_.requires_grad() || values.requires_grad())) ||
        product(result_sizes(index_shape_)) >= view_.numel() / kMinElementsPerSelected)
      return false;
    for (int64_t axis = position_ + 1; axis < position_ + std::ssize(axes_); ++axis) {
      if (view_.stride(axis - 1) != view_.stride(axis) * view_.size(axis)) return true;
    }
    return false;
  }

  // Views the tensor's memory range as a vector, and returns the selected elements' offsets into
  // it.
  TensorPair view_by_element() const {
    const int64_t axis_count = std::ssize(axes_);
    const int64_t rank = view_.dim() - axis_count + 1;
    Tensor all = along_axis(offsets(view_.strides().slice(position_, axis_count)), position_, rank);
    for (int64_t axis = 0; axis < rank; ++axis) {
      if (axis == position_) continue;
      const int64_t source = axis < position_ ? axis : axis + axis_count - 1;
      all = add(all, along_axis(make_index_range(view_.size(source), view_), axis, rank),
                view_.stride(source));
    }
    return {view_.as_strided(view_.spec().span(), 1), all.flatten()};
  }

  Tensor offsets(IntArrayRef steps) const {
    if (index_tensors_.size() == 1) return index_tensors_[0].flatten();
    Tensor all;
    Tensor all_in_range;
    for (int64_t i = std::ssize(index_tensors_) - 1; i >= 0; --i) {
      const int64_t size = extents_[i];
      const Tensor wrapped = add(index_tensors_[i], index_tensors_[i] < 0, size);
      const Tensor in_range = wrapped == wrapped.clamp(0, size - 1);
      if (all.defined()) all = add(all, wrapped, steps[i]);
      else all = steps[i] == 1 ? wrapped : wrapped * steps[i];
      all_in_range = all_in_range.defined() ? all_in_range & in_range : in_range;
    }
    require_all(all_in_range, std::string(name_), "an index is out of range");
    return all.flatten();
  }
  Dims result_sizes(IntArrayRef middle) const {
    return concat_sizes(view_.sizes().slice(0, position_), middle,
                        view_.sizes().slice(position_ + axes_.size()));
  }

  std::string_view name_;
  Tensor view_;
  int64_t ellipsis_rank_;
  int64_t axis_ = 0;
  Dims axes_;  // The axes that index tensors apply to.
  std::vector<Tensor> index_tensors_;
  Dims extents_;  // The exclusive upper bound of each index tensor.
  Dims index_shape_;
  int64_t position_ = 0;
};

}  // namespace

TensorIndex::TensorIndex(const char* ellipsis) : TensorIndex(Ellipsis) {
  if (std::string_view(ellipsis) != "...")
    fail<IndexError>("a string index must be \"...\", got '{}'", ellipsis);
}

Tensor index_impl(const Tensor& self, ArrayRef<TensorIndex> indices) {
  return Subscript("index", self, indices).read();
}

const Tensor& index_put_in_place_impl(const Tensor& self, ArrayRef<TensorIndex> indices,
                                      Operand values, bool accumulate) {
  const Tensor* mask = indices.size() == 1 ? std::get_if<Tensor>(&indices[0].choice()) : nullptr;
  // masked_fill_ does not count the mask's true elements, so it avoids a GPU synchronization.
  if (mask != nullptr && mask->dtype() == kBool && mask->sizes() == self.sizes() &&
      mask->device() == self.device() && values->spec().is_wrapped_scalar() && !accumulate)
    return self.masked_fill_(*mask, values);
  Subscript("index_put", self, indices).write(*values, accumulate);
  return self;  // NOLINT(bugprone-return-const-ref-from-parameter)
}

}  // namespace rote

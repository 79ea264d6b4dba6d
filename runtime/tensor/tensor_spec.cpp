#include "rote/tensor_spec.h"

#include <algorithm>
#include <array>
#include <ostream>

#include "base/fail.h"

namespace rote {
namespace {

// Small enough that the size in bytes cannot overflow int64 for any dtype.
constexpr std::int64_t kMaxElements = std::int64_t{1} << 59;

bool multiply_in_range(std::int64_t a, std::int64_t b, std::int64_t& product) {
  return !__builtin_mul_overflow(a, b, &product) && product <= kMaxElements;
}

[[noreturn]] void fail_layout(IntArrayRef sizes, IntArrayRef strides) {
  if (sizes.size() > kMaxRank)
    fail("a tensor has at most {} dimensions, not {}", kMaxRank, sizes.size());
  if (sizes.size() != strides.size())
    fail("sizes {} and strides {} differ in length", sizes, strides);
  const auto negative = [](std::int64_t value) { return value < 0; };
  if (std::ranges::any_of(sizes, negative)) fail("sizes must be non-negative, got {}", sizes);
  if (std::ranges::any_of(strides, negative)) fail("strides must be non-negative, got {}", strides);
  fail("a tensor of sizes {} is too large to address", sizes);
}

std::int64_t get_required_rank(MemoryFormat channels_last) {
  return channels_last == MemoryFormat::ChannelsLast ? 4 : 5;
}

// The axis order of `format`, innermost first.
Dims format_order(std::int64_t rank, MemoryFormat format) {
  if (format == MemoryFormat::Preserve) fail("MemoryFormat::Preserve requires a source tensor");
  Dims order;
  for (std::int64_t axis = rank - 1; axis >= 0; --axis) order.push_back(axis);
  if (format == MemoryFormat::Contiguous) return order;
  if (rank != get_required_rank(format))
    fail("this channels-last format needs {} dimensions, not {}", get_required_rank(format), rank);
  std::rotate(order.begin(), order.end() - 2, order.end() - 1);
  return order;
}

// The axes that have more than one element, in order of increasing stride.
Dims axes_by_stride(const TensorSpec& spec) {
  Dims axes;
  for (std::int64_t axis = spec.rank() - 1; axis >= 0; --axis) {
    if (spec.size(axis) > 1) axes.push_back(axis);
  }
  std::ranges::sort(axes, {}, [&](std::int64_t axis) { return spec.stride(axis); });
  return axes;
}

bool is_packed(const TensorSpec& spec, IntArrayRef order) {
  std::int64_t expected = 1;
  for (const std::int64_t axis : order) {
    if (spec.size(axis) != 1 && spec.stride(axis) != expected) return false;
    expected *= spec.size(axis);
  }
  return true;
}

// Axes of size 1 make the memory format ambiguous. This resolves the ambiguity as LibTorch does.
bool has_strides_like(const TensorSpec& spec, MemoryFormat channels_last) {
  if (spec.rank() != get_required_rank(channels_last) || spec.numel() == 0 || spec.stride(1) == 0)
    return false;
  std::int64_t min_stride = spec.stride(1);
  for (const std::int64_t axis : format_order(spec.rank(), channels_last)) {
    if (spec.stride(axis) < min_stride || (axis == 0 && min_stride == spec.stride(1))) return false;
    min_stride = spec.stride(axis) * spec.size(axis);
  }
  return true;
}

}  // namespace

TensorSpec::TensorSpec(Dtype dtype, Device device, IntArrayRef sizes, IntArrayRef strides) {
  const std::size_t rank = sizes.size();
  if (rank > kMaxRank || rank != strides.size()) fail_layout(sizes, strides);
  std::int64_t* dims = dims_.extend(2 * rank);
  std::int64_t volume = 1;  // Over the axes that are not empty.
  std::int64_t last = 0;
  bool empty = false;
  bool contiguous = true;
  for (std::size_t axis = rank; axis-- > 0;) {
    const std::int64_t size = dims[axis] = sizes[axis];
    const std::int64_t stride = dims[rank + axis] = strides[axis];
    if ((size | stride) < 0) fail_layout(sizes, strides);
    empty |= size == 0;
    if (size <= 1) continue;
    contiguous &= stride == volume;
    std::int64_t max_offset = 0;
    if (!multiply_in_range(volume, size, volume) ||
        !multiply_in_range(size - 1, stride, max_offset))
      fail_layout(sizes, strides);
    last += max_offset;
    if (last > kMaxElements) fail_layout(sizes, strides);
  }
  numel_ = empty ? 0 : volume;
  span_ = empty ? 0 : last + 1;
  header_ = header_for(dtype, device, rank, contiguous || empty);
}

TensorSpec::TensorSpec(Dtype dtype, Device device, IntArrayRef sizes, MemoryFormat format) {
  if (format != MemoryFormat::Contiguous) [[unlikely]] {
    *this = TensorSpec(dtype, device, sizes, dense_strides(sizes, format));
    return;
  }
  const std::size_t rank = sizes.size();
  if (rank > kMaxRank) fail_layout(sizes, sizes);
  std::int64_t* dims = dims_.extend(2 * rank);
  std::int64_t stride = 1;
  bool empty = false;
  for (std::size_t axis = rank; axis-- > 0;) {
    const std::int64_t size = dims[axis] = sizes[axis];
    dims[rank + axis] = stride;
    empty |= size == 0;
    if (size < 0 || !multiply_in_range(stride, std::max<std::int64_t>(size, 1), stride))
      fail_layout(sizes, sizes);
  }
  numel_ = span_ = empty ? 0 : stride;
  header_ = header_for(dtype, device, rank, true);
}

TensorSpec TensorSpec::sparse(StorageType storage, Dtype dtype, Device device, IntArrayRef sizes) {
  TensorSpec spec(dtype, device, sizes);
  spec.header_.type.storage = storage;
  spec.header_.contiguous = false;
  spec.span_ = 0;
  return spec;
}

TensorSpec::Header TensorSpec::header_for(Dtype dtype, Device device, std::size_t rank,
                                          bool contiguous) {
  return {.type = {dtype, device, StorageType::Dense,
                   rank == 0 ? OperandKind::ZeroDim : OperandKind::Dimensioned},
          .rank = static_cast<std::uint8_t>(rank),
          .contiguous = contiguous};
}

bool TensorSpec::is_contiguous(MemoryFormat format) const {
  if (format == MemoryFormat::Contiguous || format == MemoryFormat::Preserve)
    return is_contiguous();
  return rank() == get_required_rank(format) &&
         (numel_ == 0 || is_packed(*this, format_order(rank(), format)));
}

bool TensorSpec::is_dense() const {
  return is_contiguous() || (span_ == numel_ && is_packed(*this, axes_by_stride(*this)));
}

bool TensorSpec::may_overlap_itself() const {
  if (is_contiguous()) return false;
  std::int64_t last = 0;
  for (const std::int64_t axis : axes_by_stride(*this)) {
    if (stride(axis) <= last) return true;
    last += (size(axis) - 1) * stride(axis);
  }
  return false;
}

MemoryFormat TensorSpec::suggest_memory_format() const {
  for (const MemoryFormat format : {MemoryFormat::ChannelsLast, MemoryFormat::ChannelsLast3d}) {
    if (has_strides_like(*this, format)) return format;
  }
  return MemoryFormat::Contiguous;
}

bool TensorSpec::same_layout(const TensorSpec& other) const {
  if (sizes() != other.sizes()) return false;
  if (is_contiguous() || other.is_contiguous()) return is_contiguous() == other.is_contiguous();
  for (std::int64_t axis = 0; axis < rank(); ++axis) {
    if (size(axis) > 1 && stride(axis) != other.stride(axis)) return false;
  }
  return true;
}

TensorSpec TensorSpec::densified(Dtype dtype, Device device) const {
  if (is_dense()) return {dtype, device, sizes(), strides()};
  return {dtype, device, sizes(), dense_strides(sizes(), axis_order(sizes(), this))};
}

Dims dense_strides(IntArrayRef sizes, IntArrayRef order) {
  Dims strides(sizes.size());
  std::int64_t stride = 1;
  for (const std::int64_t axis : order) {
    strides[axis] = stride;
    if (!multiply_in_range(stride, std::max<std::int64_t>(sizes[axis], 1), stride))
      fail_layout(sizes, strides);
  }
  return strides;
}

Dims dense_strides(IntArrayRef sizes, MemoryFormat format) {
  return dense_strides(sizes, format_order(static_cast<std::int64_t>(sizes.size()), format));
}

Dims axis_order(IntArrayRef sizes, ArrayRef<const TensorSpec*> operands) {
  const auto rank = static_cast<std::int64_t>(sizes.size());
  const auto stride_along = [&](const TensorSpec& spec, std::int64_t axis) {
    const std::int64_t operand_axis = axis - (rank - spec.rank());
    return operand_axis < 0 || spec.size(operand_axis) != sizes[axis] ? 0
                                                                      : spec.stride(operand_axis);
  };
  // Positive if `a` is the outer axis, negative if `b` is, zero if no operand orders them.
  const auto compare = [&](std::int64_t a, std::int64_t b) {
    for (const TensorSpec* spec : operands) {
      const std::int64_t along_a = stride_along(*spec, a);
      const std::int64_t along_b = stride_along(*spec, b);
      if (along_a == 0 || along_b == 0) continue;
      if (along_a != along_b) return along_a > along_b ? 1 : -1;
      if (sizes[a] > sizes[b]) return 1;
    }
    return 0;
  };
  // An insertion sort that steps over axes which cannot be compared.
  Dims order = format_order(rank, MemoryFormat::Contiguous);
  for (std::int64_t next = 1; next < rank; ++next) {
    std::int64_t moving = next;
    for (std::int64_t earlier = next - 1; earlier >= 0; --earlier) {
      const int comparison = compare(order[earlier], order[moving]);
      if (comparison < 0) break;
      if (comparison > 0) std::swap(order[earlier], order[std::exchange(moving, earlier)]);
    }
  }
  return order;
}

std::int64_t existing_axis(const TensorSpec& spec, std::int64_t axis) {
  if (spec.rank() == 0) fail<IndexError>("a 0-dim tensor has no dimension {}", axis);
  return wrap_axis(axis, spec.rank());
}

std::int64_t wrap_axis(std::int64_t axis, std::int64_t rank) {
  const std::int64_t count = std::max<std::int64_t>(rank, 1);
  if (axis < -count || axis >= count)
    fail<IndexError>("dimension {} is out of range for {} dimensions", axis, rank);
  return axis < 0 ? axis + count : axis;
}

std::string to_string(IntArrayRef values) {
  return "[" + joined(values, [](std::int64_t value) { return std::to_string(value); }) + "]";
}

std::ostream& operator<<(std::ostream& out, IntArrayRef values) { return out << to_string(values); }

std::string to_string(StorageType storage) {
  return std::array{"dense", "csr", "row-sparse"}.at(static_cast<std::size_t>(storage));
}

std::string to_string(const TensorSpec& spec) {
  if (!spec.defined()) return "undefined";
  if (spec.is_wrapped_scalar()) return "a number";
  const std::string device_suffix = spec.device().is_cpu() ? "" : " on " + to_string(spec.device());
  return (spec.is_sparse() ? to_string(spec.type().storage) + " " : "") + to_string(spec.dtype()) +
         to_string(spec.sizes()) + device_suffix;
}

}  // namespace rote

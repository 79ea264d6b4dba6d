#pragma once

#include <bit>
#include <cstdint>
#include <string>

#include "rote/detail/small_vector.h"
#include "rote/device.h"
#include "rote/dtype.h"

#pragma GCC visibility push(default)
namespace rote {

enum class MemoryFormat : std::uint8_t { Contiguous, Preserve, ChannelsLast, ChannelsLast3d };
enum class StorageType : std::uint8_t { Dense, Csr, RowSparse };
std::string to_string(StorageType storage);

/// Number, ZeroDim and Dimensioned operands have different priorities in type promotion.
enum class OperandKind : std::uint8_t { Absent, Number, ZeroDim, Dimensioned };

inline constexpr std::int64_t kMaxRank = 64;

/// An operand without its shape: all that a cached op method may depend on.
struct OperandType {
  Dtype dtype = kFloat32;
  Device device = {};
  StorageType storage = StorageType::Dense;
  OperandKind kind = OperandKind::Absent;

  friend bool operator==(OperandType, OperandType) = default;
};

/// A tensor's metadata, excluding its values and their address: all that a plan may depend on.
class TensorSpec {
 public:
  /// An absent operand.
  TensorSpec() = default;
  TensorSpec(Dtype dtype, Device device, IntArrayRef sizes, IntArrayRef strides);
  TensorSpec(Dtype dtype, Device device, IntArrayRef sizes,
             MemoryFormat format = MemoryFormat::Contiguous);
  /// Returns the spec of a sparse tensor, which has a span of zero and is not contiguous.
  static TensorSpec sparse(StorageType storage, Dtype dtype, Device device, IntArrayRef sizes);
  /// Returns the spec of a wrapped scalar: a C++ arithmetic value used as an operand.
  static TensorSpec number(Dtype dtype) {
    TensorSpec spec;
    spec.header_ = {.type = {.dtype = dtype, .kind = OperandKind::Number}, .contiguous = true};
    spec.numel_ = spec.span_ = 1;
    return spec;
  }

  OperandType type() const { return header_.type; }
  bool defined() const { return header_.type.kind != OperandKind::Absent; }
  bool is_sparse() const { return header_.type.storage != StorageType::Dense; }
  bool is_wrapped_scalar() const { return header_.type.kind == OperandKind::Number; }
  Dtype dtype() const { return header_.type.dtype; }
  Device device() const { return header_.type.device; }
  std::int64_t rank() const { return header_.rank; }
  std::int64_t numel() const { return numel_; }
  IntArrayRef sizes() const { return {dims_.data(), header_.rank}; }
  IntArrayRef strides() const { return {dims_.data() + header_.rank, header_.rank}; }
  /// Negative axes count from the end. Unchecked.
  std::int64_t size(std::int64_t axis) const { return sizes()[axis < 0 ? axis + rank() : axis]; }
  std::int64_t stride(std::int64_t axis) const {
    return strides()[axis < 0 ? axis + rank() : axis];
  }
  /// Elements from the first to the last, gaps included.
  std::int64_t span() const { return span_; }
  std::size_t span_bytes() const { return static_cast<std::size_t>(span_) * element_size(dtype()); }

  bool is_contiguous() const { return header_.contiguous; }
  bool is_contiguous(MemoryFormat format) const;
  /// No gaps and no overlap, in any order of the axes.
  bool is_dense() const;
  /// False only if no two elements can share an address.
  bool may_overlap_itself() const;
  /// Channels last if the strides look like it, otherwise contiguous.
  MemoryFormat suggest_memory_format() const;
  /// Equal sizes, and equal strides wherever they matter.
  bool same_layout(const TensorSpec& other) const;

  /// Returns a non-overlapping, dense spec with the same sizes and axis order.
  TensorSpec densified(Dtype dtype, Device device) const;
  TensorSpec densified() const { return densified(dtype(), device()); }
  TensorSpec with_layout(IntArrayRef sizes, IntArrayRef strides) const {
    return {dtype(), device(), sizes, strides};
  }

  /// Together with `dims`, encodes the spec in a cache key. The top byte is zero.
  std::uint64_t header_word() const { return std::bit_cast<std::uint64_t>(header_); }
  IntArrayRef dims() const { return dims_; }

  friend bool operator==(const TensorSpec& a, const TensorSpec& b) {
    return a.header_word() == b.header_word() && a.dims_ == b.dims_;
  }

 private:
  struct alignas(8) Header {
    OperandType type;
    std::uint8_t rank = 0;
    bool contiguous = false;
    std::uint8_t unused = 0;
  };

  static Header header_for(Dtype dtype, Device device, std::size_t rank, bool contiguous);

  Header header_;
  std::int64_t numel_ = 0;
  std::int64_t span_ = 0;
  SmallVector<std::int64_t, 8> dims_;  // The sizes, then the strides.
};

/// Formats `spec` as "float32[3, 4]".
std::string to_string(const TensorSpec& spec);

/// Strides for a dense tensor whose axes, fastest first, are `order`.
Dims dense_strides(IntArrayRef sizes, IntArrayRef order);
Dims dense_strides(IntArrayRef sizes, MemoryFormat format = MemoryFormat::Contiguous);

/// Returns the axis order, fastest first, that matches the strides of `operands` broadcast to
/// `sizes`. Earlier operands take precedence.
Dims axis_order(IntArrayRef sizes, ArrayRef<const TensorSpec*> operands);

/// The stride of `spec` along `axis` of a broadcast to `rank` axes: zero where it is repeated.
inline std::int64_t broadcast_stride(const TensorSpec& spec, std::int64_t rank, std::int64_t axis) {
  const std::int64_t operand_axis = axis - (rank - spec.rank());
  return operand_axis < 0 || spec.size(operand_axis) == 1 ? 0 : spec.stride(operand_axis);
}

/// Wraps a negative `axis` into [0, rank). A 0-dim tensor accepts 0 and -1. Throws IndexError.
std::int64_t wrap_axis(std::int64_t axis, std::int64_t rank);
/// Like `wrap_axis`, but rejects every axis of a 0-dim tensor.
std::int64_t existing_axis(const TensorSpec& spec, std::int64_t axis);

}  // namespace rote
#pragma GCC visibility pop

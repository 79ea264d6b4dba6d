#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <string>
#include <type_traits>

#pragma GCC visibility push(default)
namespace rote {

enum class ScalarType : std::uint8_t {
  Bool,
  Byte,
  Char,
  Short,
  Int,
  Long,
  Half,
  BFloat16,
  Float,
  Double
};
using Dtype = ScalarType;
inline constexpr std::size_t kDtypeCount = 10;

inline constexpr Dtype kBool = Dtype::Bool;
inline constexpr Dtype kUInt8 = Dtype::Byte, kByte = kUInt8, kU8 = kUInt8;
inline constexpr Dtype kInt8 = Dtype::Char, kChar = kInt8, kI8 = kInt8;
inline constexpr Dtype kInt16 = Dtype::Short, kShort = kInt16, kI16 = kInt16;
inline constexpr Dtype kInt32 = Dtype::Int, kInt = kInt32, kI32 = kInt32;
inline constexpr Dtype kInt64 = Dtype::Long, kLong = kInt64, kI64 = kInt64;
inline constexpr Dtype kFloat16 = Dtype::Half, kHalf = kFloat16, kF16 = kFloat16;
inline constexpr Dtype kBFloat16 = Dtype::BFloat16;
inline constexpr Dtype kFloat32 = Dtype::Float, kFloat = kFloat32, kF32 = kFloat32;
inline constexpr Dtype kFloat64 = Dtype::Double, kDouble = kFloat64, kF64 = kFloat64;

/// A 16-bit float as stored. Arithmetic goes through `float`.
template <Dtype Format>
struct Float16 {
  std::uint16_t bits;

  Float16() = default;
  Float16(float value);
  operator float() const;
};
using Half = Float16<kFloat16>;
using BFloat16 = Float16<kBFloat16>;
extern template struct Float16<kFloat16>;
extern template struct Float16<kBFloat16>;

/// Promotion never goes from a later kind to an earlier one.
enum class DtypeKind : std::uint8_t { Bool, Integer, Floating };

struct DtypeTraits {
  const char* name;
  DtypeKind kind;
  std::uint8_t bytes;
  bool is_signed;
  int digits;        ///< Of an integer's magnitude or a float's significand, in bits.
  int max_exponent;  ///< Every finite value is below 2 to this power.
  Dtype opmath;      ///< The dtype in which arithmetic is done.

  /// For a floating-point dtype.
  double get_max_finite() const;
};

/// Indexed by dtype.
inline constexpr DtypeTraits kDtypeTraits[kDtypeCount] = {
    {"bool", DtypeKind::Bool, 1, false, 1, 1, kBool},
    {"uint8", DtypeKind::Integer, 1, false, 8, 8, kUInt8},
    {"int8", DtypeKind::Integer, 1, true, 7, 7, kInt8},
    {"int16", DtypeKind::Integer, 2, true, 15, 15, kInt16},
    {"int32", DtypeKind::Integer, 4, true, 31, 31, kInt32},
    {"int64", DtypeKind::Integer, 8, true, 63, 63, kInt64},
    {"float16", DtypeKind::Floating, 2, true, 11, 16, kFloat32},
    {"bfloat16", DtypeKind::Floating, 2, true, 8, 128, kFloat32},
    {"float32", DtypeKind::Floating, 4, true, 24, 128, kFloat32},
    {"float64", DtypeKind::Floating, 8, true, 53, 1024, kFloat64},
};

constexpr const DtypeTraits& get_traits(Dtype dtype) {
  return kDtypeTraits[static_cast<std::size_t>(dtype)];
}
constexpr bool is_floating_point(Dtype dtype) {
  return get_traits(dtype).kind == DtypeKind::Floating;
}
constexpr std::size_t element_size(Dtype dtype) { return get_traits(dtype).bytes; }
constexpr Dtype get_opmath_dtype(Dtype dtype) { return get_traits(dtype).opmath; }

/// Returns the operand of the later kind, or the smallest dtype that can represent both.
constexpr Dtype promote_types(Dtype a, Dtype b) {
  const DtypeTraits& first = get_traits(a);
  const DtypeTraits& second = get_traits(b);
  if (a == b || first.kind != second.kind) return first.kind > second.kind ? a : b;
  const DtypeTraits* smallest = nullptr;
  for (const DtypeTraits& candidate : kDtypeTraits) {
    const auto can_represent = [&](const DtypeTraits& other) {
      return candidate.kind == other.kind && (candidate.is_signed || !other.is_signed) &&
             candidate.digits >= other.digits && candidate.max_exponent >= other.max_exponent;
    };
    if (can_represent(first) && can_represent(second) &&
        (smallest == nullptr || candidate.bytes < smallest->bytes))
      smallest = &candidate;
  }
  return static_cast<Dtype>(smallest - kDtypeTraits);
}

/// Whether a `from` result may be written to a `to` tensor: false if `to` is of an earlier kind.
constexpr bool can_cast(Dtype from, Dtype to) {
  return get_traits(from).kind <= get_traits(to).kind;
}

template <class T>
consteval Dtype dtype_of() {
  if constexpr (std::same_as<T, bool>) return kBool;
  else if constexpr (std::same_as<T, std::uint8_t>) return kUInt8;
  else if constexpr (std::same_as<T, Half>) return kFloat16;
  else if constexpr (std::same_as<T, BFloat16>) return kBFloat16;
  else if constexpr (std::same_as<T, float>) return kFloat32;
  else if constexpr (std::same_as<T, double>) return kFloat64;
  else {
    static_assert(std::signed_integral<T>, "no dtype has this element type");
    return sizeof(T) == 1 ? kInt8 : sizeof(T) == 2 ? kInt16 : sizeof(T) == 4 ? kInt32 : kInt64;
  }
}

/// Calls `fn(T{})` with the element type of `dtype`.
template <class Fn>
decltype(auto) visit_dtype(Dtype dtype, const Fn& fn) {
  switch (dtype) {
    case kBool: return fn(bool{});
    case kUInt8: return fn(std::uint8_t{});
    case kInt8: return fn(std::int8_t{});
    case kInt16: return fn(std::int16_t{});
    case kInt32: return fn(std::int32_t{});
    case kInt64: return fn(std::int64_t{});
    case kFloat16: return fn(Half{});
    case kBFloat16: return fn(BFloat16{});
    case kFloat32: return fn(float{});
    case kFloat64: break;
  }
  return fn(double{});
}

class DtypeSet {
 public:
  constexpr DtypeSet(std::initializer_list<Dtype> dtypes) {
    for (const Dtype dtype : dtypes) bits_ |= bit(dtype);
  }
  constexpr bool contains(Dtype dtype) const { return (bits_ & bit(dtype)) != 0; }
  constexpr bool intersects(DtypeSet other) const { return (bits_ & other.bits_) != 0; }

 private:
  static constexpr unsigned bit(Dtype dtype) { return 1U << static_cast<unsigned>(dtype); }
  unsigned bits_ = 0;
};
inline constexpr DtypeSet kFloatingDtypes = {kF16, kBFloat16, kF32, kF64};
inline constexpr DtypeSet kIntegerDtypes = {kU8, kI8, kI16, kI32, kI64};
inline constexpr DtypeSet kAllDtypes = {kBool, kU8,  kI8,       kI16, kI32,
                                        kI64,  kF16, kBFloat16, kF32, kF64};

/// Returns the dtype's name, such as "float32".
std::string to_string(Dtype dtype);
std::ostream& operator<<(std::ostream& out, Dtype dtype);

template <class T>
concept Number = std::is_arithmetic_v<T> || std::same_as<T, Half> || std::same_as<T, BFloat16>;

/// A scalar value tagged with its kind: bool, integer or floating point.
class Scalar {
 public:
  Scalar() = default;
  template <Number T>
  Scalar(T value) {
    if constexpr (std::is_integral_v<T>) {
      dtype_ = std::same_as<T, bool> ? kBool : kInt64;
      integer_ = static_cast<std::int64_t>(value);  // NOLINT(bugprone-signed-char-misuse)
    } else {
      dtype_ = kFloat64;
      floating_ = static_cast<double>(value);
    }
  }

  /// kBool, kInt64 or kFloat64.
  Dtype type() const { return dtype_; }
  bool isFloatingPoint() const { return dtype_ == kFloat64; }
  /// Whether the value is within the range of `dtype`.
  bool fits(Dtype dtype) const;

  /// Throws if an integer type cannot hold the value.
  template <Number T>
  T to() const {
    if constexpr (std::signed_integral<T> || std::same_as<T, std::uint8_t>)
      require_fit(dtype_of<T>());
    else if constexpr (std::is_integral_v<T> && !std::same_as<T, bool>) require_fit(kInt64);
    using Via = std::conditional_t<std::is_class_v<T>, float, T>;
    return isFloatingPoint() ? static_cast<Via>(floating_) : static_cast<Via>(integer_);
  }
  double toDouble() const { return to<double>(); }
  float toFloat() const { return to<float>(); }
  std::int64_t toLong() const { return to<std::int64_t>(); }
  int toInt() const { return to<int>(); }
  bool toBool() const { return to<bool>(); }

  void require_fit(Dtype dtype) const;

 private:
  Dtype dtype_ = kInt64;
  std::int64_t integer_ = 0;
  double floating_ = 0;
};

std::string to_string(const Scalar& value);
std::ostream& operator<<(std::ostream& out, const Scalar& value);

}  // namespace rote
#pragma GCC visibility pop

#include "train/io/elements.h"

#include <array>
#include <bit>
#include <cmath>

#include "rote/functions.h"

namespace rote::io {
namespace {

Tensor convert_bool(const Tensor& bytes) { return bytes.to(kBool); }

Tensor convert_unsigned(const Tensor& values) {
  if (values.dtype() != kInt64)
    return values.to(values.dtype() == kInt16 ? kInt32 : kInt64) &
           ((int64_t{1} << 8 * values.element_size()) - 1);
  if ((values < 0).any().item<bool>()) fail("a uint64 value exceeds the range of int64");
  return values;
}

// Decodes a byte of a sign, an exponent and `mantissa_bits` bits as a finite number.
float decode_finite(int byte, int mantissa_bits, int bias) {
  const int exponent = (byte & 0x7F) >> mantissa_bits;
  const int significand = byte % (1 << mantissa_bits) + (exponent > 0 ? 1 << mantissa_bits : 0);
  return std::ldexp(static_cast<float>(significand), std::max(exponent, 1) - bias - mantissa_bits) *
         (byte < 0x80 ? 1.0F : -1.0F);
}

float decode_e4m3(int byte) { return (byte & 0x7F) == 0x7F ? NAN : decode_finite(byte, 3, 7); }
float decode_e4m3fnuz(int byte) { return byte == 0x80 ? NAN : decode_finite(byte, 3, 8); }
float decode_e5m2fnuz(int byte) { return byte == 0x80 ? NAN : decode_finite(byte, 2, 16); }
float decode_e8m0(int byte) { return byte == 0xFF ? NAN : std::ldexp(1.0F, byte - 127); }

float decode_e5m2(int byte) {
  if ((byte & 0x7F) > 0x7C) return NAN;
  return decode_finite(byte, 2, 15) * ((byte & 0x7F) == 0x7C ? INFINITY : 1.0F);
}

// bfloat16 is the upper half of float32, and holds every value of each 8-bit format.
template <float (*decode)(int)>
Tensor convert_float8(const Tensor& bytes) {
  std::array<std::uint16_t, 256> table = {};
  for (int byte = 0; byte < 256; ++byte)
    table[byte] = std::bit_cast<std::uint32_t>(decode(byte)) >> 16;
  Tensor values = empty(bytes.numel(), kBFloat16);
  std::ranges::transform(as_raw_bytes(bytes),
                         static_cast<std::uint16_t*>(values.transient_data_ptr()),
                         [&](unsigned char byte) { return table[byte]; });
  return values;
}

// Each byte holds unsigned integers of `Bits` bits, lowest first.
template <int Bits>
Tensor unpack_bits(const Tensor& bytes) {
  return (bitwise_right_shift(bytes.unsqueeze(1), arange(0, 8, Bits, kUInt8)) & ((1 << Bits) - 1))
      .flatten();
}

constexpr ElementType kBoolType = {kUInt8, "BOOL", "b1", "BoolStorage", convert_bool};

// The first entry with a given `stored` is the one that is written.
constexpr ElementType kTypes[] = {
    {kUInt8, "U8", "u1", "ByteStorage"},
    {kInt8, "I8", "i1", "CharStorage"},
    {kInt16, "I16", "i2", "ShortStorage"},
    {kInt32, "I32", "i4", "IntStorage"},
    {kInt64, "I64", "i8", "LongStorage"},
    {kFloat16, "F16", "f2", "HalfStorage"},
    {kBFloat16, "BF16", "", "BFloat16Storage"},
    {kFloat32, "F32", "f4", "FloatStorage"},
    {kFloat64, "F64", "f8", "DoubleStorage"},
    kBoolType,
    {kInt16, "U16", "u2", "uint16", convert_unsigned},
    {kInt32, "U32", "u4", "uint32", convert_unsigned},
    {kInt64, "U64", "u8", "uint64", convert_unsigned},
    {kUInt8, "F8_E4M3", "", "float8_e4m3fn", convert_float8<decode_e4m3>},
    {kUInt8, "F8_E5M2", "", "float8_e5m2", convert_float8<decode_e5m2>},
    {kUInt8, "F8_E4M3FNUZ", "", "float8_e4m3fnuz", convert_float8<decode_e4m3fnuz>},
    {kUInt8, "F8_E5M2FNUZ", "", "float8_e5m2fnuz", convert_float8<decode_e5m2fnuz>},
    {kUInt8, "F8_E8M0", "", "float8_e8m0fnu", convert_float8<decode_e8m0>},
    {kUInt8, "", "", "QUInt8Storage"},
    {kInt8, "", "", "QInt8Storage"},
    {kInt32, "", "", "QInt32Storage"},
    {kUInt8, "", "", "QUInt4x2Storage", unpack_bits<4>},
    {kUInt8, "", "", "QUInt2x4Storage", unpack_bits<2>},
    {kFloat32, "C64", "c8", "ComplexFloatStorage", nullptr, true},
    {kFloat64, "", "c16", "ComplexDoubleStorage", nullptr, true}};

}  // namespace

const ElementType& get_element_type(std::string_view ElementType::* format, std::string_view name) {
  const ElementType* found = std::ranges::find(kTypes, name, format);
  if (name.empty() || found == std::end(kTypes))
    fail("Rote has no dtype for '{}'", name.substr(0, 80));
  return *found;
}

const ElementType& get_element_type(Dtype dtype) {
  return dtype == kBool ? kBoolType : *std::ranges::find(kTypes, dtype, &ElementType::stored);
}

Tensor read_elements(InputStream& stream, const ElementType& type, int64_t count,
                     bool is_big_endian) {
  const TensorSpec spec(type.stored, kCPU, {count, type.is_complex ? 2 : 1});
  require_bytes(spec.span_bytes(), stream.remaining_bytes());
  const Tensor values = empty(spec.numel(), dtype(type.stored).device(kCPU));
  stream.read(values.transient_data_ptr(), values.nbytes());
  if (is_big_endian)
    swap_bytes(values.transient_data_ptr(), values.nbytes(), element_size(type.stored));
  return type.convert != nullptr ? type.convert(values) : values;
}

Tensor view_elements(const Tensor& values, const ElementType& type, Dims sizes, Dims strides,
                     int64_t offset) {
  if (type.is_complex) {
    const auto scale = [](int64_t& count) {
      if (__builtin_mul_overflow(count, 2, &count)) fail("a stride or an offset exceeds int64");
    };
    std::ranges::for_each(strides, scale);
    scale(offset);
    sizes.push_back(2);
    strides.push_back(1);
  }
  return values.as_strided(sizes, strides, offset).detach();
}

}  // namespace rote::io

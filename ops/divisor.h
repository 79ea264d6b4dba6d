// Device code includes this file, so it must not include other headers.
#pragma once

namespace rote::geometry {

/// Integer division by multiplication with a precomputed reciprocal (Granlund and Montgomery,
/// 1994).
struct Divisor {
  long value = 1;
  unsigned multiplier = 1;
  unsigned shift = 0;

  static constexpr Divisor create(long value) {
    if (value < 1 || value >= 1L << 31) return {value};  // Never a 32-bit divisor.
    unsigned shift = 0;
    while (1L << shift < value) ++shift;
    return {value, static_cast<unsigned>((((1L << shift) - value) << 32) / value + 1), shift};
  }

  /// `dividend` must not be negative.
  template <class I>
  I divide(I dividend) const {
    if constexpr (sizeof(I) == sizeof(long)) {
      return dividend / value;
    } else {
      const auto n = static_cast<unsigned>(dividend);
      return (static_cast<unsigned>(static_cast<unsigned long>(n) * multiplier >> 32) + n) >> shift;
    }
  }

  /// Rounds up, and returns 0 for a negative `dividend`.
  template <class I>
  I divide_up(I dividend) const {
    return dividend > 0 ? divide<I>(dividend - 1) + 1 : 0;
  }

  /// Replaces `index` with the quotient, and returns the remainder.
  template <class I>
  I extract_remainder(I& index) const {
    const I quotient = divide(index);
    const I remainder = index - quotient * static_cast<I>(value);
    index = quotient;
    return remainder;
  }
};

}  // namespace rote::geometry

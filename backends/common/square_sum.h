// Sums of squares that do not leave the floating-point range, for every backend. Device code
// includes this file, so host code includes <cmath> before it.
#pragma once

namespace rote {

/// The range in which a sum of squares in T has lost no term to underflow, and can be added to
/// others without overflow.
template <class T>
inline constexpr T kMinSquareSum = static_cast<T>(sizeof(T) == 4 ? 0x1p-90 : 0x1p-900);
template <class T>
inline constexpr T kMaxSquareSum = 1 / kMinSquareSum<T>;
template <class T>
constexpr bool is_square_sum_in_range(double sum) {
  return sum >= kMinSquareSum<T> && sum <= kMaxSquareSum<T>;
}
/// Scales values so that a sum of squares above that range falls within it. Its reciprocal does
/// the same for a sum below.
template <class T>
inline constexpr T kSquareDownscale = static_cast<T>(sizeof(T) == 4 ? 0x1p-90 : 0x1p-600);

/// A sum of squares of any float64 values. Outside the range above, it holds its negated root.
struct SquareSum {
  double encoded;

  static SquareSum from_value(double value) {
    const double square = value * value;
    const bool is_outside =
        (square < kMinSquareSum<double> && value != 0) || square > kMaxSquareSum<double>;
    return {is_outside ? -::fabs(value) : square};
  }

  double get_root() const { return encoded < 0 ? -encoded : ::sqrt(encoded); }

  /// Returns the sum divided by `divisor`, or the root of that.
  double compute_quotient(double divisor, bool takes_root) const {
    if (!(encoded < 0)) return takes_root ? ::sqrt(encoded / divisor) : encoded / divisor;
    const double root = -encoded / ::sqrt(divisor);
    return takes_root ? root : root * root;
  }

  friend SquareSum operator+(SquareSum a, SquareSum b) {
    const double sum = a.encoded + b.encoded;
    if (a.encoded >= 0 && b.encoded >= 0) return {sum};
    // hypot would let an infinity hide a NaN.
    return {sum != sum
                ? sum
                : -::hypot(a.get_root(), b.get_root())};  // NOLINT(misc-redundant-expression)
  }
};

}  // namespace rote

// The ordering used by sorting and searching, for every backend. Device code includes this file, so
// it includes nothing.
#pragma once

namespace rote {

/// Maps values to unsigned keys with the same ordering. NaN sorts last, and -0 equals +0.
inline unsigned order_key(int value) { return static_cast<unsigned>(value) ^ 1U << 31; }
inline unsigned long order_key(long value) { return static_cast<unsigned long>(value) ^ 1UL << 63; }

template <class Key, class Real>
Key order_key_of_real(Real value) {
  constexpr Key kSign = Key{1} << (8 * sizeof(Key) - 1);
  const auto bits = __builtin_bit_cast(Key, value + 0);
  const Key ordered = bits ^ ((bits & kSign) != 0 ? ~Key{0} : kSign);
  return value == value ? ordered : ~Key{0};  // NOLINT(misc-redundant-expression)
}
inline unsigned order_key(float value) { return order_key_of_real<unsigned>(value); }
inline unsigned long order_key(double value) { return order_key_of_real<unsigned long>(value); }

/// Counts the elements of a sorted row that precede `value`, by branchless binary search.
template <class T>
long count_before(const T* row, long length, T value, bool right) {
  if (value != value && right) return length;  // NOLINT(misc-redundant-expression)
  const auto precedes = [=](T element) {
    // NOLINTNEXTLINE(misc-redundant-expression)
    return right ? element <= value : element == element && !(value <= element);
  };
  long first = 0;
  for (; length > 1; length -= length / 2) first += length / 2 * precedes(row[first + length / 2]);
  return first + (length > 0 && precedes(row[first]) ? 1 : 0);
}

}  // namespace rote

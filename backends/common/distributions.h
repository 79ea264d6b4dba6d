// Counter-based generators for every backend: a value depends only on its element's index. Each
// generator fills the `kPerBlock` elements of one block. Device code includes this file, so it does
// not use the standard library.
#pragma once

#include "runtime/device/philox.h"

namespace rote::distributions {

using detail::RandomBits;
using detail::RandomStream;

template <class T>
using Real = decltype(T() + 0.0F);

template <class T, class From>
T cast_to(From value) {
  if constexpr (__is_class(T)) return T(static_cast<float>(value));
  else return static_cast<T>(value);
}

/// Returns a sample in [0, 1) with every mantissa bit random. A block holds four floats or two
/// doubles.
template <class R>
R sample_unit_interval(const RandomBits& bits, int i) {
  if constexpr (sizeof(R) == 4) return static_cast<float>(bits.words[i] >> 8) * 0x1p-24F;
  else return static_cast<double>(bits.pair(i) >> 11) * 0x1p-53;
}

/// Returns a sample in [0, bound). The bias is below bound / 2^128.
inline unsigned long sample_below(const RandomBits& bits, unsigned long bound) {
  using Wide = __uint128_t;
  const Wide carry = static_cast<Wide>(bits.pair(1)) * bound >> 64;
  return static_cast<unsigned long>((static_cast<Wide>(bits.pair(0)) * bound + carry) >> 64);
}

template <class T>
struct Uniform {
  using R = Real<T>;
  static constexpr int kPerBlock = 16 / sizeof(R);

  RandomStream stream;
  R low, range, high;

  void from_bits(T* values, const RandomBits& bits) const {
    for (int i = 0; i < kPerBlock; ++i) {
      const T value = cast_to<T>(low + range * sample_unit_interval<R>(bits, i));
      // Rounding may produce `high`, which the interval excludes.
      values[i] = static_cast<R>(value) < high ? value : cast_to<T>(low);
    }
  }
};

/// Each pair of uniform samples in a block goes through `box_muller` in
/// ops/elementwise/formulas/maths.h.
template <class T>
struct Normal {
  using R = Real<T>;
  static constexpr int kPerBlock = 16 / sizeof(R);

  RandomStream stream;
  R mean, deviation;
};

template <class T>
struct Randint {
  static constexpr int kPerBlock = 1;

  RandomStream stream;
  unsigned long first, bound;

  void from_bits(T* values, const RandomBits& bits) const {
    *values = cast_to<T>(static_cast<long>(first + sample_below(bits, bound)));
  }
};

template <class T>
struct Arange {
  static constexpr int kPerBlock = 1;

  bool is_floating;
  double start, step;
  unsigned long integer_start, integer_step;

  double floating_at(long i) const { return start + step * static_cast<double>(i); }
  long integer_at(long i) const { return static_cast<long>(integer_start + integer_step * i); }
  void operator()(T* values, long i) const {
    *values = is_floating ? cast_to<T>(floating_at(i)) : cast_to<T>(integer_at(i));
  }
};

}  // namespace rote::distributions

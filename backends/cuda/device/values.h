// Element types, and the scalar implementation of the operations that ops/elementwise/formulas.h
// uses.
#pragma once

#include "backends/cuda/device/arguments.h"
#include "backends/cuda/device/functions.h"
#include "backends/cuda/device/intrinsics.h"

namespace rote::gpu {

template <class A, class B>
inline constexpr bool kSame = false;
template <class A>
inline constexpr bool kSame<A, A> = true;

template <bool Condition, class Yes, class No>
struct Choice {
  using Type = Yes;
};
template <class Yes, class No>
struct Choice<false, Yes, No> {
  using Type = No;
};
template <bool Condition, class Yes, class No>
using If = typename Choice<Condition, Yes, No>::Type;

template <class T>
inline constexpr bool kIsReal = kSame<T, float> || kSame<T, double>;

template <class T>
bool is_nan_scalar(T value) {
  return value != value;  // NOLINT(misc-redundant-expression)
}

template <class T>
T infinity() {
  return __builtin_bit_cast(float, 0x7f800000U);
}

#ifndef ROTE_HAS_BFLOAT16_CONVERSION
inline unsigned short float_to_bfloat16(float value) {
  const auto bits = __builtin_bit_cast(unsigned, value);
  return is_nan_scalar(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
#endif

struct Half {
  unsigned short bits;

  Half() = default;
  explicit Half(float value) : bits(float_to_half(value)) {}
  operator float() const { return half_to_float(bits); }
};

struct BFloat16 {
  unsigned short bits;

  BFloat16() = default;
  explicit BFloat16(float value) : bits(float_to_bfloat16(value)) {}
  operator float() const { return __builtin_bit_cast(float, static_cast<unsigned>(bits) << 16); }
};

/// The compute type of a floating-point type.
template <class T>
using Opmath = If<kSame<T, double>, double, float>;

/// Converts as the CPU backend does, including for values outside an integer type's range.
template <class To, class From>
To cast(From value) {
  if constexpr (kSame<To, From>) {
    return value;
  } else if constexpr (__is_class(From)) {
    return cast<To>(static_cast<float>(value));
  } else if constexpr (__is_class(To)) {
    return To(static_cast<float>(value));
  } else if constexpr (kIsReal<From> && !kIsReal<To> && !kSame<To, bool>) {
    constexpr From kLimit = sizeof(To) == 8 ? 0x1p63 : 0x1p31;
    return static_cast<To>(
        static_cast<If<sizeof(To) == 8, long, int>>(::fabs(value) < kLimit ? value : -kLimit));
  } else {
    return static_cast<To>(value);
  }
}

template <class T>
struct Mask {
  bool raw;

  friend Mask operator|(Mask a, Mask b) { return {a.raw || b.raw}; }
  friend Mask operator&(Mask a, Mask b) { return {a.raw && b.raw}; }
  friend Mask operator!(Mask a) { return {!a.raw}; }
  friend bool any_of(Mask a) { return a.raw; }
};

/// A scalar wrapper that keeps a formula's constants from promoting T, and makes integer overflow
/// wrap.
template <class T>
struct Value {
  static constexpr bool kIsReal = gpu::kIsReal<T>;
  static constexpr int kBits = 8 * sizeof(T);
  using Wrapping = If<kIsReal, T, If<sizeof(T) == 8, unsigned long, unsigned>>;

  T raw;

  Value() = default;
  template <class N>
  Value(N number) : raw(static_cast<T>(number)) {}

  friend Value operator+(Value a, Value b) { return Wrapping(a.raw) + Wrapping(b.raw); }
  friend Value operator-(Value a, Value b) { return Wrapping(a.raw) - Wrapping(b.raw); }
  friend Value operator*(Value a, Value b) { return Wrapping(a.raw) * Wrapping(b.raw); }
  /// As on the CPU, integer division by 0 returns the dividend, and the minimum divided by -1
  /// wraps.
  friend Value operator/(Value a, Value b) {
    if constexpr (kIsReal) return a.raw / b.raw;
    else return b.raw == -1 ? -a : b.raw == 0 ? a : Value(a.raw / b.raw);
  }
  friend Value operator&(Value a, Value b) { return a.raw & b.raw; }
  friend Value operator|(Value a, Value b) { return a.raw | b.raw; }
  friend Value operator^(Value a, Value b) { return a.raw ^ b.raw; }
  friend Value operator<<(Value a, Value b) { return Wrapping(a.raw) << b.raw; }
  friend Value operator>>(Value a, Value b) { return a.raw >> b.raw; }
  friend Value operator-(Value x) { return -Wrapping(x.raw); }
  friend Mask<T> operator<(Value a, Value b) { return {a.raw < b.raw}; }
  friend Mask<T> operator>(Value a, Value b) { return {a.raw > b.raw}; }
  friend Mask<T> operator<=(Value a, Value b) { return {a.raw <= b.raw}; }
  Mask<T> operator==(Value other) const { return {raw == other.raw}; }

  friend Mask<T> is_nan(Value x) { return {is_nan_scalar(x.raw)}; }
  friend Mask<T> is_infinite(Value x) {
    if constexpr (kIsReal) return abs(x) == infinity<T>();
    else return {false};
  }

  friend Value fma(Value a, Value b, Value c) {
    if constexpr (kIsReal) return ::fma(a.raw, b.raw, c.raw);
    else return a * b + c;
  }
  friend Value abs(Value x) {
    if constexpr (kIsReal) return ::fabs(x.raw);
    else return x.raw < 0 ? -x : x;
  }
  friend Value fmod(Value a, Value b) {
    if constexpr (kIsReal) return ::fmod(a.raw, b.raw);
    else return a - a / b * b;
  }

#define ROTE_ROUNDING(name)                      \
  friend Value name(Value x) {                   \
    if constexpr (kIsReal) return ::name(x.raw); \
    else return x;                               \
  }
#define ROTE_UNARY(name) \
  friend Value name(Value x) { return ::name(x.raw); }
#define ROTE_BINARY(name) \
  friend Value name(Value a, Value b) { return ::name(a.raw, b.raw); }
  ROTE_ROUNDING_FUNCTIONS(ROTE_ROUNDING)
  ROTE_UNARY_FUNCTIONS(ROTE_UNARY)
  ROTE_BINARY_FUNCTIONS(ROTE_BINARY)
#undef ROTE_ROUNDING
#undef ROTE_UNARY
#undef ROTE_BINARY

  friend Value normal_cdf(Value x) { return 0.5 * Value(::erfc((x * -0.7071067811865476).raw)); }
};

template <class T>
Value<T> select(Mask<T> condition, If<true, Value<T>, void> yes, If<true, Value<T>, void> no) {
  return condition.raw ? yes : no;
}

#include "ops/elementwise/formulas.h"

struct identity_formula {
  template <class V>
  static V value(V x) {
    return x;
  }
};

struct sum_formula {
  template <class... V>
  static auto value(V... terms) {
    return (... + terms);
  }
};

/// How many blocks of a kernel must fit on one multiprocessor, which limits its registers. With 0
/// the compiler chooses.
template <class Kernel>
inline constexpr int kMinResidentBlocks = 0;
template <class Kernel>
  requires(Kernel::kMinResidentBlocks > 0)
inline constexpr int kMinResidentBlocks<Kernel> = Kernel::kMinResidentBlocks;

inline long global_index() { return static_cast<long>(block_index()) * kThreads + thread_index(); }

}  // namespace rote::gpu

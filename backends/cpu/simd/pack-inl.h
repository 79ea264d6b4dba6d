// A SIMD vector with the arithmetic that ops/elementwise/formulas.h needs, and vectorized loops
// over arrays.
#if defined(ROTE_CPU_PACK_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROTE_CPU_PACK_INL_H
#undef ROTE_CPU_PACK_INL_H
#else
#define ROTE_CPU_PACK_INL_H
#endif

#include "backends/cpu/simd/targets.h"
// After targets.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace rote::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
inline constexpr Index kLanes = hn::MaxLanes(hn::ScalableTag<T>());

/// Rounds `count` up to a multiple of the lane count.
template <class T>
constexpr Index round_up_to_lanes(Index count) {
  return ceil_div(count, kLanes<T>) * kLanes<T>;
}

template <class T>
inline constexpr T kInfinity = std::numeric_limits<T>::infinity();

template <class T>
struct Mask {
  hn::Mask<hn::ScalableTag<T>> raw;
};

template <class T>
struct Pack {
  using Tag = hn::ScalableTag<T>;
  using Raw = hn::Vec<Tag>;
  static constexpr bool kIsReal = std::is_floating_point_v<T>;
  static constexpr int kBits = 8 * sizeof(T);

  HWY_INLINE Pack() : raw(hn::Zero(Tag())) {}
  HWY_INLINE Pack(Raw lanes) : raw(lanes) {}
  /// Broadcasts a scalar to every lane.
  template <class N>
    requires std::is_arithmetic_v<N>
  HWY_INLINE Pack(N scalar) : raw(hn::Set(Tag(), static_cast<T>(scalar))) {}

  static HWY_INLINE Pack load(const T* from) { return hn::LoadU(Tag(), from); }
  HWY_INLINE void store(T* to) const { hn::StoreU(raw, Tag(), to); }
  HWY_INLINE auto sum() const {
    if constexpr (sizeof(T) == 1)
      return hn::ReduceSum(hn::ScalableTag<std::uint64_t>(), hn::SumsOf8(raw));
    else return hn::ReduceSum(Tag(), raw);
  }

  Raw raw;
};

/// A non-deduced Pack parameter, so that a scalar argument converts to it.
template <class T>
using PackArg = std::type_identity_t<Pack<T>>;

/// Integer division never traps: a zero divisor is treated as 1, and INT_MIN / -1 wraps around.
template <class Raw>
HWY_INLINE Raw quotient(Raw a, Raw b) {
  const hn::DFromV<Raw> tag;
  if constexpr (std::is_floating_point_v<hn::TFromV<Raw>>) {
    return hn::Div(a, b);
  } else {
    const auto negates = hn::Eq(b, hn::Set(tag, -1));
    const Raw safe = hn::IfThenElse(hn::Or(negates, hn::Eq(b, hn::Zero(tag))), hn::Set(tag, 1), b);
    if constexpr (sizeof(hn::TFromV<Raw>) == 8) {
      // Up to 2^52, a float64 quotient never rounds up to the next integer, and is much faster.
      const hn::Rebind<double, decltype(tag)> real_tag;
      if (hn::AllTrue(
              tag, hn::Eq(hn::ShiftRight<52>(hn::Or(hn::Abs(a), hn::Abs(safe))), hn::Zero(tag)))) {
        const auto ratio = hn::Div(hn::ConvertTo(real_tag, a), hn::ConvertTo(real_tag, safe));
        return hn::IfThenElse(negates, hn::Neg(a), hn::ConvertInRangeTo(tag, ratio));
      }
    }
    return hn::IfThenElse(negates, hn::Neg(a), hn::Div(a, safe));
  }
}

// Either operand may be a scalar.
#define ROTE_OPERATOR(Result, symbol, function)                                  \
  template <class T>                                                             \
  HWY_INLINE Result<T> operator symbol(Pack<T> a, PackArg<T> b) {                \
    return {function(a.raw, b.raw)};                                             \
  }                                                                              \
  template <class N, class T, class = std::enable_if_t<std::is_arithmetic_v<N>>> \
  HWY_INLINE Result<T> operator symbol(N a, Pack<T> b) {                         \
    return Pack<T>(a) symbol b;                                                  \
  }
ROTE_OPERATOR(Pack, +, hn::Add)
ROTE_OPERATOR(Pack, -, hn::Sub)
ROTE_OPERATOR(Pack, *, hn::Mul)
ROTE_OPERATOR(Pack, /, quotient)
ROTE_OPERATOR(Pack, &, hn::And)
ROTE_OPERATOR(Pack, |, hn::Or)
ROTE_OPERATOR(Pack, ^, hn::Xor)
ROTE_OPERATOR(Pack, <<, hn::Shl)
ROTE_OPERATOR(Pack, >>, hn::Shr)
ROTE_OPERATOR(Mask, <, hn::Lt)
ROTE_OPERATOR(Mask, >, hn::Gt)
ROTE_OPERATOR(Mask, <=, hn::Le)
#undef ROTE_OPERATOR

template <class T>
HWY_INLINE Mask<T> operator==(Pack<T> a, PackArg<T> b) {
  return {hn::Eq(a.raw, b.raw)};
}

template <class T>
HWY_INLINE Pack<T> operator-(Pack<T> x) {
  return hn::Neg(x.raw);
}

template <class T>
HWY_INLINE Mask<T> operator|(Mask<T> a, Mask<T> b) {
  return {hn::Or(a.raw, b.raw)};
}

template <class T>
HWY_INLINE Mask<T> operator&(Mask<T> a, Mask<T> b) {
  return {hn::And(a.raw, b.raw)};
}
template <class T>
HWY_INLINE Mask<T> operator!(Mask<T> a) {
  return {hn::Not(a.raw)};
}
template <class T>
HWY_INLINE bool any_of(Mask<T> a) {
  return !hn::AllFalse(hn::ScalableTag<T>(), a.raw);
}
template <class T>
HWY_INLINE Pack<T> select(Mask<T> condition, PackArg<T> if_true, PackArg<T> if_false) {
  return hn::IfThenElse(condition.raw, if_true.raw, if_false.raw);
}

template <class T>
HWY_INLINE Mask<T> is_nan(Pack<T> x) {
  if constexpr (Pack<T>::kIsReal) return {hn::IsNaN(x.raw)};
  else return x < x;
}

template <class T>
HWY_INLINE Pack<T> fma(Pack<T> a, PackArg<T> b, PackArg<T> c) {
  return hn::MulAdd(a.raw, b.raw, c.raw);
}

template <class T>
HWY_INLINE Pack<T> abs(Pack<T> x) {
  return hn::Abs(x.raw);
}

template <class T>
HWY_INLINE Pack<T> sqrt(Pack<T> x) {
  return hn::Sqrt(x.raw);
}

/// If one operand is NaN, the result may be either operand.
template <class T>
HWY_INLINE Pack<T> fast_max(Pack<T> a, PackArg<T> b) {
  return hn::Max(a.raw, b.raw);
}

template <class T>
HWY_INLINE Mask<T> is_infinite(Pack<T> x) {
  if constexpr (Pack<T>::kIsReal) return abs(x) == kInfinity<T>;
  else return x < x;
}

template <class T>
HWY_INLINE Pack<T> copysign(Pack<T> magnitude, PackArg<T> sign) {
  return hn::CopySign(magnitude.raw, sign.raw);
}

#define ROTE_ROUNDING(name, function)                           \
  template <class T>                                            \
  HWY_INLINE Pack<T> name(Pack<T> x) {                          \
    if constexpr (Pack<T>::kIsReal) return hn::function(x.raw); \
    else return x;                                              \
  }
ROTE_ROUNDING(floor, Floor)
ROTE_ROUNDING(ceil, Ceil)
ROTE_ROUNDING(trunc, Trunc)
ROTE_ROUNDING(rint, Round)
#undef ROTE_ROUNDING

/// An offset into arrays: a full pack, or the tail of `count` lanes.
template <class T, bool IsFull>
struct PackOffset {
  Index offset;
  Index count = kLanes<T>;

  HWY_INLINE Pack<T> load(const T* array) const {
    if constexpr (IsFull) return Pack<T>::load(array + offset);
    else return hn::LoadN(hn::ScalableTag<T>(), array + offset, count);
  }
  HWY_INLINE void store(T* array, PackArg<T> values) const {
    if constexpr (IsFull) values.store(array + offset);
    else hn::StoreN(values.raw, hn::ScalableTag<T>(), array + offset, count);
  }
  /// Returns `values`, with `neutral` in the lanes past the end.
  HWY_INLINE Pack<T> padded(PackArg<T> values, T neutral) const {
    if constexpr (IsFull) return values;
    else return select(Mask<T>{hn::FirstN(hn::ScalableTag<T>(), count)}, values, neutral);
  }
};

#define ROTE_INLINE_LAMBDA HWY_ATTR __attribute__((always_inline))

template <class T, class Body>
HWY_INLINE void for_each_pack(Index n, Body body) {
  Index i = 0;
#pragma GCC unroll 2
  for (; i + kLanes<T> <= n; i += kLanes<T>) body(PackOffset<T, true>{i});
  if (i < n) body(PackOffset<T, false>{i, n - i});
}

/// Zeroes a short array, for which the call overhead of `memset` would dominate.
template <class T>
HWY_INLINE void clear(T* array, Index count) {
  for_each_pack<T>(count, [=](auto at) ROTE_INLINE_LAMBDA { at.store(array, 0); });
}

/// Combines `term(at)` over `[begin, end)` lane by lane, with four independent accumulators for
/// instruction-level parallelism.
template <class T, class Term, class Combine>
HWY_INLINE Pack<T> fold_packs(Index begin, Index end, T neutral, Term term, Combine combine) {
  constexpr Index kStep = kLanes<T>;
  Pack<T> a = neutral;
  Index i = begin;
  if (end - i >= 4 * kStep) {
    Pack<T> b = a;
    Pack<T> c = a;
    Pack<T> d = a;
    for (; i + 4 * kStep <= end; i += 4 * kStep) {
      a = combine(a, term(PackOffset<T, true>{i}));
      b = combine(b, term(PackOffset<T, true>{i + kStep}));
      c = combine(c, term(PackOffset<T, true>{i + 2 * kStep}));
      d = combine(d, term(PackOffset<T, true>{i + 3 * kStep}));
    }
    a = combine(combine(a, b), combine(c, d));
  }
  for (; i + kStep <= end; i += kStep) a = combine(a, term(PackOffset<T, true>{i}));
  if (i == end) return a;
  const PackOffset<T, false> tail{i, end - i};
  return combine(a, tail.padded(term(tail), neutral));
}

template <class T>
using Wide = std::conditional_t<std::is_floating_point_v<T>, double, std::int64_t>;

template <class T>
HWY_INLINE void store_wide(Pack<T> values, Wide<T>* to) {
  if constexpr (std::same_as<T, Wide<T>>) {
    values.store(to);
  } else if constexpr (sizeof(T) == 1) {
    T bytes[kLanes<T>];
    values.store(bytes);
    for (Index i = 0; i < kLanes<T>; ++i) to[i] = bytes[i];
  } else {
    const hn::ScalableTag<Wide<T>> wide;
    hn::StoreU(hn::PromoteLowerTo(wide, values.raw), wide, to);
    hn::StoreU(hn::PromoteUpperTo(wide, values.raw), wide, to + kLanes<Wide<T>>);
  }
}

/// Sums each block in T and the block sums in 64 bits, which bounds the rounding error of a long
/// sum.
template <class T, class Term>
HWY_INLINE Wide<T> sum_over(Index n, Term term) {
  constexpr Index kBlock = 128 * kLanes<T>;
  const auto plus = [](Pack<T> a, Pack<T> b) ROTE_INLINE_LAMBDA { return a + b; };
  Wide<T> total = 0;
  for (Index begin = 0; begin < n; begin += kBlock) {
    total = hwy::AddWithWraparound<Wide<T>>(
        total, fold_packs<T>(begin, std::min(n, begin + kBlock), 0, term, plus).sum());
  }
  return total;
}

template <class T>
HWY_INLINE Wide<T> sum_array(const T* values, Index n) {
  return sum_over<T>(n, [=](auto at) ROTE_INLINE_LAMBDA { return at.load(values); });
}

}  // namespace rote::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

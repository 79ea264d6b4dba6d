// The <cmath> functions on packs. Most have an inline fast path for ordinary arguments and fall
// back to the C library lane by lane for special ones, so a result never depends on other lanes.
#if defined(ROTE_CPU_MATHS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROTE_CPU_MATHS_INL_H
#undef ROTE_CPU_MATHS_INL_H
#else
#define ROTE_CPU_MATHS_INL_H
#endif

#include <numbers>

#include "backends/cpu/simd/pack-inl.h"
#include "backends/cpu/simd/sleef-inl.h"
// After targets.h.
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace rote::cpu::HWY_NAMESPACE {

template <class T>
inline constexpr T kNan = std::numeric_limits<T>::quiet_NaN();

/// Selects one constant for float32 and another for float64.
template <class T>
constexpr T select_by_precision(double for_float, double for_double) {
  return static_cast<T>(sizeof(T) == 4 ? for_float : for_double);
}

template <class T, class Exact>
HWY_NOINLINE Pack<T> patch_special_lanes(Pack<T> fast_result, Mask<T> is_special, Exact exact,
                                         Pack<T> a, Pack<T> b) {
  T lanes[4][kLanes<T>];
  fast_result.store(lanes[0]);
  select(is_special, 1, 0).store(lanes[1]);
  a.store(lanes[2]);
  b.store(lanes[3]);
  for (Index i = 0; i < kLanes<T>; ++i) {
    if (lanes[1][i] != 0) lanes[0][i] = static_cast<T>(exact(lanes[2][i], lanes[3][i]));
  }
  return Pack<T>::load(lanes[0]);
}

/// Returns `fast_result`, with `exact(a, b)` in the lanes where `is_special` is set.
template <class T>
HWY_INLINE Pack<T> with_scalar_fallback(Pack<T> fast_result, Mask<T> is_special,
                                        double (*exact)(double, double), Pack<T> a,
                                        Pack<T> b = {}) {
  return HWY_UNLIKELY(any_of(is_special))
             ? patch_special_lanes(fast_result, is_special, exact, a, b)
             : fast_result;
}

template <class T, std::size_t Count>
HWY_INLINE Pack<T> polynomial(Pack<T> x, const T (&lowest_first)[Count]) {
  Pack<T> sum = lowest_first[Count - 1];
#pragma GCC unroll 16
  for (std::size_t i = Count - 1; i > 0; --i) sum = fma(sum, x, lowest_first[i - 1]);
  return sum;
}

struct BaseTwo {};

/// Represents exp(x) as 2^n (1 + rest). Fully inlined, this takes half the time of Highway's exp,
/// and propagates NaN.
template <class T>
class ExpParts {
 public:
  HWY_INLINE explicit ExpParts(Pack<T> x) : biased_(fma(x, std::numbers::log2e, kRounder)) {
    // Cody-Waite reduction: the high part of ln 2 has so few bits that its product with n is exact.
    constexpr double kHigh = kSingle ? 0x1.62e4p-1 : 0x1.62e42feep-1;
    constexpr auto kLow = static_cast<double>(std::numbers::ln2_v<long double> - kHigh);
    rest_ = evaluate_series(fma(n(), -kLow, fma(n(), -kHigh, x)));
  }
  /// Decomposes 2^x instead.
  HWY_INLINE ExpParts(Pack<T> x, BaseTwo) : biased_(x + kRounder) {
    rest_ = evaluate_series((x - n()) * std::numbers::ln2);
  }

  HWY_INLINE Pack<T> value() const { return scale_by_exponent(rest_ + 1); }
  /// Valid only where 2^n is representable.
  HWY_INLINE Pack<T> compute_expm1() const {
    const Pack<T> power = scale_by_exponent(1);
    return fma(rest_, power, power - 1);
  }

 private:
  // Taylor series whose next term is below 0.1 ULP for |r| <= ln 2 / 2. Odd and even terms are
  // summed in independent dependency chains.
  static HWY_INLINE Pack<T> evaluate_series(Pack<T> r) {
    constexpr int kDegree = kSingle ? 7 : 13;
    const Pack<T> square = r * r;
    Pack<T> odd = kInverseFactorials[kDegree];
    Pack<T> even = kInverseFactorials[kDegree - 1];
#pragma GCC unroll 8
    for (int power = kDegree - 2; power > 2; power -= 2) {
      odd = fma(odd, square, kInverseFactorials[power]);
      even = fma(even, square, kInverseFactorials[power - 1]);
    }
    return fma(fma(odd, r, even), square, r);
  }

  HWY_INLINE Pack<T> n() const { return biased_ - kRounder; }

  HWY_INLINE Pack<T> scale_by_exponent(Pack<T> x) const {
    if constexpr (HWY_TARGET <= HWY_AVX3) return hn::MulByFloorPow2(x.raw, n().raw);
    // Two factors, each in range even where exp(x) is subnormal or near the largest number.
    const auto half = hn::ShiftRight<1>(bits());
    return x * power_of_two(half) * power_of_two(hn::Sub(bits(), half));
  }

  using Bits = hn::RebindToUnsigned<hn::ScalableTag<T>>;
  static constexpr bool kSingle = sizeof(T) == 4;
  // Adding this rounds to an integer, and leaves n plus twice the exponent's bias in the low bits.
  static constexpr double kRounder = kSingle ? 0x1.8p23 + 254 : 0x1.8p52 + 2046;
  static constexpr auto kInverseFactorials = [] {
    std::array<double, 14> values = {1};
    for (std::size_t i = 1; i < values.size(); ++i)
      values[i] = values[i - 1] / static_cast<double>(i);
    return values;
  }();

  HWY_INLINE hn::Vec<Bits> bits() const { return hn::BitCast(Bits(), biased_.raw); }
  static HWY_INLINE Pack<T> power_of_two(hn::Vec<Bits> exponent) {
    return hn::BitCast(hn::ScalableTag<T>(),
                       hn::ShiftLeft<std::numeric_limits<T>::digits - 1>(exponent));
  }

  Pack<T> biased_;
  Pack<T> rest_;
};

// min(highest, x) that propagates a NaN in x: x86's min returns its second operand.
template <class T>
HWY_INLINE Pack<T> clamp_above(PackArg<T> highest, Pack<T> x) {
  if constexpr (HWY_ARCH_X86) return hn::Min(highest.raw, x.raw);
  return select(x > highest, highest, x);
}

template <class T>
HWY_INLINE Pack<T> saturate_exp(Pack<T> power, Pack<T> x, T lowest, T highest) {
  return select(x > highest, kInfinity<T>, hn::IfThenZeroElse((x < lowest).raw, power.raw));
}
template <class T>
HWY_INLINE Pack<T> exp(Pack<T> x) {
  return saturate_exp(ExpParts<T>(x).value(), x, select_by_precision<T>(-104, -746),
                      select_by_precision<T>(89, 710));
}
template <class T>
HWY_INLINE Pack<T> exp2(Pack<T> x) {
  return saturate_exp(ExpParts<T>(x, BaseTwo()).value(), x, select_by_precision<T>(-151, -1076),
                      select_by_precision<T>(129, 1025));
}
template <class T>
HWY_INLINE Pack<T> expm1(Pack<T> x) {
  const Pack<T> moderate = copysign(ExpParts<T>(select(x < -40, -40, x)).compute_expm1(), x);
  return any_of(x > 40) ? select(x > 40, exp(x), moderate) : moderate;
}

// Highway's log is defined for positive finite numbers only.
template <class T>
HWY_INLINE Pack<T> fix_log_special_cases(Pack<T> x, PackArg<T> if_ordinary) {
  return select(x > 0, select(x < kInfinity<T>, if_ordinary, x),
                select(x == 0, -kInfinity<T>, kNan<T>));
}
template <class T>
HWY_INLINE Pack<T> log(Pack<T> x) {
  return fix_log_special_cases(x, hn::Log(hn::ScalableTag<T>(), x.raw));
}
/// Compensates for the rounding error of 1 + x, to first order.
template <class T>
HWY_INLINE Pack<T> log1p(Pack<T> x) {
  const Pack<T> sum = 1 + x;
  return fix_log_special_cases(
      sum, copysign((x - (sum - 1)) / sum + hn::Log(hn::ScalableTag<T>(), sum.raw), x));
}
/// The exponent is split off first, so that powers of two are exact.
template <class T>
HWY_INLINE Pack<T> log2(Pack<T> x) {
  const hn::RebindToSigned<hn::ScalableTag<T>> signed_tag;
  constexpr int kFraction = std::numeric_limits<T>::digits - 1;
  const auto bits = hn::BitCast(signed_tag, x.raw);
  const auto power = hn::ShiftRight<kFraction>(
      hn::Sub(bits, hn::BitCast(signed_tag, Pack<T>(std::numbers::sqrt2 / 2).raw)));
  const Pack<T> exponent = hn::ConvertTo(hn::ScalableTag<T>(), power);
  const Pack<T> near_one =
      hn::BitCast(hn::ScalableTag<T>(), hn::Sub(bits, hn::ShiftLeft<kFraction>(power)));
  const Pack<T> fast_result =
      fma(Pack<T>(hn::Log(hn::ScalableTag<T>(), near_one.raw)), std::numbers::log2e, exponent);
  return with_scalar_fallback(
      fix_log_special_cases(x, fast_result), (x > 0) & (x < std::numeric_limits<T>::min()),
      [](double a, double) { return std::log2(a); }, x);
}

#define ROTE_FUNCTION(name, fast_result, is_special)                                \
  template <class T>                                                                \
  HWY_INLINE Pack<T> name(Pack<T> x) {                                              \
    [[maybe_unused]] const hn::ScalableTag<T> tag;                                  \
    return with_scalar_fallback<T>(                                                 \
        fast_result, is_special, [](double a, double) { return std::name(a); }, x); \
  }
ROTE_FUNCTION(sin, hn::Sin(tag, x.raw), !(abs(x) < 30000))
ROTE_FUNCTION(cos, hn::Cos(tag, x.raw), !(abs(x) < 30000))
ROTE_FUNCTION(atan, hn::Atan(tag, x.raw), !(abs(x) < kInfinity<T>))
ROTE_FUNCTION(asinh, copysign(log1p(abs(x) + x * x / (1 + sqrt(fma(x, x, 1)))), x), abs(x) > 1e18)
ROTE_FUNCTION(acosh, select(x < 1, kNan<T>, log1p(x - 1 + sqrt((x - 1) * (x + 1)))), x > 1e18)
ROTE_FUNCTION(sinh, copysign(0.5 * (expm1(abs(x)) + expm1(abs(x)) / (expm1(abs(x)) + 1)), x),
              abs(x) > 80)
ROTE_FUNCTION(cosh, 0.5 * exp(abs(x)) + 0.5 / exp(abs(x)), abs(x) > 80)
ROTE_FUNCTION(tgamma, sleef_tgamma(x), x < select_by_precision<T>(-33, -168))

#undef ROTE_FUNCTION

/// SLEEF selects one range reduction for a whole vector, by its largest lane. So each call gets
/// only the lanes of one of its ranges.
template <class T>
HWY_INLINE Pack<T> tan(Pack<T> x) {
  const Mask<T> is_small = abs(x) < select_by_precision<T>(62.5, 15);
  const Pack<T> small_result = sleef_tan(select(is_small, x, 0));
  if (HWY_LIKELY(!any_of(!is_small))) return small_result;
  const Mask<T> is_moderate = abs(x) < select_by_precision<T>(39000, 1e6);
  return with_scalar_fallback<T>(
      select(is_small, small_result, sleef_tan(select(is_moderate, x, 0))), !is_moderate,
      [](double a, double) { return std::tan(a); }, x);
}

template <class T>
HWY_INLINE Pack<T> asin(Pack<T> x) {
  return select(abs(x) <= 1, hn::Asin(hn::ScalableTag<T>(), x.raw), kNan<T>);
}
template <class T>
HWY_INLINE Pack<T> acos(Pack<T> x) {
  return select(abs(x) <= 1, hn::Acos(hn::ScalableTag<T>(), x.raw), kNan<T>);
}
template <class T>
HWY_INLINE Pack<T> atanh(Pack<T> x) {
  return copysign(0.5 * log1p(2 * abs(x) / (1 - abs(x))), x);
}
// From e = exp(2 |x|) - 1, which keeps its precision near zero.
template <class T>
HWY_INLINE Pack<T> tanh(Pack<T> x) {
  const Pack<T> e = ExpParts<T>(clamp_above<T>(40, abs(x + x))).compute_expm1();
  return hn::CopySignToAbs((e / (e + 2)).raw, x.raw);
}

template <class T>
HWY_INLINE Pack<T> hypot(Pack<T> a, PackArg<T> b) {
  const Pack<T> squares = fma(a, a, b * b);
  const Mask<T> is_special =
      ((squares < 1e-30) & (abs(a) + abs(b) > 0)) | !(squares < kInfinity<T>);
  return with_scalar_fallback(
      sqrt(squares), is_special, [](double x, double y) { return std::hypot(x, y); }, a, b);
}

/// With a fused multiply-add, the remainder of a quotient that T holds exactly is exact too.
template <class T>
HWY_INLINE Pack<T> fmod(Pack<T> a, PackArg<T> b) {
  if constexpr (Pack<T>::kIsReal) {
    const Pack<T> truncated = trunc(abs(a / b));
    const Pack<T> rest = fma(-truncated, abs(b), abs(a));
    const Mask<T> is_special =
        (truncated > (HWY_NATIVE_FMA != 0 ? select_by_precision<T>(0x1p22, 0x1p51) : 2)) |
        is_infinite(b);
    return with_scalar_fallback(
        copysign(select(rest < 0, rest + abs(b), rest), a), is_special,
        [](double x, double y) { return std::fmod(x, y); }, a, b);
  } else {
    return a - a / b * b;
  }
}

/// Evaluates `function` in float64. Where the extra precision suffices, a plain formula is faster
/// than SLEEF's double-float arithmetic.
template <class Function, class... Packs>
HWY_INLINE Pack<float> evaluate_in_double(Function function, Packs... x) {
  const hn::ScalableTag<double> wide;
  const hn::Half<hn::ScalableTag<float>> half;
  return hn::Combine(
      hn::ScalableTag<float>(),
      hn::DemoteTo(half, function(Pack<double>(hn::PromoteUpperTo(wide, x.raw))...).raw),
      hn::DemoteTo(half, function(Pack<double>(hn::PromoteLowerTo(wide, x.raw))...).raw));
}

HWY_INLINE Pack<double> lgamma(Pack<double> x) { return sleef_lgamma(x); }

/// Stirling's series at x + 6, shifted back by the recurrence relation.
HWY_INLINE Pack<float> lgamma(Pack<float> x) {
  const Pack<float> fast_result = evaluate_in_double(
      [](Pack<double> a) ROTE_INLINE_LAMBDA {
        constexpr double kSeries[] = {1.0 / 12, -1.0 / 360, 1.0 / 1260, -1.0 / 1680, 1.0 / 1188};
        const Pack<double> z = a + 6;
        const Pack<double> r = 1 / z;
        const Pack<double> ends = a * (a + 5);
        return fma(z - 0.5, log(z), fma(r, polynomial(r * r, kSeries), 0.9189385332046728 - z)) -
               log(ends * (ends + 4) * (ends + 6));
      },
      x);
  const Mask<float> is_special = (x == 1) | (x == 2) | !((x > 0) & (x < kInfinity<float>));
  return any_of(is_special) ? select(is_special, sleef_lgamma(x), fast_result) : fast_result;
}

/// Common exponents use multiplications and square roots.
template <class T>
HWY_INLINE Pack<T> pow(Pack<T> a, PackArg<T> b) {
  if (!any_of(!((b == 2) | (b == 1)))) return select(b == 2, a * a, a);
  Pack<T> result = select(b == 2, a * a, select(b == 3, a * a * a, select(b == 1, a, 1)));
  Mask<T> is_pending = !((b == 2) | (b == 3) | (b == 1) | (b == 0));
  if (!any_of(is_pending)) return result;
  const auto resolve_lanes = [&](Mask<T> lanes, auto value) ROTE_INLINE_LAMBDA {
    if (any_of(lanes)) result = select(lanes, value(), result);
    is_pending = is_pending & !lanes;
  };
  resolve_lanes((b == 0.5) & (0 <= a), [&]() ROTE_INLINE_LAMBDA { return sqrt(abs(a)); });
  resolve_lanes((b == -0.5) & (0 <= a), [&]() ROTE_INLINE_LAMBDA { return 1 / sqrt(abs(a)); });
  resolve_lanes(b == -1, [&]() ROTE_INLINE_LAMBDA { return 1 / a; });
  if constexpr (sizeof(T) == 4) {
    resolve_lanes(is_pending & (a > 0) & (a + abs(b) < kInfinity<T>), [&]() ROTE_INLINE_LAMBDA {
      return evaluate_in_double(
          [](Pack<double> x, Pack<double> y)
              ROTE_INLINE_LAMBDA { return exp(y * hn::Log(hn::ScalableTag<double>(), x.raw)); },
          a, b);
    });
  }
  resolve_lanes(is_pending, [&]() ROTE_INLINE_LAMBDA { return sleef_pow(a, b); });
  return result;
}

/// The normal distribution's tail beyond |x| is exp(-x^2 / 2) t P(t) with t = 1 / (1 + 0.3 |x|). P
/// is a minimax fit up to where the tail underflows, with a relative error of 1.7e-7.
HWY_INLINE Pack<float> tail_factor(Pack<float> t) {
  constexpr float kP[] = {0.119632004F,   0.120712185F, 0.100175597F,  0.127693084F,
                          -0.0520367906F, 0.204560112F, -0.156160554F, 0.0354242804F};
  return t * polynomial(t, kP);
}
HWY_INLINE Pack<float> normal_cdf(Pack<float> x) {
  const Pack<float> tail = exp(-0.5 * (x * x)) * tail_factor(1 / fma(abs(x), 0.3F, 1));
  return select(x < 0, tail, 1 - tail);
}
HWY_INLINE Pack<double> normal_cdf(Pack<double> x) { return 0.5 * erfc(x / -std::numbers::sqrt2); }

/// x^2 is split into high and low parts, so that exp does not amplify its rounding error.
HWY_INLINE Pack<float> erfc(Pack<float> x) {
  const Pack<float> size = select(abs(x) > 11, 11, abs(x));
  const Pack<float> high = rint(size * 256) * (1.0 / 256);
  const Pack<float> low = (high - size) * (high + size);
  constexpr float kExp[] = {1, 1, 1.0F / 2, 1.0F / 6, 1.0F / 24};
  const Pack<float> tail = 2 * tail_factor(1 / fma(size, 0.3 * std::numbers::sqrt2, 1)) *
                           polynomial(low, kExp) * exp(-high * high);
  return select(x < 0, 2 - tail, tail);
}
/// For |x| <= 1, erf(x) = x + x P(x^2), where P is a minimax fit.
HWY_INLINE Pack<float> erf(Pack<float> x) {
  constexpr float kP[] = {0.128379166F,   -0.37612626F,     0.112835854F,   -0.026853811F,
                          0.00518832728F, -0.000801019021F, 7.85385055e-05F};
  const Pack<float> small = fma(x, polynomial(x * x, kP), x);
  return any_of(abs(x) > 1)
             ? select(abs(x) > 1,
                      copysign(1 - 2 * exp(-x * x) *
                                       tail_factor(1 / fma(abs(x), 0.3 * std::numbers::sqrt2, 1)),
                               x),
                      small)
             : small;
}

}  // namespace rote::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

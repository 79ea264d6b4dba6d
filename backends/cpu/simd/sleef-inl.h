// SLEEF's functions on packs. Its header declares a vector width only if the whole file is compiled
// for that width, so those of each target are declared here.
#if defined(ROTE_CPU_SLEEF_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROTE_CPU_SLEEF_INL_H
#undef ROTE_CPU_SLEEF_INL_H
#else
#define ROTE_CPU_SLEEF_INL_H
#endif

#include "backends/cpu/simd/pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rote::cpu::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX3
#define ROTE_SINGLE(name, ulp) Sleef_##name##f16_##ulp##avx512f
#define ROTE_DOUBLE(name, ulp) Sleef_##name##d8_##ulp##avx512f
#elif HWY_TARGET == HWY_AVX2
#define ROTE_SINGLE(name, ulp) Sleef_##name##f8_##ulp##avx2
#define ROTE_DOUBLE(name, ulp) Sleef_##name##d4_##ulp##avx2
#else
#define ROTE_SINGLE(name, ulp) Sleef_##name##f4_##ulp
#define ROTE_DOUBLE(name, ulp) Sleef_##name##d2_##ulp
#endif

template <class T>
using Native = decltype(Pack<T>::Raw::raw);

#define ROTE_UNARY(name, T, symbol)       \
  extern "C" Native<T> symbol(Native<T>); \
  HWY_INLINE Pack<T> name(Pack<T> x) { return Pack<T>::Raw{symbol(x.raw.raw)}; }
#define ROTE_BINARY(name, T, symbol)                   \
  extern "C" Native<T> symbol(Native<T>, Native<T>);   \
  HWY_INLINE Pack<T> name(Pack<T> a, Pack<T> b) {      \
    return Pack<T>::Raw{symbol(a.raw.raw, b.raw.raw)}; \
  }
#define ROTE_BOTH(DEFINE, name, sleef_name, ulp)    \
  DEFINE(name, float, ROTE_SINGLE(sleef_name, ulp)) \
  DEFINE(name, double, ROTE_DOUBLE(sleef_name, ulp))

// NOLINTBEGIN(readability-identifier-naming)
ROTE_BOTH(ROTE_UNARY, cbrt, cbrt, u10)
ROTE_BOTH(ROTE_UNARY, log10, log10, u10)
ROTE_BOTH(ROTE_UNARY, sleef_tan, tan, u35)
ROTE_BOTH(ROTE_UNARY, sleef_tgamma, tgamma, u10)
ROTE_BOTH(ROTE_UNARY, sleef_lgamma, lgamma, u10)
ROTE_BOTH(ROTE_BINARY, atan2, atan2, u35)
ROTE_BOTH(ROTE_BINARY, sleef_pow, pow, u10)
ROTE_UNARY(erf, double, ROTE_DOUBLE(erf, u10))
ROTE_UNARY(erfc, double, ROTE_DOUBLE(erfc, u15))
// NOLINTEND(readability-identifier-naming)

#undef ROTE_SINGLE
#undef ROTE_DOUBLE
#undef ROTE_UNARY
#undef ROTE_BINARY
#undef ROTE_BOTH

}  // namespace rote::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

#include "rote/dtype.h"

#include <hwy/base.h>

#include <cmath>
#include <limits>
#include <ostream>

#include "base/fail.h"

namespace rote {

template <Dtype Format>
Float16<Format>::Float16(float value) {
  if constexpr (Format == kFloat16)
    bits = hwy::BitCastScalar<std::uint16_t>(hwy::F16FromF32(value));
  else bits = hwy::BitCastScalar<std::uint16_t>(hwy::BF16FromF32(value));
}

template <Dtype Format>
Float16<Format>::operator float() const {
  if constexpr (Format == kFloat16)
    return hwy::F32FromF16(hwy::BitCastScalar<hwy::float16_t>(bits));
  else return hwy::F32FromBF16(hwy::BitCastScalar<hwy::bfloat16_t>(bits));
}

template struct Float16<kFloat16>;
template struct Float16<kBFloat16>;

double DtypeTraits::get_max_finite() const {
  return std::ldexp(1 - std::ldexp(1.0, -digits), max_exponent);
}

std::string to_string(Dtype dtype) { return get_traits(dtype).name; }

std::ostream& operator<<(std::ostream& out, Dtype dtype) { return out << to_string(dtype); }

bool Scalar::fits(Dtype dtype) const {
  return visit_dtype(dtype, [&]<class T>(T) {
    if constexpr (std::is_integral_v<T> && !std::same_as<T, bool>) {
      using Limits = std::numeric_limits<T>;
      if (!isFloatingPoint()) return integer_ >= Limits::min() && integer_ <= Limits::max();
      return std::trunc(floating_) >= static_cast<double>(Limits::min()) &&
             floating_ < std::ldexp(1.0, Limits::digits);
    } else {
      static const double max_finite = get_traits(dtype_of<T>()).get_max_finite();
      return dtype == kBool || std::abs(toDouble()) <= max_finite || !std::isfinite(toDouble());
    }
  });
}

void Scalar::require_fit(Dtype dtype) const {
  if (!fits(dtype)) fail("{} does not fit in {}", *this, dtype);
}

std::string to_string(const Scalar& value) {
  if (value.type() == kBool) return value.toBool() ? "true" : "false";
  return value.isFloatingPoint() ? formatted("{}", value.toDouble())
                                 : formatted("{}", value.toLong());
}

std::ostream& operator<<(std::ostream& out, const Scalar& value) { return out << to_string(value); }

}  // namespace rote

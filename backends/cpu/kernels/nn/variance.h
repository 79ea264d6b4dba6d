// The variance of a norm layer, whose squares may leave the range of T.
#pragma once

#include <cmath>

#include "backends/common/square_sum.h"

namespace rote::cpu {

/// Returns 1 if `variance`, from squares in T, is accurate. Otherwise returns the power of two by
/// which to multiply the deviations for a second pass.
template <class T>
T choose_deviation_scale(double variance, double eps) {
  if (variance > kMaxSquareSum<T>) return kSquareDownscale<T>;
  return variance + eps < kMinSquareSum<T> ? 1 / kSquareDownscale<T> : 1;
}

/// `scaled_variance` is that of the deviations times `scale`.
inline double compute_inverse_std(double scaled_variance, double scale, double eps) {
  return scale / std::sqrt(scaled_variance + eps * scale * scale);
}

}  // namespace rote::cpu

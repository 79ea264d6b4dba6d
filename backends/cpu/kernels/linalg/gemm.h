// Rote's native GEMM: for small sizes, for float64, and for use inside other kernels.
#pragma once

#include "backends/cpu/loops/tile.h"

namespace rote::cpu {

/// Above this k, partial products are added in float64.
inline constexpr Index kMaxUnslicedDepth = 1 << 15;

/// c = addend + scale * a b, where a is m by k and b is k by n.
template <class T>
struct Gemm {
  Index m;
  Index n;
  Index k;
  Matrix<const T> a;
  Matrix<const T> b;
  Matrix<T> c;  ///< One of its strides is 1.
  /// Null, `c` itself, or a row or column that is broadcast with a stride of 0.
  Matrix<const T> addend = {};
  T scale = 1;
};

void gemm(const Gemm<float>& problem);
void gemm(const Gemm<double>& problem);

/// Runs on multiple threads if that is faster. The result equals that of `gemm`.
void parallel_gemm(const Gemm<float>& problem);
void parallel_gemm(const Gemm<double>& problem);

/// The work of a GEMM, in Cost units.
constexpr Index gemm_units(Index m, Index n, Index k) { return m * n * (k + 8) / 8; }

}  // namespace rote::cpu

// cumsum and cumprod. Each thread or warp scans one chunk of a line, so the order is deterministic.
#pragma once

#include "backends/cuda/device/slices.h"

namespace rote::gpu {

/// Arrays: output, input, and the scanned chunk totals if there are several chunks. With
/// `OnlyTotals` the output receives each chunk's own total.
template <class F, class Total, class Out, class In, bool OnlyTotals>
struct Scan {
  static void run(const Slices& slices, const Arrays& arrays, const Index3d& coord) {
    const long length = (slices.size + slices.count - 1) / slices.count;
    const long end = coord.i + 1 < slices.count ? (coord.i + 1) * length : slices.size;
    Value<Total> total = kSame<F, mul_formula> ? 1 : 0;
    if (!OnlyTotals && coord.i > 0) total = arrays.at<Total>(2)[coord.flat - slices.inner];
    for (long along = coord.i * length; along < end; ++along) {
      total =
          F::value(total, Value<Total>(cast<Total>(arrays.at<In>(1)[coord.offset(slices, along)])));
      if constexpr (!OnlyTotals)
        arrays.at<Out>(0)[coord.offset(slices, along)] = cast<Out>(total.raw);
    }
    if constexpr (OnlyTotals) arrays.at<Out>(0)[coord.flat] = total.raw;
  }
};

/// `Scan` for contiguous lines, with one warp per chunk. `coord.inner` is the lane.
template <class F, class Total, class Out, class In, bool OnlyTotals>
struct WarpScan {
  static constexpr int kRun = 4;  // Consecutive elements per thread.

  static void run(const Slices& slices, const Arrays& arrays, const Index3d& coord) {
    const Value<Total> identity = kSame<F, mul_formula> ? 1 : 0;
    const long length = (slices.size + slices.count - 1) / slices.count;
    const long end = coord.i + 1 < slices.count ? (coord.i + 1) * length : slices.size;
    const In* input = arrays.at<In>(1) + coord.outer * slices.size;
    const long chunk = coord.flat / kWarp;
    Value<Total> total = !OnlyTotals && coord.i > 0 ? arrays.at<Total>(2)[chunk - 1] : identity.raw;
    for (long start = coord.i * length; start < end; start += kRun * kWarp) {
      const long first = start + coord.inner * kRun;
      Value<Total> own[kRun];
      ROTE_UNROLL
      for (int k = 0; k < kRun; ++k)
        own[k] = first + k < end ? cast<Total>(input[first + k]) : identity.raw;
      ROTE_UNROLL
      for (int k = 1; k < kRun; ++k) own[k] = F::value(own[k - 1], own[k]);
      Value<Total> before = total;
      Value<Total> group = own[kRun - 1];
      ROTE_UNROLL
      for (int mask = 1; mask < kWarp; mask *= 2) {
        const Value<Total> other = shuffle_xor(group.raw, mask);
        if ((coord.inner & mask) != 0) before = F::value(before, other);
        group = F::value(group, other);
      }
      total = F::value(total, group);
      ROTE_UNROLL
      for (int k = 0; k < kRun; ++k) {
        if (!OnlyTotals && first + k < end)
          arrays.at<Out>(0)[coord.outer * slices.size + first + k] =
              cast<Out>(F::value(before, own[k]).raw);
      }
    }
    if (OnlyTotals && coord.inner == 0) arrays.at<Total>(0)[chunk] = total.raw;
  }
};

}  // namespace rote::gpu

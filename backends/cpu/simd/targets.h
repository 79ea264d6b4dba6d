// Include this before Highway in each SIMD source file. Such a file is compiled once per target,
// and selects one at run time with ROTE_BEST_TARGET.
#pragma once

// On x86 the baseline, AVX2 and AVX-512 suffice. Pack cannot hold the sizeless vectors of SVE or
// RVV.
#define HWY_DISABLED_TARGETS                                                                       \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_ALL_SVE | \
   HWY_RVV | HWY_NEON_BF16)

#include <hwy/detect_targets.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>

#include "backends/cpu/runtime/kernels.h"
#include "base/fail.h"
#include "base/pool.h"

#define ROTE_IF_USABLE(target, function, otherwise)                                         \
  ((HWY_TARGETS & get_usable_targets() & HWY_##target) != 0 ? HWY_CHOOSE_##target(function) \
                                                            : (otherwise))

/// The address of the best version of `function` for this CPU.
#define ROTE_BEST_TARGET(function) \
  ROTE_IF_USABLE(AVX3, function, ROTE_IF_USABLE(AVX2, function, &HWY_STATIC_DISPATCH(function)))

/// Runs the best version of the file's `attach_kernels` when the library loads.
#define ROTE_ATTACH_KERNELS                                                           \
  namespace rote::cpu {                                                               \
  [[maybe_unused]] const bool kAttached = (ROTE_BEST_TARGET(attach_kernels)(), true); \
  }

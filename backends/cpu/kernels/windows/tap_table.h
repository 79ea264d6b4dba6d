#pragma once

#include <vector>

#include "backends/common/kernels.h"
#include "ops/nn/windows/resample.h"

namespace rote::cpu {

/// Each result is a weighted sum over its range of taps.
struct TapTable {
  /// Windows share their taps, so that the table's size does not depend on the window's.
  enum class Kind : std::uint8_t {
    Listed,             ///< Tap t reads source `sources[t]`, with weight `weights[t]`.
    Windows,            ///< Tap t of result i reads source t, with weight `weights[i]`.
    TransposedWindows,  ///< Tap t reads source t, with weight `weights[t]`.
  };

  Kind kind = Kind::Listed;
  std::vector<geometry::Range<Index>> ranges;
  std::vector<Index> sources;
  std::vector<double> weights;
};

/// `axis` counts from `attrs.dim`.
TapTable create_tap_table(const ResampleAttrs& attrs, std::size_t axis);

}  // namespace rote::cpu

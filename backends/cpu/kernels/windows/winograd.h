// Convolution with 3x3 filters and stride 1, by Winograd's F(2x2, 3x3): 16 multiplications per tile
// of four outputs, instead of 36. The only coefficients are 1 and 1/2, so the rounding error is
// close to that of direct convolution, and each output depends only on its own window. Larger tiles
// have neither property.
#pragma once

#include "backends/cpu/loops/tile.h"

namespace rote::cpu::winograd {

/// The sizes of dense channels-last images.
struct Images {
  Index count;
  Index height;
  Index width;
  Index channels;
};

/// An [input channels, output channels] matrix for each of the nine taps, in row-major order.
template <class T>
struct Filters {
  Matrix<T> first_tap;
  Index tap_stride;
  bool is_reversed = false;  ///< The last tap comes first.
};

/// The padding is implied by the sizes.
struct Shapes {
  Images input;
  Images output;
};

// Both functions return false, leaving their outputs unspecified, if only direct convolution is
// correct: when a result is not finite (infinities cancel in the transforms), or when a weight is
// zero (a masked input must not leak).

[[nodiscard]] bool convolve(const Shapes& shapes, const float* input, Filters<const float> filters,
                            const float* bias, float* output);

/// Either result may be null.
[[nodiscard]] bool compute_filter_gradients(const Shapes& shapes, const float* input,
                                            const float* grad, Filters<float> filters, float* bias);

}  // namespace rote::cpu::winograd

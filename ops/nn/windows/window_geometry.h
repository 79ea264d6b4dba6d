// Which inputs a window reads along one axis, and which windows read an input. The CPU's kernels
// and the GPU's both include this file, so it uses no library. `I` is the kernel's index type.
#pragma once

#include "ops/divisor.h"

namespace rote::geometry {

template <class T>
constexpr T get_min(T a, T b) {
  return a < b ? a : b;
}

template <class T>
constexpr T get_max(T a, T b) {
  return a < b ? b : a;
}

/// Half-open, and empty if `end <= begin`.
template <class I>
struct Range {
  I begin = 0;
  I end = 1;
};

/// Tap k reads input `origin + k * dilation`. The range holds the taps that are not in the padding.
template <class I>
struct Window : Range<I> {
  I origin = 0;
};

/// Adaptive windows divide the input evenly, and follow from the two sizes alone.
struct AxisWindows {
  Divisor input_size = {};
  Divisor output_size = {};
  Divisor stride = {};
  Divisor dilation = {};
  long kernel_size = 1;
  long padding = 0;

  /// The input index that a tap of a sliding window reads. An index outside the axis is padding.
  template <class I>
  I get_input(I output, I tap) const {
    return output * static_cast<I>(stride.value) - static_cast<I>(padding) +
           tap * static_cast<I>(dilation.value);
  }

  template <bool IsAdaptive = false, class I>
  Window<I> get_window(I output) const {
    const auto size = static_cast<I>(input_size.value);
    if constexpr (IsAdaptive) {
      const I origin = output_size.divide<I>(output * size);
      return {{0, output_size.divide_up<I>((output + 1) * size) - origin}, origin};
    } else {
      const I origin = get_input<I>(output, 0);
      return {{dilation.divide_up<I>(-origin),
               get_min<I>(kernel_size, dilation.divide_up<I>(size - origin))},
              origin};
    }
  }

  /// The outputs whose windows span `input`. A dilated window may span it without reading it.
  template <bool IsAdaptive = false, class I>
  Range<I> get_covering_windows(I input) const {
    const auto count = static_cast<I>(output_size.value);
    if constexpr (IsAdaptive) {
      return {input_size.divide<I>(input * count), input_size.divide_up<I>((input + 1) * count)};
    } else {
      const I padded = input + static_cast<I>(padding);
      const I last_offset = static_cast<I>(kernel_size - 1) * static_cast<I>(dilation.value);
      return {stride.divide_up<I>(padded - last_offset),
              get_min<I>(count, stride.divide(padded) + 1)};
    }
  }

  /// The tap of a covering window that reads `input`, or -1.
  template <class I>
  I find_tap(I output, I input) const {
    I tap = input - get_input<I>(output, 0);
    return dilation.extract_remainder(tap) == 0 ? tap : -1;
  }

  /// The output whose `tap` reads `input`, or -1.
  template <class I>
  I find_output(I input, I tap) const {
    I output = input - get_input<I>(0, tap);
    return output >= 0 && stride.extract_remainder(output) == 0 && output < output_size.value
               ? output
               : -1;
  }
};

}  // namespace rote::geometry

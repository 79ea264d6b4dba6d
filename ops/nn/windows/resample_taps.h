// The weights of average pooling and interpolation along one axis. The CPU tabulates them, and the
// GPU evaluates them in its kernel, so this file uses no library.
#pragma once

#include "ops/nn/windows/window_geometry.h"

namespace rote::geometry {

enum class ResampleMethod : long {
  WindowSum,
  WindowMean,
  WindowMeanInside,
  Area,
  Nearest,
  NearestExact,
  Linear,
  Cubic
};

struct ResampleAxis : AxisWindows {
  double step = 1;
  double inverse_step = 1;  ///< 0 if `step` is 0.
  long divisor = 1;         ///< Used by WindowSum.
  bool align_corners = false;
};

/// The input range and weights of one output. Indices outside the axis are clamped to the nearest
/// edge.
template <ResampleMethod Method, class I, class Real>
class OutputTaps : public Range<I> {
 public:
  /// The number of taps, or 0 if it is not constant.
  static constexpr int kCount = Method <= ResampleMethod::Area           ? 0
                                : Method <= ResampleMethod::NearestExact ? 1
                                : Method == ResampleMethod::Linear       ? 2
                                                                         : 4;

  OutputTaps(const ResampleAxis& axis, I output) {
    if constexpr (kCount == 0) {
      const Window<I> window = axis.get_window<Method == ResampleMethod::Area>(output);
      this->begin = window.origin + window.begin;
      this->end = window.origin + window.end;
      if constexpr (Method == ResampleMethod::WindowSum) {
        parameter_ = 1 / static_cast<Real>(axis.divisor);
      } else if constexpr (Method == ResampleMethod::WindowMean) {
        const I padded_end = static_cast<I>(axis.input_size.value + axis.padding);
        parameter_ =
            1 / static_cast<Real>(get_min<I>(axis.kernel_size, padded_end - window.origin));
      } else {
        parameter_ = 1 / static_cast<Real>(window.end - window.begin);
      }
    } else if constexpr (kCount == 1) {
      // Computed in float32, to select the same neighbour as PyTorch.
      const float position = Method == ResampleMethod::Nearest
                                 ? static_cast<float>(output)
                                 : static_cast<float>(2 * output + 1) / 2;
      this->begin = static_cast<I>(position * static_cast<float>(axis.step));
      this->end = this->begin + 1;
    } else {
      const auto position = static_cast<double>(output);
      const double centre = axis.align_corners ? position * axis.step
                                               : get_max((position + 0.5) * axis.step - 0.5,
                                                         kCount == 4 ? -1.0 : 0.0);
      const I below = centre < 0 ? -1 : static_cast<I>(centre);
      this->begin = below - kLeadingCount;
      this->end = this->begin + kCount;
      parameter_ = static_cast<Real>(centre - static_cast<double>(below));
    }
  }

  /// The weight of input `begin + tap`.
  Real get_weight(I tap) const {
    if constexpr (kCount <= 1) {
      return parameter_;
    } else {
      const Real offset = parameter_ - static_cast<Real>(tap - kLeadingCount);
      const Real d = get_max(offset, -offset);
      // Keys' cubic convolution kernel, with PyTorch's constant.
      constexpr Real kA = -0.75;
      return kCount == 2 ? 1 - d
             : d <= 1    ? ((kA + 2) * d - (kA + 3)) * d * d + 1
                         : ((kA * d - 5 * kA) * d + 8 * kA) * d - 4 * kA;
    }
  }

 private:
  static constexpr int kLeadingCount = kCount == 4 ? 1 : 0;

  Real parameter_ = 1;  // The common weight, or the fractional part of the output's position.
};

template <class I>
I clamp_to_input(const ResampleAxis& axis, I input) {
  return get_max<I>(0, get_min<I>(input, axis.input_size.value - 1));
}

/// The outputs that read one input: a column of the matrix whose rows are OutputTaps.
template <ResampleMethod Method, class I, class Real>
class InputTaps : public Range<I> {
  using Row = OutputTaps<Method, I, Real>;

 public:
  static constexpr int kCount = 0;

  InputTaps(const ResampleAxis& axis, I input) : axis_(axis), input_(input) {
    if constexpr (Row::kCount == 0) {
      Range<I>::operator=(axis.get_covering_windows<Method == ResampleMethod::Area>(input));
    } else {
      const bool is_last = input == static_cast<I>(axis.input_size.value) - 1;
      this->begin = input == 0 ? 0 : find_first_output(input - Row::kCount + 1);
      this->end = is_last ? static_cast<I>(axis.output_size.value) : find_first_output(input + 1);
    }
  }

  /// The weight of this input in output `begin + tap`.
  Real get_weight(I tap) const {
    const Row row(axis_, this->begin + tap);
    if constexpr (Row::kCount <= 1) {
      return row.get_weight(0);
    } else {
      Real weight = 0;
      for (int k = 0; k < Row::kCount; ++k)
        weight += clamp_to_input<I>(axis_, row.begin + k) == input_ ? row.get_weight(k) : 0;
      return weight;
    }
  }

 private:
  // The first output whose taps begin at `input` or later. The estimate only shortens the search.
  I find_first_output(I input) const {
    const auto count = static_cast<I>(axis_.output_size.value);
    const double centre = static_cast<double>(input) + (Row::kCount == 4 ? 1 : 0) +
                          (Row::kCount > 1 && !axis_.align_corners ? 0.5 : 0);
    I output = static_cast<I>(
        get_max(0.0, get_min(centre * axis_.inverse_step, static_cast<double>(count))));
    while (output > 0 && Row(axis_, output - 1).begin >= input) --output;
    while (output < count && Row(axis_, output).begin < input) ++output;
    return output;
  }

  const ResampleAxis& axis_;
  I input_;
};

}  // namespace rote::geometry

#include "backends/cpu/kernels/windows/tap_table.h"

#include <array>

namespace rote::cpu {
namespace {

template <geometry::ResampleMethod Method>
TapTable tabulate_windows(const geometry::ResampleAxis& axis, bool is_transposed) {
  TapTable table;
  table.kind = is_transposed ? TapTable::Kind::TransposedWindows : TapTable::Kind::Windows;
  table.ranges.resize((is_transposed ? axis.input_size : axis.output_size).value);
  table.weights.resize(axis.output_size.value);
  for (Index output = 0; output < axis.output_size.value; ++output) {
    const geometry::OutputTaps<Method, Index, double> taps(axis, output);
    table.weights[output] = taps.get_weight(0);
    if (!is_transposed) table.ranges[output] = {taps.begin, taps.end};
  }
  for (Index input = 0; is_transposed && input < axis.input_size.value; ++input) {
    const geometry::InputTaps<Method, Index, double> taps(axis, input);
    table.ranges[input] = {taps.begin, std::max(taps.begin, taps.end)};
  }
  return table;
}

// A counting sort by the element that each tap is written to.
template <geometry::ResampleMethod Method>
TapTable tabulate_taps(const geometry::ResampleAxis& axis, bool is_transposed) {
  const auto for_each_tap = [&](const auto& visit) {
    for (Index output = 0; output < axis.output_size.value; ++output) {
      const geometry::OutputTaps<Method, Index, double> taps(axis, output);
      for (Index tap = 0; tap < taps.end - taps.begin; ++tap) {
        const Index input = geometry::clamp_to_input(axis, taps.begin + tap);
        if (const double weight = taps.get_weight(tap); weight != 0)
          visit(is_transposed ? input : output, is_transposed ? output : input, weight);
      }
    }
  };
  TapTable table;
  table.ranges.resize((is_transposed ? axis.input_size : axis.output_size).value, {0, 0});
  for_each_tap([&](Index result, Index, double) { ++table.ranges[result].end; });
  Index tap_count = 0;
  for (geometry::Range<Index>& range : table.ranges) {
    range.begin = tap_count;
    tap_count += std::exchange(range.end, range.begin);
  }
  table.sources.resize(tap_count);
  table.weights.resize(tap_count);
  for_each_tap([&](Index result, Index source, double weight) {
    const Index tap = table.ranges[result].end++;
    table.sources[tap] = source;
    table.weights[tap] = weight;
  });
  return table;
}

}  // namespace

TapTable create_tap_table(const ResampleAttrs& attrs, std::size_t axis) {
  using enum geometry::ResampleMethod;
  constexpr std::array kByMethod = {
      tabulate_windows<WindowSum>, tabulate_windows<WindowMean>, tabulate_windows<WindowMeanInside>,
      tabulate_windows<Area>,      tabulate_taps<Nearest>,       tabulate_taps<NearestExact>,
      tabulate_taps<Linear>,       tabulate_taps<Cubic>};
  return kByMethod[static_cast<std::size_t>(attrs.method)](attrs.get_axis(axis), attrs.transposed);
}

}  // namespace rote::cpu

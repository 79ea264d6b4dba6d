// Curves, drawn in Braille characters, which have two by four dots each.
#include <fmt/format.h>

#include "tools/shell/prelude.h"
#include "tools/shell/terminal.h"

namespace rote_shell {
namespace {

constexpr int kRows = 10;
constexpr int kMaxColumns = 60;

class Canvas {
 public:
  struct Dot {
    int x;
    int y;  // From the top.
  };

  explicit Canvas(int columns) : rows_(kRows, std::vector<unsigned>(columns)) {}

  int width() const { return 2 * rows_[0].size(); }
  static int height() { return 4 * kRows; }

  void draw_line(Dot from, Dot to) {
    const int steps = std::max({std::abs(to.x - from.x), std::abs(to.y - from.y), 1});
    for (int step = 0; step <= steps; ++step) {
      const double fraction = static_cast<double>(step) / steps;
      set(std::lround(std::lerp(from.x, to.x, fraction)),
          std::lround(std::lerp(from.y, to.y, fraction)));
    }
  }

  std::string row_text(int row) const {
    std::string text;
    for (const unsigned dots : rows_[row]) {
      // The UTF-8 for U+2800 + dots.
      if (dots == 0) text += ' ';
      else
        text +=
            {'\xE2', static_cast<char>(0xA0 | dots >> 6), static_cast<char>(0x80 | (dots & 0x3F))};
    }
    return text.erase(text.find_last_not_of(' ') + 1);
  }

 private:
  void set(long x, long y) {
    constexpr unsigned kBits[4][2] = {{0x01, 0x08}, {0x02, 0x10}, {0x04, 0x20}, {0x40, 0x80}};
    rows_[y / 4][x / 2] |= kBits[y % 4][x % 2];
  }

  std::vector<std::vector<unsigned>> rows_;
};

struct Range {
  double low = HUGE_VAL;
  double high = -HUGE_VAL;

  void include(double value) {
    low = std::min(low, value);
    high = std::max(high, value);
  }
  int to_dot_index(double value, int dots) const {
    // Halve the bounds first, since high - low may overflow.
    const double span = high / 2 - low / 2;
    return std::lround((span > 0 ? (value / 2 - low / 2) / span : 0.5) * (dots - 1));
  }
};

std::string format_label(double value) {
  const bool is_integer = value == std::round(value) && std::abs(value) < 1e9;
  return is_integer ? fmt::format("{:.0f}", value) : fmt::format("{:.4g}", value);
}

}  // namespace

Series::Series(const rote::Tensor& tensor) {
  if (tensor.squeeze().dim() > 1)
    throw rote::Error("plot: a curve has one axis, but the tensor is " + streamed(tensor.sizes()));
  const rote::Tensor numbers =
      tensor.detach().to_dense().to(rote::kCPU).to(rote::kFloat64).contiguous();
  values.assign(numbers.transient_data_ptr<double>(),
                numbers.transient_data_ptr<double>() + numbers.numel());
}

Series::Series(const std::vector<rote::Tensor>& tensors) {
  for (const rote::Tensor& tensor : tensors) values.push_back(tensor.item<double>());
}

void plot(const Series& y) {
  std::vector<double> positions(y.values.size());
  std::ranges::iota(positions, 0);
  plot(positions, y);
}

void plot(const Series& x, const Series& y) {
  const std::size_t count = y.values.size();
  if (x.values.size() != count)
    throw rote::Error(fmt::format("plot: x has {} values, but y has {}", x.values.size(), count));
  const auto is_finite = [&](std::size_t i) {
    return std::isfinite(x.values[i]) && std::isfinite(y.values[i]);
  };
  Range x_range;
  Range y_range;
  std::size_t finite_count = 0;
  for (std::size_t i = 0; i < count; ++i) {
    if (!is_finite(i)) continue;
    x_range.include(x.values[i]);
    y_range.include(y.values[i]);
    ++finite_count;
  }
  if (finite_count == 0) throw rote::Error("plot: there are no finite values");

  const int margin = std::max(format_label(y_range.low).size(), format_label(y_range.high).size());
  const int columns = std::clamp(get_terminal_size().columns - margin - 3, 10, kMaxColumns);
  Canvas canvas(columns);
  const auto dot = [&](std::size_t i) {
    return Canvas::Dot{x_range.to_dot_index(x.values[i], canvas.width()),
                       Canvas::height() - 1 - y_range.to_dot_index(y.values[i], Canvas::height())};
  };
  for (std::size_t i = 0; i < count; ++i) {
    if (is_finite(i)) canvas.draw_line(dot(i > 0 && is_finite(i - 1) ? i - 1 : i), dot(i));
  }

  for (int row = 0; row < kRows; ++row) {
    const std::string tick_label = row == 0           ? format_label(y_range.high)
                                   : row == kRows - 1 ? format_label(y_range.low)
                                                      : "";
    std::cout << fmt::format("{:>{}} {}{}\n", tick_label, margin, tick_label.empty() ? "│" : "┤",
                             canvas.row_text(row));
  }
  const std::string left = format_label(x_range.low);
  std::cout << fmt::format("{:{}} └{:─<{}}\n", "", margin, "", columns)
            << fmt::format("{:{}}  {} {:>{}}\n", "", margin, left, format_label(x_range.high),
                           std::max<int>(columns - left.size() - 1, 0));
  if (finite_count < count)
    std::cout << fmt::format("{} of {} points are not finite\n", count - finite_count, count);
}

}  // namespace rote_shell

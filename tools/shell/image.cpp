// Images, at two pixels to a character.
#include <fmt/format.h>

#include "tools/shell/prelude.h"
#include "tools/shell/terminal.h"

namespace rote_shell {
namespace {

using rote::Tensor;

// Returns float32 [3, height, width] with values in [0, 1].
Tensor to_rgb(const Tensor& image) {
  Tensor pixels = image.detach().to_dense().to(rote::kCPU).to(rote::kFloat32);
  while (pixels.dim() > 3 && pixels.size(0) == 1) pixels = pixels.squeeze(0);
  if (pixels.dim() == 2) pixels = pixels.unsqueeze(0);
  if (pixels.dim() != 3 || (pixels.size(0) != 1 && pixels.size(0) != 3) || pixels.numel() == 0) {
    throw rote::Error("image: the shape must be [height, width] or [1 or 3, height, width], not " +
                      streamed(image.sizes()));
  }
  if (image.scalar_type() == rote::kUInt8) pixels = pixels / 255;
  pixels = where(pixels.isfinite(), pixels, 0);
  const double low = pixels.min().item<double>();
  const double high = pixels.max().item<double>();
  if ((low < 0 || high > 1) && low < high) pixels = (pixels - low) / (high - low);
  return pixels.clamp(0, 1).expand({3, -1, -1});
}

Tensor fit_to_terminal(const Tensor& pixels) {
  const auto [columns, rows] = get_terminal_size();
  const double height = pixels.size(1);
  const double width = pixels.size(2);
  const double scale = std::min(columns / width, 2 * std::max(rows - 2, 1) / height);
  if (scale >= 1) return pixels;
  return adaptive_avg_pool2d(
      pixels, {std::max<int64_t>(height * scale, 1), std::max<int64_t>(width * scale, 1)});
}

bool supports_colour() {
  const char* no_color = std::getenv("NO_COLOR");
  const char* terminal = std::getenv("TERM");
  return isatty(STDOUT_FILENO) != 0 && (no_color == nullptr || *no_color == '\0') &&
         terminal != nullptr && std::string_view(terminal) != "dumb";
}

using Pixel = std::array<std::uint8_t, 3>;

std::string format_colour_cell(const Pixel& upper, const Pixel* lower) {
  std::string cell = fmt::format("\x1b[38;2;{};{};{}m", upper[0], upper[1], upper[2]);
  if (lower != nullptr)
    cell += fmt::format("\x1b[48;2;{};{};{}m", (*lower)[0], (*lower)[1], (*lower)[2]);
  return cell + "▀";
}

std::string format_ascii_cell(const Pixel& upper, const Pixel* lower) {
  constexpr std::string_view kShades = " .:+oO#@";
  const auto sum = [](const Pixel& pixel) { return pixel[0] + pixel[1] + pixel[2]; };
  const int brightness = (sum(upper) + sum(lower != nullptr ? *lower : upper)) / 6;
  return {kShades[brightness * kShades.size() / 256]};
}

}  // namespace

void show_image(const Tensor& image) {
  const Tensor bytes = (fit_to_terminal(to_rgb(image)) * 255)
                           .round()
                           .to(rote::kUInt8)
                           .permute({1, 2, 0})
                           .contiguous();
  const auto* pixels = static_cast<const Pixel*>(bytes.transient_data_ptr());
  const int64_t height = bytes.size(0);
  const int64_t width = bytes.size(1);
  const bool in_colour = supports_colour();
  for (int64_t y = 0; y < height; y += 2) {
    std::string line;
    for (const Pixel* upper = pixels + y * width; upper != pixels + (y + 1) * width; ++upper) {
      const Pixel* lower = y + 1 < height ? upper + width : nullptr;
      line += in_colour ? format_colour_cell(*upper, lower) : format_ascii_cell(*upper, lower);
    }
    std::cout << line << (in_colour ? "\x1b[0m\n" : "\n");
  }
}

}  // namespace rote_shell

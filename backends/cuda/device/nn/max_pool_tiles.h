// `max_pool2d` for small windows that are known at compile time. All loops unroll, so a thread
// issues its loads together, and which tap relates an input to an output costs nothing to find.
//
// One access covers `Columns` adjacent columns of `Channels` adjacent channels; one of the two
// is 1. The widths of the input and of the output must be multiples of `Columns`.
#pragma once

#include "backends/cuda/device/nn/max_pool.h"

namespace rote::gpu {

template <int KernelSize, int Stride, int Padding, int Dilation>
struct StaticWindow {
  static constexpr int kSize = KernelSize;
  static constexpr int kStride = Stride;
  static constexpr int kLastOffset = (KernelSize - 1) * Dilation;

  static constexpr int get_input(int output, int tap) {
    return output * Stride - Padding + tap * Dilation;
  }
  /// The first tap of `output` that is inside `input_size`, or -1.
  static int find_first_tap(int output, int input_size) {
    const int tap = (geometry::get_max(-get_input(output, 0), 0) + Dilation - 1) / Dilation;
    return tap < KernelSize && get_input(output, tap) < input_size ? tap : -1;
  }

  // In groups of `width` elements, relative to an output and an input with the same origin: the
  // inputs that the first `width` outputs read, and the outputs that read the first `width`
  // strides.
  static constexpr geometry::Range<int> get_input_groups(int width) {
    return {divide_down(-Padding, width),
            divide_down(get_input(width - 1, KernelSize - 1), width) + 1};
  }
  static constexpr geometry::Range<int> get_output_groups(int width) {
    return {divide_down(Padding - kLastOffset + Stride - 1, width * Stride),
            divide_down(width * Stride - 1 + Padding, width * Stride) + 1};
  }

 private:
  static constexpr int divide_down(int a, int b) { return (a < 0 ? a - b + 1 : a) / b; }
};

/// One row of `Columns` outputs, and the `stride` rows of `Columns * stride` inputs that it begins.
template <int Columns, int Channels>
struct MaxPoolTile {
  explicit MaxPoolTile(const MaxPoolTiles& tiles) : outer(static_cast<int>(global_index())) {
    is_valid = outer < tiles.tile_count;
    channel = Columns > 1 ? 0 : tiles.inner_groups.extract_remainder(outer) * Channels;
    column = tiles.tile_columns.extract_remainder(outer) * Columns;
    row = tiles.tile_rows.extract_remainder(outer);
    inner_size = Columns > 1 ? 1 : tiles.inner_size;
  }

  /// The offset in a tensor of `height` by `width`, or -1 if out of bounds.
  int get_offset(int y, int x, int height, int width) const {
    // Unsigned, so that a negative coordinate fails the test and an unused offset may wrap.
    const unsigned position = (static_cast<unsigned>(outer) * height + y) * width + x;
    const auto offset = static_cast<int>(position * inner_size + channel);
    const bool is_row_inside = static_cast<unsigned>(y) < static_cast<unsigned>(height);
    const bool is_column_inside = static_cast<unsigned>(x) < static_cast<unsigned>(width);
    return is_row_inside && is_column_inside ? offset : -1;
  }

  int outer, row, column, channel, inner_size;
  bool is_valid;
};

/// Fills the packet with `padding` if `offset` is negative. It always loads, since a branch would
/// keep a thread's loads from overlapping, and selects whole words.
template <class T, int Count>
Packet<T, Count> load_or_fill(const void* array, int offset, T padding) {
  using Word = If<sizeof(T) * Count == 2, unsigned short, unsigned>;
  using Words = Packet<Word, sizeof(T) * Count / sizeof(Word)>;
  const auto loaded = Packet<T, Count>::load(array, geometry::get_max(offset, 0));
  const auto filled = __builtin_bit_cast(Words, (Packet<T, Count>::fill(padding)));
  auto words = __builtin_bit_cast(Words, loaded);
  ROTE_UNROLL
  for (unsigned k = 0; k < sizeof(Words) / sizeof(Word); ++k)
    words.lanes[k] = offset < 0 ? filled.lanes[k] : words.lanes[k];
  return __builtin_bit_cast(decltype(loaded), words);
}

template <class T, class Down, class Across, int Columns, int Channels>
struct TiledMaxPool {
  using Shape = MaxPoolTiles;
  using Args = MaxPoolArgs;

  static void run(const Shape& tiles, const Args& args) {
    using Real = Opmath<T>;
    constexpr int kLanes = Columns * Channels;
    constexpr geometry::Range<int> kGroups = Across::get_input_groups(Columns);
    const MaxPoolTile<Columns, Channels> tile(tiles);
    if (!tile.is_valid) return;

    Packet<T, kLanes> inputs[Down::kSize][kGroups.end - kGroups.begin];
    ROTE_UNROLL
    for (int ky = 0; ky < Down::kSize; ++ky) {
      ROTE_UNROLL
      for (int group = kGroups.begin; group < kGroups.end; ++group) {
        const int offset = tile.get_offset(Down::get_input(tile.row, ky),
                                           tile.column * Across::kStride + group * Columns,
                                           tiles.input_height, tiles.input_width);
        inputs[ky][group - kGroups.begin] =
            load_or_fill<T, kLanes>(args.source, offset, cast<T>(-infinity<Real>()));
      }
    }

    Packet<Real, kLanes> maxima;
    Packet<int, kLanes> taps;
    const int first_y = Down::find_first_tap(tile.row, tiles.input_height);
    ROTE_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) {
      const int first_x = Across::find_first_tap(tile.column + lane / Channels, tiles.input_width);
      Real maximum = -infinity<Real>();
      int winner = first_y < 0 || first_x < 0 ? -1 : first_y * Across::kSize + first_x;
      ROTE_UNROLL
      for (int tap = 0; tap < Down::kSize * Across::kSize; ++tap) {
        const int x =
            Across::get_input(lane / Channels, tap % Across::kSize) - kGroups.begin * Columns;
        const Real value = cast<Real>(
            inputs[tap / Across::kSize][x / Columns].lanes[x % Columns + lane % Channels]);
        const bool wins = replaces_maximum(value, maximum);
        maximum = wins ? value : maximum;
        winner = wins ? tap : winner;
      }
      maxima.lanes[lane] = maximum;
      taps.lanes[lane] = winner;
    }
    const int offset =
        tile.get_offset(tile.row, tile.column, tiles.output_height, tiles.output_width);
    if (args.destination != nullptr) maxima.template convert<T>().store(args.destination, offset);
    if (args.winners != nullptr) taps.store(args.winners, offset);
  }
};

/// Loads each window that covers the tile's inputs once.
template <class T, class Down, class Across, int Columns, int Channels>
struct TiledMaxPoolGradient {
  using Shape = MaxPoolTiles;
  using Args = MaxPoolArgs;

  static void run(const Shape& tiles, const Args& args) {
    constexpr geometry::Range<int> kRows = Down::get_output_groups(1);
    constexpr geometry::Range<int> kGroups = Across::get_output_groups(Columns);
    const MaxPoolTile<Columns, Channels> tile(tiles);
    if (!tile.is_valid) return;

    Sums sums[Down::kStride][Across::kStride] = {};
    ROTE_UNROLL
    for (int row = kRows.begin; row < kRows.end; ++row) {
      ROTE_UNROLL
      for (int group = kGroups.begin; group < kGroups.end; ++group) {
        const int offset = tile.get_offset(tile.row + row, tile.column + group * Columns,
                                           tiles.output_height, tiles.output_width);
        const auto taps = load_or_fill<int, kLanes>(args.winners, offset, -1);
        const auto grads = Packet<T, kLanes>::load(args.source, geometry::get_max(offset, 0));
        ROTE_UNROLL
        for (int lane = 0; lane < kLanes; ++lane)
          add_window(sums, row, group * Columns + lane / Channels, lane % Channels,
                     taps.lanes[lane], cast<Opmath<T>>(grads.lanes[lane]));
      }
    }

    ROTE_UNROLL
    for (int y = 0; y < Down::kStride; ++y) {
      ROTE_UNROLL
      for (int group = 0; group < Across::kStride; ++group) {
        const int offset = tile.get_offset(tile.row * Down::kStride + y,
                                           tile.column * Across::kStride + group * Columns,
                                           tiles.input_height, tiles.input_width);
        if (offset >= 0) sums[y][group].template convert<T>().store(args.destination, offset);
      }
    }
  }

 private:
  static constexpr int kLanes = Columns * Channels;
  using Sums = Packet<Opmath<T>, kLanes>;

  // `row` and `column` are relative to the tile.
  static void add_window(Sums (&sums)[Down::kStride][Across::kStride], int row, int column,
                         int channel, int winner, Opmath<T> grad) {
    ROTE_UNROLL
    for (int tap = 0; tap < Down::kSize * Across::kSize; ++tap) {
      const int y = Down::get_input(row, tap / Across::kSize);
      const int x = Across::get_input(column, tap % Across::kSize);
      if (y < 0 || y >= Down::kStride || x < 0 || x >= Columns * Across::kStride) continue;
      Opmath<T>& sum = sums[y][x / Columns].lanes[x % Columns + channel];
      sum = winner == tap ? sum + grad : sum;
    }
  }
};

}  // namespace rote::gpu

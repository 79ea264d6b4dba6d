#include "backends/cpu/simd/targets.h"
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/windows/winograd.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/linalg/gemm.h"
#include "backends/cpu/kernels/windows/winograd.h"
#include "backends/cpu/simd/pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rote::cpu::HWY_NAMESPACE {
namespace {

using namespace winograd;
using V = Pack<float>;
template <std::size_t Count>
using Line = std::array<V, Count>;

constexpr Index kTaps = 9;
constexpr Index kPoints = 16;
constexpr Index kBlock = 48;  // Tiles that are multiplied together.

// The transforms along one axis. The last two are the transposes of the two before them.
HWY_INLINE Line<4> transform_input(const V (&d)[4]) {
  return {d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]};
}
HWY_INLINE Line<4> transform_filter(const V (&g)[3]) {
  return {g[0], 0.5 * (g[0] + g[2] + g[1]), 0.5 * (g[0] + g[2] - g[1]), g[2]};
}
HWY_INLINE Line<2> transform_output(const V (&m)[4]) {
  return {m[0] + (m[1] + m[2]), (m[1] - m[2]) - m[3]};
}
HWY_INLINE Line<3> transform_filter_gradient(const V (&u)[4]) {
  return {fma(u[1] + u[2], 0.5, u[0]), 0.5 * (u[1] - u[2]), fma(u[1] + u[2], 0.5, u[3])};
}
HWY_INLINE Line<4> transform_output_gradient(const V (&y)[2]) {
  return {y[0], y[0] + y[1], y[0] - y[1], -y[1]};
}

// Transforms a square along both axes. `load(i)` and `store(i, value)` take row-major indices.
template <std::size_t In, std::size_t Out, class Load, class Store>
HWY_INLINE void transform(Line<Out> (&transform_1d)(const V (&)[In]), Load load, Store store) {
  V half[Out][In];
#pragma GCC unroll 4
  for (std::size_t row = 0; row < In; ++row) {
    V line[In];
#pragma GCC unroll 4
    for (std::size_t col = 0; col < In; ++col) line[col] = load(row * In + col);
    const Line<Out> across = transform_1d(line);
#pragma GCC unroll 4
    for (std::size_t col = 0; col < Out; ++col) half[col][row] = across[col];
  }
#pragma GCC unroll 4
  for (std::size_t col = 0; col < Out; ++col) {
    const Line<Out> down = transform_1d(half[col]);
#pragma GCC unroll 4
    for (std::size_t row = 0; row < Out; ++row) store(row * Out + col, down[row]);
  }
}

// One matrix for each of the 16 transform points. Rows are padded to full packs, and strides avoid
// powers of two, which would cause cache set conflicts.
class Points {
 public:
  Points(Index rows, Index cols)
      : row_stride_(round_up_to_lanes<float>(cols) +
                    (round_up_to_lanes<float>(cols) % 256 == 0 ? 16 : 0)),
        stride_(ceil_div(rows * row_stride_, 32) * 32 + 16),
        values_(kPoints * stride_) {}

  Matrix<float> operator[](Index point) const {
    return {values_.data() + point * stride_, row_stride_, 1};
  }
  HWY_INLINE auto reader(Index row, Index col) const {
    return [first = &(*this)[0](row, col), stride = stride_](Index point)
               ROTE_INLINE_LAMBDA { return V::load(first + point * stride); };
  }
  HWY_INLINE auto writer(Index row, Index col) const {
    return [first = &(*this)[0](row, col), stride = stride_](Index point, V value)
               ROTE_INLINE_LAMBDA { value.store(first + point * stride); };
  }

 private:
  Index row_stride_;
  Index stride_;
  detail::Scratch<float> values_;
};

// A zero-initialized value per channel. Serves as input padding, as a sink for out-of-bounds
// stores, or as an accumulator.
class ZeroedBuffer {
 public:
  explicit ZeroedBuffer(Index channels) : values_(channels) { clear(data(), channels); }
  float* data() const { return values_.data(); }

 private:
  detail::Scratch<float> values_;
};

// The tiles of an output, in row-major order.
class Tiles {
 public:
  explicit Tiles(const Images& output)
      : output_(output), down_(ceil_div(output.height, 2)), across_(ceil_div(output.width, 2)) {}

  Index count() const { return output_.count * down_ * across_; }

  // Calls `visit(row, pixels)` for `rows` tiles from `first` on, with the square of `images` that
  // each covers: 2 wide in the output, and 4 in the input.
  template <Index Edge, class T, class Visit>
  HWY_INLINE void for_each(Index first, Index rows, const Images& images, T* data, T* outside,
                           Visit visit) const {
    const Index top = (images.height - output_.height - (Edge - 2)) / 2;
    const Index left = (images.width - output_.width - (Edge - 2)) / 2;
    Index across = first % across_;
    Index down = first / across_ % down_;
    Index image = first / across_ / down_;
    for (Index row = 0; row < rows; ++row) {
      T* pixels[Edge * Edge];
#pragma GCC unroll 16
      for (Index i = 0; i < Edge * Edge; ++i) {
        const Index y = top + 2 * down + i / Edge;
        const Index x = left + 2 * across + i % Edge;
        pixels[i] = y >= 0 && y < images.height && x >= 0 && x < images.width
                        ? data + ((image * images.height + y) * images.width + x) * images.channels
                        : outside;
      }
      visit(row, pixels);
      if (++across < across_) continue;
      across = 0;
      if (++down < down_) continue;
      down = 0;
      ++image;
    }
  }

  // Transforms the first `channels` channels from `data` on.
  template <std::size_t Edge>
  HWY_INLINE void read(Line<4> (&transform_1d)(const V (&)[Edge]), Index first, Index rows,
                       const Images& images, const float* data, Index channels,
                       const ZeroedBuffer& zeros, const Points& points) const {
    for_each<Edge, const float>(
        first, rows, images, data, zeros.data(),
        [&](Index row, const float* const* pixels) ROTE_INLINE_LAMBDA {
          for_each_pack<float>(channels, [&](auto at) ROTE_INLINE_LAMBDA {
            transform(
                transform_1d, [=](Index i) ROTE_INLINE_LAMBDA { return at.load(pixels[i]); },
                points.writer(row, at.offset));
          });
        });
  }

  // Prefetches one point's share of a block, so that memory traffic overlaps with the GEMMs. Only
  // the bottom-right quarter of an input square is not shared with earlier tiles.
  template <Index Edge>
  HWY_INLINE void prefetch(Index first, Index point, const Images& images, const float* data,
                           Index channels) const {
    constexpr Index kTilesPerPoint = kBlock / kPoints;
    if (first + (point + 1) * kTilesPerPoint > count()) return;
    for_each<Edge>(first + point * kTilesPerPoint, kTilesPerPoint, images, data, data,
                   [=](Index, const float* const* pixels) ROTE_INLINE_LAMBDA {
                     const float* const* last = pixels + Edge * Edge - 1;
                     for (Index c = 0; c < channels; c += 16) {
                       for (const float* pixel : {last[-Edge - 1], last[-Edge], last[-1], last[0]})
                         __builtin_prefetch(pixel + c, 0, 2);
                     }
                   });
  }

 private:
  Images output_;
  Index down_;
  Index across_;
};

// Detects non-finite values: the accumulator becomes NaN after the first one, and stays NaN.
class NonFiniteDetector {
 public:
  HWY_INLINE NonFiniteDetector() : accumulator_(0) {}
  HWY_INLINE V operator()(V value) {
    accumulator_ = fma(value, 0, accumulator_);
    return value;
  }
  HWY_INLINE bool is_finite() const { return !any_of(is_nan(accumulator_)); }

 private:
  V accumulator_;
};

// Copies `rows` rows of each tap, in the loop order that has contiguous runs.
void copy_taps(Filters<float> to, Filters<const float> from, Index rows, Index cols) {
  const Convert copy = get_converter(kFloat32, kFloat32);
  const bool by_tap = to.tap_stride > 1 && from.tap_stride > 1;
  const auto get_tile = [&](Filters<const float> operand, Index i) {
    const auto [data, row_stride, col_stride] = operand.first_tap;
    return Tile{const_cast<float*>(data) + i * (by_tap ? operand.tap_stride : row_stride),
                by_tap ? row_stride : operand.tap_stride, col_stride};
  };
  for (Index i = 0; i < (by_tap ? kTaps : rows); ++i)
    copy(get_tile({to.first_tap, to.tap_stride}, i), get_tile(from, i), by_tap ? rows : kTaps,
         cols);
}

constexpr Index kFilterRows = 16;
constexpr Index kFilterCols = 48;

// Returns false if a weight is zero.
bool transform_filter_block(Filters<const float> filters, Index row, Index rows, Index col,
                            Index cols, const Points& points) {
  alignas(64) float taps[kFilterRows][kTaps][kFilterCols];
  copy_taps({{taps[0][0], kTaps * kFilterCols, 1}, kFilterCols},
            {filters.first_tap.from(row, col), filters.tap_stride}, rows, cols);
  V zeros;
  for (Index r = 0; r < rows; ++r) {
    for_each_pack<float>(cols, [&](auto at) ROTE_INLINE_LAMBDA {
      const auto weights = [&](Index tap) ROTE_INLINE_LAMBDA {
        const V values = at.load(taps[r][filters.is_reversed ? kTaps - 1 - tap : tap]);
        zeros = select(at.padded(values, 1) == 0, 1, zeros);
        return values;
      };
      transform(transform_filter, weights, points.writer(row + r, col + at.offset));
    });
  }
  return !any_of(zeros > 0);
}

// Returns true if `task(begin, end)` returns true for every range.
template <class Task>
bool all_of_parallel(Cost& cost, Index items, Index units, const Task& task) {
  std::atomic<bool> all_true = true;
  parallel_for(cost, items, units, [&](Index begin, Index end) {
    if (!task(begin, end)) all_true = false;
  });
  return all_true;
}

class Convolution {
 public:
  Convolution(const Shapes& shapes, const float* input, const float* bias, float* output)
      : shapes_(shapes),
        input_(input),
        bias_(bias),
        output_(output),
        tiles_(shapes.output),
        inputs_(shapes.input.channels),
        outputs_(shapes.output.channels),
        weights_(inputs_, outputs_) {}

  bool transform_filters(Filters<const float> filters) const {
    static constinit Cost cost("winograd filters", kFloat32);
    const Index across = ceil_div(outputs_, kFilterCols);
    const auto transform_blocks = [&](Index begin, Index end) {
      for (; begin < end; ++begin) {
        const Index row = begin / across * kFilterRows;
        const Index col = begin % across * kFilterCols;
        if (!transform_filter_block(filters, row, std::min(kFilterRows, inputs_ - row), col,
                                    std::min(kFilterCols, outputs_ - col), weights_))
          return false;
      }
      return true;
    };
    return all_of_parallel(cost, ceil_div(inputs_, kFilterRows) * across,
                           kTaps * kFilterRows * kFilterCols, transform_blocks);
  }

  // Parallelizes over tiles, and also over output channels if there are too few tiles.
  bool run() const {
    static constinit Cost cost("winograd", kFloat32);
    constexpr Index kGrain = 24;  // A multiple of the GEMM tile height.
    const Index grains = ceil_div(tiles_.count(), kGrain);
    const Index width = ceil_div(outputs_, 64 * ceil_div(2 * get_available_threads(), grains)) * 64;
    const auto run_grains = [&](Index begin, Index end) {
      for (Index slice = begin / grains; slice * grains < end; ++slice) {
        const Index first = std::max<Index>(begin - slice * grains, 0) * kGrain;
        const Index last = std::min((end - slice * grains) * kGrain, tiles_.count());
        if (!run_tiles(first, last, slice * width, std::min(width, outputs_ - slice * width)))
          return false;
      }
      return true;
    };
    return all_of_parallel(cost, ceil_div(outputs_, width) * grains,
                           kPoints * gemm_units(kGrain, std::min(width, outputs_), inputs_),
                           run_grains);
  }

 private:
  bool run_tiles(Index first, Index last, Index first_output, Index outputs) const {
    const Points factors(kBlock, inputs_);
    const Points products(kBlock, outputs);
    const ZeroedBuffer zeros(inputs_);
    const ZeroedBuffer discarded(outputs);
    const float* bias = bias_ != nullptr ? bias_ + first_output : nullptr;
    NonFiniteDetector detector;
    const auto write = [&](Index row, float* const* pixels) ROTE_INLINE_LAMBDA {
      for_each_pack<float>(outputs, [&](auto at) ROTE_INLINE_LAMBDA {
        const V shift = bias != nullptr ? at.load(bias) : V();
        transform(transform_output, products.reader(row, at.offset),
                  [&](Index i, V value)
                      ROTE_INLINE_LAMBDA { at.store(pixels[i], detector(value) + shift); });
      });
    };
    for (; first < last; first += kBlock) {
      const Index rows = std::min(kBlock, last - first);
      tiles_.read(transform_input, first, rows, shapes_.input, input_, inputs_, zeros, factors);
      for (Index p = 0; p < kPoints; ++p) {
        tiles_.prefetch<2>(first, p, shapes_.output, output_ + first_output, outputs);
        tiles_.prefetch<4>(first + kBlock, p, shapes_.input, input_, inputs_);
        gemm(Gemm<float>{rows, round_up_to_lanes<float>(outputs), inputs_, factors[p],
                         weights_[p].from(0, first_output), products[p]});
      }
      tiles_.for_each<2>(first, rows, shapes_.output, output_ + first_output, discarded.data(),
                         write);
    }
    return detector.is_finite();
  }

  const Shapes& shapes_;
  const float* input_;
  const float* bias_;
  float* output_;
  Tiles tiles_;
  Index inputs_;
  Index outputs_;
  Points weights_;
};

bool convolve_by_tiles(const Shapes& shapes, const float* input, Filters<const float> filters,
                       const float* bias, float* output) {
  const Convolution convolution(shapes, input, bias, output);
  return convolution.transform_filters(filters) && convolution.run();
}

// A task sums over one chunk of the tiles, for some of the input and some of the output channels.
class FilterGradients {
 public:
  FilterGradients(const Shapes& shapes, const float* input, const float* grad)
      : shapes_(shapes),
        input_(input),
        grad_(grad),
        tiles_(shapes.output),
        inputs_(shapes.input.channels),
        outputs_(shapes.output.channels),
        max_inputs_(get_slice_size(inputs_, 128)),
        max_outputs_(get_slice_size(outputs_, 64)),
        across_(ceil_div(inputs_, max_inputs_)),
        slices_(across_ * ceil_div(outputs_, max_outputs_)),
        chunks_(tiles_.count(), 128, 64 / slices_),
        partial_size_(outputs_ * (kTaps * inputs_ + 1)),
        partials_(chunks_.size() * partial_size_) {}

  bool compute(Filters<float> filters, float* bias) const {
    static constinit Cost cost("winograd filter gradients", kFloat32);
    const bool is_finite =
        all_of_parallel(cost, chunks_.size() * slices_,
                        kPoints * gemm_units(max_outputs_, max_inputs_, chunks_.max_size()),
                        [&](Index begin, Index end) { return run_tasks(begin, end); });
    reduce_partials(filters, bias);
    return is_finite;
  }

 private:
  static Index get_slice_size(Index count, Index max_size) {
    return round_up_to_lanes<float>(ceil_div(count, ceil_div(count, max_size)));
  }

  // Returns one output channel's [taps, input channels] partial sums, followed by its bias
  // gradient.
  float* partial(Index chunk, Index output) const {
    return partials_.data() + chunk * partial_size_ + output * (kTaps * inputs_ + 1);
  }

  bool run_tasks(Index begin, Index end) const {
    const Points factors(kBlock, max_inputs_);
    const Points grads(kBlock, max_outputs_);
    const Points sums(max_outputs_, max_inputs_);
    const ZeroedBuffer zeros(std::max(max_inputs_, max_outputs_));
    NonFiniteDetector detector;
    for (Index task = begin; task < end; ++task) {
      const Index chunk = task / slices_;
      const Index first_input = task % across_ * max_inputs_;
      const Index first_output = task % slices_ / across_ * max_outputs_;
      const Index inputs = std::min(max_inputs_, inputs_ - first_input);
      const Index outputs = std::min(max_outputs_, outputs_ - first_output);
      const ZeroedBuffer bias(max_outputs_);
      for (Index first = chunks_.begin(chunk); first < chunks_.end(chunk); first += kBlock) {
        const Index rows = std::min(kBlock, chunks_.end(chunk) - first);
        tiles_.read(transform_input, first, rows, shapes_.input, input_ + first_input, inputs,
                    zeros, factors);
        tiles_.read(transform_output_gradient, first, rows, shapes_.output, grad_ + first_output,
                    outputs, zeros, grads);
        for (Index p = 0; p < kPoints; ++p) {
          tiles_.prefetch<2>(first + kBlock, p, shapes_.output, grad_ + first_output, outputs);
          tiles_.prefetch<4>(first + kBlock, p, shapes_.input, input_ + first_input, inputs);
          gemm(Gemm<float>{outputs, round_up_to_lanes<float>(inputs), rows, grads[p].transposed(),
                           factors[p], sums[p],
                           first > chunks_.begin(chunk) ? sums[p] : Matrix<float>()});
        }
        add_rows(bias.data(), grads[kSumOfTile], rows, outputs);
      }
      for (Index row = 0; row < outputs; ++row) {
        float* taps = partial(chunk, first_output + row) + first_input;
        if (first_input == 0) taps[kTaps * inputs_] = bias.data()[row];
        for_each_pack<float>(inputs, [&](auto at) ROTE_INLINE_LAMBDA {
          transform(transform_filter_gradient, sums.reader(row, at.offset),
                    [&](Index tap, V value)
                        ROTE_INLINE_LAMBDA { at.store(taps + tap * inputs_, detector(value)); });
        });
      }
    }
    return detector.is_finite();
  }

  static constexpr Index kSumOfTile = 5;

  static void add_rows(float* totals, Matrix<const float> terms, Index rows, Index cols) {
    for_each_pack<float>(cols, [=](auto at) ROTE_INLINE_LAMBDA {
      V sum;
      for (Index row = 0; row < rows; ++row) sum = sum + at.load(&terms(row, 0));
      at.store(totals, at.load(totals) + sum);
    });
  }

  void reduce_partials(Filters<float> filters, float* bias) const {
    static constinit Cost cost("winograd partial sums", kFloat32);
    const Index length = kTaps * inputs_ + 1;
    parallel_for(cost, outputs_, chunks_.size() * length, [&](Index begin, Index end) {
      for (Index output = begin; output < end; ++output) {
        float* totals = partial(0, output);
        if (chunks_.size() > 1)
          add_rows(totals, {partial(1, output), partial_size_, 1}, chunks_.size() - 1, length);
        if (bias != nullptr) bias[output] = totals[length - 1];
        if (filters.first_tap.data != nullptr)
          copy_taps({filters.first_tap.transposed().from(output, 0), filters.tap_stride},
                    {{totals, 0, 1}, inputs_}, 1, inputs_);
      }
    });
  }

  const Shapes& shapes_;
  const float* input_;
  const float* grad_;
  Tiles tiles_;
  Index inputs_;
  Index outputs_;
  Index max_inputs_;  // Per task, as is `max_outputs_`.
  Index max_outputs_;
  Index across_;
  Index slices_;
  Chunks chunks_;
  Index partial_size_;
  detail::Scratch<float> partials_;
};

bool sum_filter_gradients(const Shapes& shapes, const float* input, const float* grad,
                          Filters<float> filters, float* bias) {
  return FilterGradients(shapes, input, grad).compute(filters, bias);
}

}  // namespace
}  // namespace rote::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rote::cpu {

bool winograd::convolve(const Shapes& shapes, const float* input, Filters<const float> filters,
                        const float* bias, float* output) {
  return ROTE_BEST_TARGET(convolve_by_tiles)(shapes, input, filters, bias, output);
}

bool winograd::compute_filter_gradients(const Shapes& shapes, const float* input, const float* grad,
                                        Filters<float> filters, float* bias) {
  return ROTE_BEST_TARGET(sum_filter_gradients)(shapes, input, grad, filters, bias);
}

}  // namespace rote::cpu
#endif

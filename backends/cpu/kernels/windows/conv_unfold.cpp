// Convolution as im2col + GEMM, one band of output positions at a time. Supports both memory
// formats without conversion.
#include <algorithm>

#include "backends/cpu/kernels/linalg/gemm.h"
#include "base/pool.h"

namespace rote::cpu {
namespace {

// The strides that view an image as a [channels, positions] matrix.
struct Planes {
  Index image_stride;
  Index channel_stride;
  Index position_stride;

  Planes() = default;
  explicit Planes(const TensorSpec& spec)
      : image_stride(spec.stride(0)),
        channel_stride(spec.is_contiguous() ? spec.size(2) * spec.size(3) : 1),
        position_stride(spec.is_contiguous() ? 1 : spec.size(1)) {}

  template <class T>
  Matrix<T> get_matrix(T* data, Index image, Index first_channel) const {
    return {data + image * image_stride + first_channel * channel_stride, channel_stride,
            position_stride};
  }
};

TensorSpec make_dense_image_spec(const TensorSpec& image) {
  return {get_opmath_dtype(image.dtype()), image.device(), image.sizes(),
          image.suggest_memory_format()};
}

Planes read_planes(KernelSetup& setup, std::size_t i) {
  const TensorSpec spec = make_dense_image_spec(setup.input(i));
  setup.read_as(i, spec);
  return Planes(spec);
}

// Only the gradients of the weight and the bias unfold the input.
Planes read_input_planes(KernelSetup& setup) {
  if (setup.request(1) != WriteRequest::Skip || setup.request(2) != WriteRequest::Skip)
    return read_planes(setup, 1);
  setup.read_as(1, setup.input(1));
  return {};
}

Planes write_planes(KernelSetup& setup) {
  const TensorSpec spec = make_dense_image_spec(setup.output());
  setup.write_as(0, spec);
  return Planes(spec);
}

// Whole output rows, or a part of one row. Either way its positions are consecutive.
struct Band {
  Index first_row, row_count;
  Index first_col, col_count;

  Index count_positions() const { return row_count * col_count; }
};

struct Windows {
  Windows(const ConvAttrs& attrs, const TensorSpec& input, const TensorSpec& weight,
          const TensorSpec& output)
      : down(attrs.along(0, weight.size(2))),
        across(attrs.along(1, weight.size(3))),
        images(input.size(0)),
        groups(attrs.groups),
        channels(weight.size(1)),
        filters(weight.size(0) / groups),
        height(input.size(2)),
        width(input.size(3)),
        rows(output.size(2)),
        cols(output.size(3)),
        taps(channels * down.kernel * across.kernel),
        band_rows(std::clamp<Index>(kBandElements / ((taps + 1) * cols),
                                    std::min(rows, ceil_div(64, cols)), rows)),
        band_cols(std::min(cols, std::max<Index>(kBandElements / (taps + 1), 256))) {}

  Index band_elements() const { return (taps + 1) * band_rows * band_cols; }
  Index count_bands() const { return ceil_div(rows, band_rows) * ceil_div(cols, band_cols); }
  Band get_band(Index index) const {
    const Index bands_per_row = ceil_div(cols, band_cols);
    const Index row = index / bands_per_row * band_rows;
    const Index col = index % bands_per_row * band_cols;
    return {row, std::min(band_rows, rows - row), col, std::min(band_cols, cols - col)};
  }
  Index get_first_position(const Band& band) const {
    return band.first_row * cols + band.first_col;
  }

  // Calls `line(offset in the band, channel, first, last, position)` for each tap and output row.
  // The band's columns in [first, last) read the input, where its column 0 would be at `position`;
  // the others read padding.
  template <class Line>
  void for_each_line(const Band band, const Line& line) const {
    for (Index kx = 0; kx < across.kernel; ++kx) {
      const Index x = across.source(band.first_col, kx);
      const Index first = std::min(band.col_count, ceil_div(std::max<Index>(-x, 0), across.stride));
      const Index last =
          std::clamp(ceil_div(std::max<Index>(width - x, 0), across.stride), first, band.col_count);
      for (Index channel = 0; channel < channels; ++channel) {
        for (Index ky = 0; ky < down.kernel; ++ky) {
          for (Index row = 0; row < band.row_count; ++row) {
            const Index y = down.source(band.first_row + row, ky);
            const Index offset =
                (((channel * down.kernel + ky) * across.kernel + kx) * band.row_count + row) *
                band.col_count;
            line(offset, channel, first, y >= 0 && y < height ? last : first, y * width + x);
          }
        }
      }
    }
  }

  template <class T>
  void unfold(T* unfolded, Matrix<const T> image, const Band& band) const {
    const Index step = across.stride * image.col_stride;
    std::fill_n(unfolded, taps * band.count_positions(), T{0});
    for_each_line(band, [&](Index offset, Index channel, Index first, Index last, Index position) {
      if (first == last) return;
      const T* source = &image(channel, position + first * across.stride);
      if (step == 1) std::copy_n(source, last - first, unfolded + offset + first);
      else
        for (Index i = 0; i < last - first; ++i) unfolded[offset + first + i] = source[i * step];
    });
  }

  template <class T>
  void fold(const T* unfolded, Matrix<T> image, const Band& band) const {
    for_each_line(band, [&](Index offset, Index channel, Index first, Index last, Index position) {
      for (Index col = first; col < last; ++col)
        image(channel, position + col * across.stride) += unfolded[offset + col];
    });
  }

  static constexpr Index kBandElements = 1 << 15;
  WindowAxis down;
  WindowAxis across;
  Index images, groups;
  Index channels, filters;  // Per group.
  Index height, width;      // Of the input.
  Index rows, cols;         // Of the output.
  Index taps;
  Index band_rows, band_cols;
};

template <class T>
class Forward {
 public:
  explicit Forward(KernelSetup& setup)
      : windows_(setup.attrs<ConvAttrs>(), setup.input(0), setup.input(1), setup.output()),
        input_(read_planes(setup, 0)),
        output_(write_planes(setup)) {}

  void operator()(const KernelArgs& args) const {
    static constinit Cost cost("conv2d", dtype_of<T>());
    const Windows& w = windows_;
    const Index bands = w.count_bands();
    parallel_for(cost, w.images * w.groups * bands,
                 gemm_units(w.filters + 8, w.band_rows * w.band_cols, w.taps),
                 [&](Index begin, Index end) {
                   const detail::Scratch<T> unfolded(w.band_elements());
                   for (Index task = begin; task < end; ++task) {
                     const Index image = task / bands / w.groups;
                     const Index group = task / bands % w.groups;
                     const Band band = w.get_band(task % bands);
                     const Index positions = band.count_positions();
                     w.unfold(unfolded.data(),
                              input_.get_matrix(args.in<T>(0), image, group * w.channels), band);
                     const T* bias = args.in<T>(2);
                     gemm(Gemm<T>{w.filters,
                                  positions,
                                  w.taps,
                                  {args.in<T>(1) + group * w.filters * w.taps, w.taps, 1},
                                  {unfolded.data(), positions, 1},
                                  output_.get_matrix(args.out<T>(), image, group * w.filters)
                                      .from(0, w.get_first_position(band)),
                                  {bias != nullptr ? bias + group * w.filters : nullptr, 1, 0}});
                   }
                 });
  }

 private:
  Windows windows_;
  Planes input_;
  Planes output_;
};

template <class T>
class Gradients {
 public:
  explicit Gradients(KernelSetup& setup)
      : windows_(setup.attrs<ConvAttrs>(), setup.input(1), setup.input(2), setup.input(0)),
        grad_(read_planes(setup, 0)),
        input_(read_input_planes(setup)),
        grad_input_(write_planes(setup)),
        image_units_(windows_.groups * gemm_units(windows_.filters + 8,
                                                  windows_.rows * windows_.cols, windows_.taps)),
        partial_size_(setup.input(2).size(0) * (windows_.taps + 1)),
        chunks_(windows_.images, image_units_,
                std::clamp<Index>(kPartialElements / std::max<Index>(partial_size_, 1), 2, 32)) {
    setup.reserve_workspace(chunks_.size() * partial_size_ * sizeof(double));
  }

  void operator()(const KernelArgs& args) const {
    static constinit Cost cost("conv2d_backward", dtype_of<T>());
    parallel_for(cost, chunks_.size(), chunks_.max_size() * image_units_,
                 [&](Index begin, Index end) {
                   for (Index chunk = begin; chunk < end; ++chunk) run_chunk(args, chunk);
                 });
    const Windows& w = windows_;
    for (Index filter = 0; filter < w.groups * w.filters; ++filter) {
      const double* column = args.workspace<double>() +
                             filter / w.filters * (w.taps + 1) * w.filters + filter % w.filters;
      const auto total = [&](Index tap) {
        return static_cast<T>(
            sum_partials(column + tap * w.filters, chunks_.size(), partial_size_));
      };
      for (Index tap = 0; tap < w.taps && args.out<T>(1) != nullptr; ++tap)
        args.out<T>(1)[filter * w.taps + tap] = total(tap);
      if (args.out<T>(2) != nullptr) args.out<T>(2)[filter] = total(w.taps);
    }
  }

 private:
  static constexpr Index kPartialElements = 1 << 22;

  // The number of positions that are summed in T.
  static constexpr Index kMaxSummedPositions = 1 << 14;

  // The sums are a [taps + 1, filters] matrix per group. The extra tap is all ones, and yields the
  // bias gradient.
  void run_chunk(const KernelArgs& args, Index chunk) const {
    const Windows& w = windows_;
    const detail::Scratch<T> unfolded(w.band_elements());
    const detail::Scratch<T> sums(partial_size_);
    double* totals = args.workspace<double>() + chunk * partial_size_;
    std::fill_n(sums.data(), partial_size_, T{0});
    std::fill_n(totals, partial_size_, 0.0);
    Index summed_positions = 0;
    const auto flush_sums = [&] {
      for (Index i = 0; i < partial_size_; ++i) totals[i] += std::exchange(sums[i], 0);
      summed_positions = 0;
    };
    for (Index image = chunks_.begin(chunk); image < chunks_.end(chunk); ++image) {
      if (T* grad_input = args.out<T>(0))
        std::fill_n(grad_input + image * grad_input_.image_stride,
                    w.groups * w.channels * w.height * w.width, T{0});
      for (Index index = 0; index < w.count_bands(); ++index) {
        if (summed_positions >= kMaxSummedPositions) flush_sums();
        const Band band = w.get_band(index);
        for (Index group = 0; group < w.groups; ++group)
          run_band(args, image, group, band, unfolded.data(),
                   sums.data() + group * (w.taps + 1) * w.filters);
        summed_positions += band.count_positions();
      }
    }
    flush_sums();
  }

  void run_band(const KernelArgs& args, Index image, Index group, const Band& band, T* unfolded,
                T* group_sums) const {
    const Windows& w = windows_;
    const Index positions = band.count_positions();
    const Matrix<const T> grad = grad_.get_matrix(args.in<T>(0), image, group * w.filters)
                                     .from(0, w.get_first_position(band));
    if (args.out<T>(1) != nullptr || args.out<T>(2) != nullptr) {
      w.unfold(unfolded, input_.get_matrix(args.in<T>(1), image, group * w.channels), band);
      std::fill_n(unfolded + w.taps * positions, positions, T{1});
      const Matrix<T> sums = {group_sums, w.filters, 1};
      gemm(Gemm<T>{w.taps + 1,
                   w.filters,
                   positions,
                   {unfolded, positions, 1},
                   grad.transposed(),
                   sums,
                   sums});
    }
    if (T* grad_input = args.out<T>(0)) {
      gemm(Gemm<T>{w.taps,
                   positions,
                   w.filters,
                   {args.in<T>(2) + group * w.filters * w.taps, 1, w.taps},
                   grad,
                   {unfolded, positions, 1}});
      w.fold(unfolded, grad_input_.get_matrix(grad_input, image, group * w.channels), band);
    }
  }

  Windows windows_;
  Planes grad_;
  Planes input_;
  Planes grad_input_;
  Index image_units_;
  Index partial_size_;
  Chunks chunks_;
};

[[maybe_unused]] const bool kAttached = [] {
  attach_floating<Forward>("conv2d", "unfold");
  attach_floating<Gradients>("conv2d_backward", "unfold", {.skip = true});
  return true;
}();

}  // namespace
}  // namespace rote::cpu

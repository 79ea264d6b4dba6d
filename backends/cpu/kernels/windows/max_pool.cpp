// Max pooling, vectorized across channels or across the columns of a plane.
#include "backends/cpu/simd/targets.h"
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/windows/max_pool.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rote::cpu::HWY_NAMESPACE {
namespace {

// Tap indices are compared and selected as T, which represents those of the largest window exactly.
template <class T>
using TapTag = hn::Rebind<std::int32_t, hn::ScalableTag<T>>;

template <class T, bool IsFull>
HWY_INLINE void store_taps(PackOffset<T, IsFull> at, std::int32_t* array, Pack<T> taps) {
  hn::Vec<TapTag<T>> integers;
  if constexpr (sizeof(T) == 4) integers = hn::ConvertInRangeTo(TapTag<T>(), taps.raw);
  else integers = hn::DemoteInRangeTo(TapTag<T>(), taps.raw);
  if constexpr (IsFull) hn::StoreU(integers, TapTag<T>(), array + at.offset);
  else hn::StoreN(integers, TapTag<T>(), array + at.offset, at.count);
}

template <class T, class Offset>
HWY_INLINE Pack<T> load_taps(Offset at, const std::int32_t* array) {
  const auto taps = hn::LoadN(TapTag<T>(), array + at.offset, at.count);
  if constexpr (sizeof(T) == 4) return hn::ConvertTo(hn::ScalableTag<T>(), taps);
  else return hn::PromoteTo(hn::ScalableTag<T>(), taps);
}

// The taps of one window that lie inside the image.
struct TapRange {
  Index first = 0;
  Index last;

  TapRange(const WindowAxis& axis, Index window, Index extent) : last(axis.kernel) {
    while (first < last && axis.source(window, first) < 0) ++first;
    while (first < last && axis.source(window, last - 1) >= extent) --last;
  }
};

struct Geometry {
  Geometry(const PoolAttrs& attrs, const TensorSpec& input, const TensorSpec& output)
      : down(attrs.along(0)),
        across(attrs.along(1)),
        images(input.size(0)),
        channels(input.size(1)),
        height(input.size(2)),
        width(input.size(3)),
        rows(output.size(2)),
        cols(output.size(3)) {}

  static bool overlaps(const WindowAxis& axis) {
    return axis.dilation > 1 || axis.kernel > axis.stride;
  }
  bool overlaps() const { return overlaps(down) || overlaps(across); }
  /// Whether each element of the input is in exactly one window.
  bool covers_once() const {
    return !overlaps() && down.kernel == down.stride && across.kernel == across.stride &&
           down.source(rows, 0) >= height && across.source(cols, 0) >= width;
  }
  Index input_size() const { return height * width * channels; }
  Index output_size() const { return rows * cols * channels; }

  // Calls `window(offset in the output, taps)` along one row of an image, where `taps(visit)` calls
  // `visit(tap, offset in the input)`.
  template <class Window>
  HWY_INLINE void for_each_window(Index row, Window window) const {
    const TapRange ys(down, row, height);
    const auto with_taps = [&](Index col, auto rows_of_taps, auto cols_of_taps, Index ky,
                               Index kx) ROTE_INLINE_LAMBDA {
      const Index corner = (down.source(row, ky) * width + across.source(col, kx)) * channels;
      window((row * cols + col) * channels, [&](auto visit) ROTE_INLINE_LAMBDA {
        for (Index y = 0; y < rows_of_taps; ++y) {
          for (Index x = 0; x < cols_of_taps; ++x)
            visit((ky + y) * across.kernel + kx + x,
                  corner + (y * down.dilation * width + x * across.dilation) * channels);
        }
      });
    };
    for (Index col = 0; col < cols; ++col) {
      const TapRange xs(across, col, width);
      const Index tap_rows = ys.last - ys.first;
      const Index tap_cols = xs.last - xs.first;
      // Unrolls the common 2x2 window, where loop overhead would dominate.
      constexpr std::integral_constant<Index, 2> kTwo;
      if (tap_rows == 2 && tap_cols == 2) with_taps(col, kTwo, kTwo, ys.first, xs.first);
      else with_taps(col, tap_rows, tap_cols, ys.first, xs.first);
    }
  }

  WindowAxis down;
  WindowAxis across;
  Index images, channels, height, width, rows, cols;
};

// The running maximum and its tap index. Ties keep the first value; among NaNs, the last is kept.
template <class T>
struct ArgMax {
  Pack<T> tap;
  Pack<T> value = -kInfinity<T>;

  HWY_INLINE void update(Pack<T> other, Index other_tap) {
    const Mask<T> is_better = (other > value) | is_nan(other);
    value = select(is_better, other, value);
    tap = select(is_better, other_tap, tap);
  }
  template <class Offset>
  HWY_INLINE void store(Offset at, T* values, std::int32_t* taps, Index offset) const {
    if (values != nullptr) at.store(values + offset, value);
    if (taps != nullptr) store_taps(at, taps + offset, tap);
  }
};

template <class T>
class Forward {
 public:
  explicit Forward(KernelSetup& setup)
      : geometry_(setup.attrs<PoolAttrs>(), setup.input(0), setup.output()) {
    setup.read_as(0, with_axis_fastest(setup.input(0), 1));
    for (const std::size_t o : {0, 1}) setup.write_as(o, with_axis_fastest(setup.output(o), 1));
  }

  void operator()(const KernelArgs& args) const {
    static constinit Cost cost("max_pool2d", dtype_of<T>());
    const Geometry& g = geometry_;
    parallel_for(cost, g.images * g.rows, g.cols * g.channels * g.down.kernel * g.across.kernel,
                 [&](Index begin, Index end) {
                   for (Index line = begin; line < end; ++line)
                     run_row(args, line / g.rows, line % g.rows);
                 });
  }

 private:
  void run_row(const KernelArgs& args, Index image, Index row) const {
    const Geometry g = geometry_;
    const T* x = args.in<T>(0) + image * g.input_size();
    T* out = args.out<T>(0);
    auto* out_taps = args.out<std::int32_t>(1);
    g.for_each_window(row, [&](Index offset, auto taps) ROTE_INLINE_LAMBDA {
      offset += image * g.output_size();
      for_each_pack<T>(g.channels, [&](auto at) ROTE_INLINE_LAMBDA {
        ArgMax<T> best = {-1};
        bool is_first = true;
        taps([&](Index tap, Index source) ROTE_INLINE_LAMBDA {
          if (std::exchange(is_first, false)) best.tap = tap;
          best.update(at.load(x + source), tap);
        });
        best.store(at, out, out_taps, offset);
      });
    });
  }

  Geometry geometry_;
};

// For wide contiguous planes, this is faster than converting to channels-last and back. Each plane
// is first copied into a buffer padded with -infinity.
template <class T, Index Stride>
class PlanarForward {
 public:
  explicit PlanarForward(const Geometry& g)
      : geometry_(g),
        padded_width_(std::max(round_up_to_lanes<T>(g.cols) * Stride + g.across.kernel,
                               g.width - g.across.source(0, 0))),
        first_taps_(g.cols) {
    for (Index col = 0; col < g.cols; ++col)
      first_taps_[col] = static_cast<T>(TapRange(g.across, col, g.width).first);
  }

  void operator()(const KernelArgs& args) const {
    static constinit Cost cost("max_pool2d by planes", dtype_of<T>());
    const Geometry& g = geometry_;
    parallel_for(cost, g.images * g.channels, g.rows * g.cols * g.down.kernel * g.across.kernel,
                 [&](Index begin, Index end) {
                   const detail::Scratch<T> lines(g.height * padded_width_);
                   std::fill_n(lines.data(), g.height * padded_width_, -kInfinity<T>);
                   for (Index plane = begin; plane < end; ++plane) run(args, plane, lines.data());
                 });
  }

 private:
  static HWY_INLINE Pack<T> load_strided(const T* from) {
    if constexpr (Stride == 1) return Pack<T>::load(from);
    else
      return hn::ConcatEven(hn::ScalableTag<T>(), Pack<T>::load(from + kLanes<T>).raw,
                            Pack<T>::load(from).raw);
  }

  void run(const KernelArgs& args, Index plane, T* lines) const {
    const Geometry g = geometry_;
    const Index line = padded_width_;
    const T* first_taps = first_taps_.data();
    T* out = args.out<T>(0);
    auto* out_taps = args.out<std::int32_t>(1);
    const T* x = args.in<T>(0) + plane * g.height * g.width;
    for (Index y = 0; y < g.height; ++y) {
      for_each_pack<T>(g.width, [=, to = lines + y * line - g.across.source(0, 0)](auto at)
                                    ROTE_INLINE_LAMBDA { at.store(to, at.load(x + y * g.width)); });
    }
    for (Index row = 0; row < g.rows; ++row) {
      const TapRange ys(g.down, row, g.height);
      for_each_pack<T>(g.cols, [&](auto at) ROTE_INLINE_LAMBDA {
        ArgMax<T> best = {at.load(first_taps) + ys.first * g.across.kernel};
        for (Index ky = ys.first; ky < ys.last; ++ky) {
          const T* from = lines + g.down.source(row, ky) * line + at.offset * Stride;
          for (Index kx = 0; kx < g.across.kernel; ++kx)
            best.update(load_strided(from + kx), ky * g.across.kernel + kx);
        }
        best.store(at, out, out_taps, (plane * g.rows + row) * g.cols);
      });
    }
  }

  Geometry geometry_;
  Index padded_width_;  // The padded row length.
  std::vector<T> first_taps_;
};

template <class T>
Launch prepare_planar_forward(KernelSetup& setup) {
  const Geometry g(setup.attrs<PoolAttrs>(), setup.input(0), setup.output());
  if (!setup.output().is_contiguous() || 2 * g.cols < kLanes<T> || g.across.stride > 2 ||
      g.across.kernel > g.width || g.across.dilation > 1 || g.down.dilation > 1)
    return {};
  setup.count_held_bytes(g.cols * sizeof(T));
  if (g.across.stride == 1) return PlanarForward<T, 1>(g);
  return PlanarForward<T, 2>(g);
}

template <class T>
class Gradient {
 public:
  explicit Gradient(KernelSetup& setup)
      : geometry_(setup.attrs<PoolAttrs>(), setup.input(0), setup.input(1)) {
    setup.read_as(0, setup.input(0));
    for (const std::size_t i : {1, 2}) setup.read_as(i, with_axis_fastest(setup.input(i), 1));
    setup.write_as(0, with_axis_fastest(setup.output(), 1));
  }

  void operator()(const KernelArgs& args) const {
    static constinit Cost cost("max_pool2d_backward", dtype_of<T>());
    parallel_for(cost, geometry_.images, geometry_.input_size(), [&](Index begin, Index end) {
      for (Index image = begin; image < end; ++image) {
        if (geometry_.overlaps()) run_image<true>(args, image);
        else run_image<false>(args, image);
      }
    });
  }

 private:
  template <bool Overlaps>
  void run_image(const KernelArgs& args, Index image) const {
    const Geometry g = geometry_;
    const T* grad = args.in<T>(1) + image * g.output_size();
    const std::int32_t* best_taps = args.in<std::int32_t>(2) + image * g.output_size();
    T* out = args.out<T>() + image * g.input_size();
    if (!g.covers_once()) std::fill_n(out, g.input_size(), T{0});
    for (Index row = 0; row < g.rows; ++row) {
      g.for_each_window(row, [&](Index offset, auto taps) ROTE_INLINE_LAMBDA {
        for_each_pack<T>(g.channels, [&](auto at) ROTE_INLINE_LAMBDA {
          const Pack<T> best = load_taps<T>(at, best_taps + offset);
          const Pack<T> grad_output = at.load(grad + offset);
          taps([&](Index tap, Index target) ROTE_INLINE_LAMBDA {
            const Pack<T> contribution = select(best == tap, grad_output, 0);
            at.store(out + target, Overlaps ? at.load(out + target) + contribution : contribution);
          });
        });
      });
    }
  }

  Geometry geometry_;
};

// For contiguous planes, scattering each gradient to its argmax is faster than converting to
// channels-last.
template <class T>
Launch prepare_planar_gradient(KernelSetup& setup) {
  static constinit Cost cost("max_pool2d_backward by planes", dtype_of<T>());
  const Geometry g(setup.attrs<PoolAttrs>(), setup.input(0), setup.input(1));
  if (!setup.output().is_contiguous() || g.down.kernel * g.across.kernel > g.height * g.width)
    return {};
  setup.read_as(0, setup.input(0));
  std::vector<Index> offsets(g.down.kernel * g.across.kernel);
  for (Index tap = 0; tap < std::ssize(offsets); ++tap)
    offsets[tap] = g.down.source(0, tap / g.across.kernel) * g.width +
                   g.across.source(0, tap % g.across.kernel);
  setup.count_held_bytes(offsets.size() * sizeof(Index));
  return [g, offsets = std::move(offsets)](const KernelArgs& args) {
    parallel_for(cost, g.images * g.channels, g.height * g.width, [&, g](Index begin, Index end) {
      const T* grad = args.in<T>(1) + begin * g.rows * g.cols;
      const std::int32_t* best = args.in<std::int32_t>(2) + begin * g.rows * g.cols;
      for (Index plane = begin; plane < end; ++plane) {
        T* out = args.out<T>() + plane * g.height * g.width;
        std::fill_n(out, g.height * g.width, T{0});
        for (Index row = 0; row < g.rows; ++row) {
          for (Index col = 0; col < g.cols; ++col, ++grad, ++best) {
            if (static_cast<std::size_t>(*best) < offsets.size())
              out[row * g.down.stride * g.width + col * g.across.stride + offsets[*best]] += *grad;
          }
        }
      }
    });
  };
}

void attach_kernels() {
  attach("max_pool2d", {.name = "by planes",
                        .prepare = prepare_planar_forward<float>,
                        .handles_skip = true,
                        .priority = kSpecialPriority});
  attach("max_pool2d_backward", {.name = "by planes",
                                 .prepare = prepare_planar_gradient<float>,
                                 .priority = kSpecialPriority});
  attach_floating<Forward>("max_pool2d", "channels last", {.skip = true});
  attach_floating<Gradient>("max_pool2d_backward", "channels last");
}

}  // namespace
}  // namespace rote::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
ROTE_ATTACH_KERNELS
#endif

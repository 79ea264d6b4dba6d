// Separable resampling: weighted sums along one axis at a time, vectorized across the inner axes.
#include "backends/cpu/simd/targets.h"
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/windows/resample.cpp"
#include <hwy/foreach_target.h>

#include "backends/common/window_layout.h"
#include "backends/cpu/kernels/windows/tap_table.h"
#include "backends/cpu/simd/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rote::cpu::HWY_NAMESPACE {
namespace {

// Reads [outer, from, inner] and writes [outer, to, inner].
struct PassLayout {
  Index outer, from, to, inner;
};

template <class T>
class AxisPass {
 public:
  AxisPass(KernelSetup& setup, std::size_t axis, const PassLayout& layout)
      : layout_(layout),
        taps_(create_tap_table(setup.attrs<ResampleAttrs>(), axis)),
        weights_(taps_.weights.begin(), taps_.weights.end()),
        mean_tap_count_(count_taps(taps_) / layout_.to),
        sums_runs_(layout_.inner == 1 && taps_.kind != Kind::Listed &&
                   mean_tap_count_ >= 2 * kLanes<T>) {
    taps_.weights = std::vector<double>();
    setup.count_held_bytes(sizeof(taps_.ranges[0]) * taps_.ranges.size() +
                           sizeof(Index) * taps_.sources.size() + sizeof(T) * weights_.size());
  }

  void operator()(const T* input, T* output) const {
    static constinit Cost cost("resample", dtype_of<T>());
    const Index from = layout_.from;
    const Index to = layout_.to;
    const Index inner = layout_.inner;
    const Index taps = 1 + mean_tap_count_;
    const Index bundles = inner == 1 && !sums_runs_ ? layout_.outer / kLanes<T> : 0;
    parallel_for(cost, bundles, kLanes<T> * to * taps, [&](Index begin, Index end) {
      const detail::Scratch<T> scratch((from + to) * kLanes<T>);
      for (Index line = begin * kLanes<T>; line < end * kLanes<T>; line += kLanes<T>)
        run_bundle(input + line * from, output + line * to, scratch.data());
    });
    const Index done = bundles * kLanes<T> * to;
    parallel_for(cost, layout_.outer * to - done,
                 (sums_runs_ ? 1 : std::max(inner, kLanes<T>)) * taps, [&](Index begin, Index end) {
                   for (Index next = done + begin; next < done + end;) {
                     const Index first = next % to;
                     const Index last = std::min(to, first + done + end - next);
                     run(input + next / to * from * inner, output + (next - first) * inner, inner,
                         first, last);
                     next += last - first;
                   }
                 });
  }

 private:
  using Kind = TapTable::Kind;

  static Index count_taps(const TapTable& taps) {
    Index count = 0;
    for (const auto& [begin, end] : taps.ranges) count += end - begin;
    return count;
  }

  // Sums `get_term(tap)` in blocks, so that the rounding error of a long window stays small.
  template <class Sum, class GetTerm>
  static HWY_INLINE Sum sum_taps(geometry::Range<Index> range, GetTerm get_term) {
    constexpr Index kBlockTaps = 1024;
    const auto sum_block = [=](Index begin) ROTE_INLINE_LAMBDA {
      Sum sum = 0;
      for (Index tap = begin; tap < std::min(range.end, begin + kBlockTaps); ++tap)
        sum = sum + get_term(tap);
      return sum;
    };
    Sum total = sum_block(range.begin);
    for (Index begin = range.begin + kBlockTaps; HWY_UNLIKELY(begin < range.end);
         begin += kBlockTaps)
      total = total + sum_block(begin);
    return total;
  }

  // Transposes kLanes contiguous lines so that each occupies one lane.
  void run_bundle(const T* from, T* to, T* scratch) const {
    T* sums = scratch + layout_.from * kLanes<T>;
    transpose<T>({scratch, kLanes<T>, 1}, {from, 1, layout_.from}, layout_.from, kLanes<T>);
    run(scratch, sums, kLanes<T>, 0, layout_.to);
    transpose<T>({to, layout_.to, 1}, {sums, 1, kLanes<T>}, kLanes<T>, layout_.to);
  }

  void run(const T* from, T* to, Index inner, Index first, Index last) const {
    if (taps_.kind == Kind::Listed) run_kind<Kind::Listed>(from, to, inner, first, last);
    else if (taps_.kind == Kind::Windows) run_kind<Kind::Windows>(from, to, inner, first, last);
    else run_kind<Kind::TransposedWindows>(from, to, inner, first, last);
  }

  template <Kind TapKind>
  HWY_INLINE void run_kind(const T* from, T* to, Index inner, Index first, Index last) const {
    const geometry::Range<Index>* ranges = taps_.ranges.data();
    const T* weights = weights_.data();
    const auto get_source = [sources = taps_.sources.data()](Index tap) ROTE_INLINE_LAMBDA {
      return TapKind == Kind::Listed ? sources[tap] : tap;
    };
    const auto get_weight = [=](Index result, Index tap) ROTE_INLINE_LAMBDA {
      return weights[TapKind == Kind::Windows ? result : tap];
    };
    for (Index i = first; TapKind != Kind::Listed && sums_runs_ && i < last; ++i) {
      to[i] = static_cast<T>(sum_over<T>(
          ranges[i].end - ranges[i].begin,
          [=, begin = ranges[i].begin](auto at) ROTE_INLINE_LAMBDA {
            return (TapKind == Kind::Windows ? Pack<T>(weights[i]) : at.load(weights + begin)) *
                   at.load(from + begin);
          }));
    }
    for (Index i = first; !sums_runs_ && inner == 1 && i < last; ++i) {
      to[i] = sum_taps<T>(ranges[i], [=](Index tap) ROTE_INLINE_LAMBDA {
        return get_weight(i, tap) * from[get_source(tap)];
      });
    }
    for (Index i = first; inner > 1 && i < last; ++i) {
      for_each_pack<T>(inner, [=, range = ranges[i]](auto at) ROTE_INLINE_LAMBDA {
        at.store(to + i * inner, sum_taps<Pack<T>>(range, [=](Index tap) ROTE_INLINE_LAMBDA {
                   return get_weight(i, tap) * at.load(from + get_source(tap) * inner);
                 }));
      });
    }
  }

  PassLayout layout_;
  TapTable taps_;
  std::vector<T> weights_;
  Index mean_tap_count_;
  bool sums_runs_;  // Whether a result reads enough consecutive elements to fill the lanes.
};

template <class T>
class Resample {
 public:
  explicit Resample(KernelSetup& setup) {
    const auto& attrs = setup.attrs<ResampleAttrs>();
    const Index count = std::ssize(attrs.from);
    const WindowLayout layout(setup.input(0), setup.output(),
                              wrap_axis(attrs.dim, setup.output().rank()), count);
    setup.read_as(0, layout.get_spec(setup.input(0), dtype_of<T>()));
    setup.write_as(0, layout.get_spec(setup.output(), dtype_of<T>()));

    Dims sizes = attrs.transposed ? attrs.to : attrs.from;
    const Dims& output_sizes = attrs.transposed ? attrs.from : attrs.to;
    // The last axis does not vectorize, so it is processed when the tensor is smallest.
    const bool is_reversed = (attrs.to[count - 1] > attrs.from[count - 1]) != attrs.transposed;
    Index workspace_size = 0;
    for (Index step = 0; step < count; ++step) {
      const Index axis = is_reversed ? count - 1 - step : step;
      PassLayout pass = {layout.outer_size, sizes[axis], output_sizes[axis], layout.inner_size};
      for (Index other = 0; other < count; ++other) {
        if (other != axis) (other < axis ? pass.outer : pass.inner) *= sizes[other];
      }
      sizes[axis] = pass.to;
      passes_.emplace_back(setup, axis, pass);
      if (step + 1 == count) break;
      workspace_offsets_.push_back(workspace_size);
      workspace_size += round_up_to_lanes<T>(pass.outer * pass.to * pass.inner);
    }
    setup.reserve_workspace(workspace_size * sizeof(T));
  }

  void operator()(const KernelArgs& args) const {
    const T* input = args.in<T>(0);
    for (std::size_t step = 0; step < passes_.size(); ++step) {
      T* output = step < workspace_offsets_.size() ? args.workspace<T>() + workspace_offsets_[step]
                                                   : args.out<T>();
      passes_[step](input, output);
      input = output;
    }
  }

 private:
  std::vector<AxisPass<T>> passes_;
  Dims workspace_offsets_;  // Of the intermediate results.
};

void attach_kernels() { attach_floating<Resample>("resample", "taps"); }

}  // namespace
}  // namespace rote::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
ROTE_ATTACH_KERNELS
#endif

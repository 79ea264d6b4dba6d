#include <numeric>

#include "backends/cpu/simd/targets.h"
#define HWY_TARGET_INCLUDE "backends/cpu/loops/reducers.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/loops/fused.h"
#include "backends/cpu/loops/reduce.h"
#include "backends/cpu/simd/maths-inl.h"
#include "runtime/registry/registry.h"

HWY_BEFORE_NAMESPACE();
namespace rote::cpu::HWY_NAMESPACE {
namespace {

#include "ops/elementwise/formulas.h"

template <class F, class T>
constexpr T get_fold_identity() {
  using Limits = std::numeric_limits<T>;
  if constexpr (std::same_as<F, add_formula>) return 0;
  else if constexpr (std::same_as<F, mul_formula>) return 1;
  else if constexpr (std::same_as<F, maximum_formula>)
    return Limits::has_infinity ? -Limits::infinity() : Limits::min();
  else return Limits::has_infinity ? Limits::infinity() : Limits::max();
}

// Folds with the binary formula F.
template <class F, class T>
struct Fold {
  using Total = Wide<T>;

  static void start(void* totals, Index count) {
    for (Index i = 0; i < count; ++i)
      static_cast<Total*>(totals)[i] = get_fold_identity<F, Total>();
  }

  static HWY_INLINE void merge(void* totals, const void* others, Index count) {
    auto* into = static_cast<Total*>(totals);
    for_each_pack<Total>(count, [=](auto at) ROTE_INLINE_LAMBDA {
      at.store(into, F::value(at.load(into), at.load(static_cast<const Total*>(others))));
    });
  }

  static HWY_INLINE Total combine_totals(Total a, Total b) {
    return hn::GetLane(F::value(Pack<Total>(a), Pack<Total>(b)).raw);
  }

  static HWY_INLINE Total reduce_row(const T* row, Index cols) {
    const auto load = [=](auto at) ROTE_INLINE_LAMBDA { return at.load(row); };
    const auto combine = [](Pack<T> a, Pack<T> b) ROTE_INLINE_LAMBDA { return F::value(a, b); };
    if constexpr (std::same_as<F, add_formula>) {
      return sum_array(row, cols);
    } else {
      const Pack<T> lanes = fold_packs<T>(0, cols, get_fold_identity<F, T>(), load, combine);
      const hn::ScalableTag<T> tag;
      if constexpr (std::same_as<F, mul_formula>) {
        T factors[kLanes<T>];
        lanes.store(factors);
        return std::accumulate(factors, factors + kLanes<T>, Wrapping<Total>{1},
                               std::multiplies<Wrapping<Total>>());
      } else {
        if (any_of(is_nan(lanes))) return kNan<T>;
        return std::same_as<F, maximum_formula> ? hn::ReduceMax(tag, lanes.raw)
                                                : hn::ReduceMin(tag, lanes.raw);
      }
    }
  }

  static void fold_rows(void* totals, const Tile& values, Index rows, Index cols) {
    for (Index row = 0; row < rows; ++row) {
      Total& total = static_cast<Total*>(totals)[row];
      total = combine_totals(total, reduce_row(&values.as<const T>()(row, 0), cols));
    }
  }

  // Folds kRows rows at a time in T, with two independent accumulators, then merges the result into
  // the 64-bit totals.
  static void fold_columns(void* totals, const Tile& values, Index rows, Index cols) {
    constexpr Index kRows = 32;
    const Index stride = values.row_stride;
    for (Index first = 0; first < rows; first += kRows) {
      const T* top = &values.as<const T>()(first, 0);
      const Index count = std::min(kRows, rows - first);
      for_each_pack<T>(cols, [=](auto at) ROTE_INLINE_LAMBDA {
        Pack<T> even = count % 2 == 0 ? Pack<T>(get_fold_identity<F, T>()) : at.load(top);
        Pack<T> odd = get_fold_identity<F, T>();
        for (Index row = count % 2; row < count; row += 2) {
          even = F::value(even, at.load(top + row * stride));
          odd = F::value(odd, at.load(top + (row + 1) * stride));
        }
        Total wide[kLanes<T>];
        store_wide(F::value(even, odd), wide);
        merge(static_cast<Total*>(totals) + at.offset, wide, at.count);
      });
    }
  }
};

template <class F, class T>
Reducer make_reducer(std::string_view name, Dtype compute = dtype_of<T>()) {
  static Cost cost(name, compute);
  using Loops = Fold<F, T>;
  return {compute, &cost, Loops::start, Loops::fold_rows, Loops::fold_columns, Loops::merge};
}

template <class F>
void attach_reduction(std::string_view op, Finish finish = Finish::AsIs) {
  const auto prepare = [=](KernelSetup& setup) {
    const Dtype dtype = setup.output().dtype();
    if (setup.input(0).dtype() == kBool && !is_floating_point(dtype))
      return prepare_reduction(setup, make_reducer<F, std::uint8_t>(op, kBool), finish);
    if (dtype == kFloat64) return prepare_reduction(setup, make_reducer<F, double>(op), finish);
    return prepare_reduction(
        setup,
        is_floating_point(dtype) ? make_reducer<F, float>(op) : make_reducer<F, std::int64_t>(op),
        finish);
  };
  attach_general(op, "vector", prepare);
  // Supports WriteRequest::Add, so that a bias gradient accumulates in place across uses.
  const auto prepare_adding = [=](KernelSetup& setup) {
    return setup.request() == WriteRequest::Add && is_floating_point(setup.output().dtype())
               ? prepare(setup)
               : Launch();
  };
  attach(op, {.name = "vector, adding",
              .dtypes = kFloatingDtypes,
              .prepare = prepare_adding,
              .handles_add = true,
              .priority = kSpecialPriority});
  detail::get_or_declare_op(op).set(
      get_reducer_table(), {make_reducer<F, float>(op), make_reducer<F, double>(op), finish});
}

// Finds the extreme value with a vector reduction, then the index of its first occurrence.
template <class F, class T>
Launch prepare_search(KernelSetup& setup, std::string_view op) {
  static Cost cost(op, dtype_of<T>());
  const TensorSpec& input = setup.input(0);
  const std::optional<Index> dim = input.rank() > 0 ? setup.attrs<ArgmaxAttrs>().dim : std::nullopt;
  setup.read_as(0, dim ? with_axis_fastest(input, wrap_axis(*dim, input.rank()), dtype_of<T>())
                       : contiguous_as(input, dtype_of<T>()));
  return [length = dim ? input.size(*dim) : input.numel()](const KernelArgs& args) HWY_ATTR {
    parallel_for(cost, args.output().numel(), length, [&](Index begin, Index end) HWY_ATTR {
      for (Index r = begin; r < end; ++r) {
        const T* row = args.in<T>(0) + r * length;
        const Pack<T> extreme = static_cast<T>(Fold<F, T>::reduce_row(row, length));
        Index position = 0;
        for (Index lane = -1; lane < 0; position += lane < 0 ? kLanes<T> : lane) {
          const Pack<T> values = position + kLanes<T> <= length
                                     ? Pack<T>::load(row + position)
                                     : PackOffset<T, false>{position, length - position}.load(row);
          lane =
              hn::FindFirstTrue(hn::ScalableTag<T>(), ((values == extreme) | is_nan(values)).raw);
        }
        args.out<Index>()[r] = position;
      }
    });
  };
}

template <class F>
void attach_search(std::string_view op) {
  attach_general(op, "vector", [op](KernelSetup& setup) {
    return visit_compute_type(setup.input(0).dtype(),
                              [&]<class T>(T) { return prepare_search<F, T>(setup, op); });
  });
}

void attach_kernels() {
  attach_reduction<add_formula>("sum");
  attach_reduction<add_formula>("mean", Finish::DivideByCount);
  attach_reduction<mul_formula>("prod");
  attach_reduction<maximum_formula>("amax");
  attach_reduction<minimum_formula>("amin");
  attach_search<maximum_formula>("argmax");
  attach_search<minimum_formula>("argmin");
}

}  // namespace
}  // namespace rote::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
ROTE_ATTACH_KERNELS
#endif

// Squares are summed with vectors in T. Only a run whose sum leaves T's range is summed again, one
// element at a time.
#include <cmath>

#include "backends/cpu/simd/targets.h"
#define HWY_TARGET_INCLUDE "backends/cpu/loops/sum_of_squares.cpp"
#include <hwy/foreach_target.h>

#include "backends/common/square_sum.h"
#include "backends/cpu/loops/reduce.h"
#include "backends/cpu/simd/pack-inl.h"
#include "ops/reduction/sum_of_squares.h"

HWY_BEFORE_NAMESPACE();
namespace rote::cpu::HWY_NAMESPACE {
namespace {

// The totals are float64 values, which hold SquareSum's encoding until `finish`.
template <class T>
struct SquareFold {
  static void accumulate(double& total, SquareSum term) {
    total = (SquareSum{total} + term).encoded;
  }

  static HWY_NOINLINE SquareSum sum_elements(const T* values, Index count, Index stride) {
    SquareSum sum = {0};
    for (Index i = 0; i < count; ++i) sum = sum + SquareSum::from_value(values[i * stride]);
    return sum;
  }

  static bool is_in_range(double sum) { return sum >= kMinSquareSum<T> && sum <= kMaxSquareSum<T>; }

  static void start(void* totals, Index count) {
    std::fill_n(static_cast<double*>(totals), count, 0.0);
  }

  static void merge(void* totals, const void* others, Index count) {
    for (Index i = 0; i < count; ++i)
      accumulate(static_cast<double*>(totals)[i], {static_cast<const double*>(others)[i]});
  }

  static void fold_rows(void* totals, const Tile& values, Index rows, Index cols) {
    for (Index row = 0; row < rows; ++row) {
      const T* x = &values.as<const T>()(row, 0);
      const double sum =
          sum_over<T>(cols, [=](auto at) ROTE_INLINE_LAMBDA { return at.load(x) * at.load(x); });
      if (sum == 0 &&
          sum_over<T>(cols, [=](auto at) ROTE_INLINE_LAMBDA { return abs(at.load(x)); }) == 0)
        continue;
      accumulate(static_cast<double*>(totals)[row],
                 is_in_range(sum) ? SquareSum{sum} : sum_elements(x, cols, 1));
    }
  }

  static void fold_columns(void* totals, const Tile& values, Index rows, Index cols) {
    constexpr Index kRows = 32;
    const Index stride = values.row_stride;
    for (Index first = 0; first < rows; first += kRows) {
      const T* top = &values.as<const T>()(first, 0);
      const Index count = std::min(kRows, rows - first);
      for_each_pack<T>(cols, [=](auto at) ROTE_INLINE_LAMBDA {
        Pack<T> squares;
        Pack<T> magnitudes;
        for (Index row = 0; row < count; ++row) {
          const Pack<T> x = at.load(top + row * stride);
          squares = fma(x, x, squares);
          magnitudes = magnitudes + abs(x);
        }
        T sums[kLanes<T>];
        T magnitude_sums[kLanes<T>];
        squares.store(sums);
        magnitudes.store(magnitude_sums);
        for (Index lane = 0; lane < at.count; ++lane) {
          accumulate(static_cast<double*>(totals)[at.offset + lane],
                     is_in_range(sums[lane]) || magnitude_sums[lane] == 0
                         ? SquareSum{sums[lane]}
                         : sum_elements(top + at.offset + lane, count, stride));
        }
      });
    }
  }

  static void finish(double* totals, Index count, const KernelArgs& args) {
    const auto& attrs = args.attrs<SumOfSquaresAttrs>();
    for (Index i = 0; i < count; ++i)
      totals[i] = SquareSum{totals[i]}.compute_quotient(attrs.divisor, attrs.takes_root);
  }
};

template <class T>
Launch prepare(KernelSetup& setup) {
  static constinit Cost cost("sum_of_squares", dtype_of<T>());
  using Loops = SquareFold<T>;
  setup.read_as(0, setup.input(0));
  return prepare_reduction(setup, setup.attrs<SumOfSquaresAttrs>().get_reduction(),
                           {dtype_of<T>(), &cost, Loops::start, Loops::fold_rows,
                            Loops::fold_columns, Loops::merge, Loops::finish},
                           Finish::AsIs);
}

void attach_kernels() {
  attach("sum_of_squares", {.name = "vector",
                            .dtypes = kFloatingDtypes,
                            .prepare =
                                [](KernelSetup& setup) {
                                  return setup.input(0).dtype() == kFloat64 ? prepare<double>(setup)
                                                                            : prepare<float>(setup);
                                },
                            .priority = kGeneralPriority});
}

}  // namespace
}  // namespace rote::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
ROTE_ATTACH_KERNELS
#endif

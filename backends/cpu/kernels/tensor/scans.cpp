// cumsum and cumprod, accumulated in 64 bits.
#include "backends/cpu/simd/targets.h"
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/tensor/scans.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rote::cpu::HWY_NAMESPACE {
namespace {

template <class T, class Combine>
class Scan {
 public:
  explicit Scan(KernelSetup& setup) : shape_(setup.input(0), setup.attrs<ScanAttrs>().dim) {
    setup.read_as(0, contiguous_as(setup.input(0), dtype_of<T>()));
    setup.write_as(0, contiguous_as(setup.output(), dtype_of<T>()));
  }

  void operator()(const KernelArgs& args) const {
    static constinit Cost cost(kAdds ? "cumsum" : "cumprod", dtype_of<T>());
    const Index blocks = ceil_div(shape_.inner, kColumns);
    parallel_for(cost, shape_.outer * blocks, shape_.size * std::min(shape_.inner, kColumns),
                 [&](Index begin, Index end) {
                   for (Index task = begin; task < end; ++task) {
                     const Index first = task % blocks * kColumns;
                     const Index start = task / blocks * shape_.size * shape_.inner + first;
                     if (shape_.inner == 1)
                       scan_row(args.in<T>(0) + start, args.out<T>() + start, shape_.size);
                     else
                       scan_columns(args.in<T>(0) + start, args.out<T>() + start,
                                    std::min(kColumns, shape_.inner - first));
                   }
                 });
  }

 private:
  using Total = Wrapping<Wide<T>>;
  static constexpr bool kAdds = std::same_as<Combine, std::plus<>>;
  static constexpr Index kColumns = 512;

  // Each group is scanned independently first, which leaves one serial dependency per group.
  // Products of 64-bit types are not grouped, since a float64 group's product might overflow on its
  // own.
  static void scan_row(const T* from, T* to, Index count) {
    constexpr Index kGroup = kAdds || sizeof(T) == 4 ? 4 : 1;
    Total prefix = kAdds ? 0 : 1;
    Index i = 0;
    for (; i + kGroup <= count; i += kGroup) {
      Total group_total = from[i];
      to[i] = static_cast<T>(Combine()(prefix, group_total));
      for (Index k = 1; k < kGroup; ++k)
        to[i + k] =
            static_cast<T>(Combine()(prefix, group_total = Combine()(group_total, from[i + k])));
      prefix = Combine()(prefix, group_total);
    }
    for (; i < count; ++i) to[i] = static_cast<T>(prefix = Combine()(prefix, from[i]));
  }

  void scan_columns(const T* from, T* to, Index columns) const {
    Total totals[kColumns];
    std::fill_n(totals, columns, kAdds ? 0 : 1);
    for (Index row = 0; row < shape_.size; ++row, from += shape_.inner, to += shape_.inner) {
      for (Index c = 0; c < columns; ++c)
        to[c] = static_cast<T>(totals[c] = Combine()(totals[c], from[c]));
    }
  }

  AroundAxis shape_;
};

template <class Combine>
Launch prepare(KernelSetup& setup) {
  const Dtype dtype = setup.output().dtype();
  if (!is_floating_point(dtype)) return Scan<std::int64_t, Combine>(setup);
  return dtype == kFloat64 ? Launch(Scan<double, Combine>(setup)) : Scan<float, Combine>(setup);
}

void attach_kernels() {
  attach_general("cumsum", "lines", prepare<std::plus<>>);
  attach_general("cumprod", "lines", prepare<std::multiplies<>>);
}

}  // namespace
}  // namespace rote::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
ROTE_ATTACH_KERNELS
#endif

// add_n: one block of the sum stays in the cache while the inputs are added, three at a time.
#include "backends/cpu/simd/targets.h"
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/tensor/add_n.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rote::cpu::HWY_NAMESPACE {
namespace {

template <class T>
void add_range(const KernelArgs& args, Index first, Index count) {
  T* out = args.out<T>() + first;
  const T* sum = args.in<T>(0) + first;
  std::size_t next = 1;
  for (; next + 3 <= args.input_count(); next += 3, sum = out) {
    for_each_pack<T>(count, [=, a = args.in<T>(next) + first, b = args.in<T>(next + 1) + first,
                             c = args.in<T>(next + 2) + first](auto at) ROTE_INLINE_LAMBDA {
      at.store(out, at.load(sum) + at.load(a) + at.load(b) + at.load(c));
    });
  }
  for (; next < args.input_count(); ++next, sum = out)
    for_each_pack<T>(count, [=, a = args.in<T>(next) + first](auto at)
                                ROTE_INLINE_LAMBDA { at.store(out, at.load(sum) + at.load(a)); });
  if (sum != out) std::copy_n(sum, count, out);
}

template <class T>
Launch prepare(KernelSetup& setup) {
  static constinit Cost cost("add_n", dtype_of<T>());
  static constexpr Index kBlock = 1024;
  const TensorSpec dense = setup.output().densified(dtype_of<T>(), kCPU);
  for (std::size_t i = 0; i < setup.input_count(); ++i) setup.read_as(i, dense);
  setup.write_as(0, dense);
  return [count = dense.numel()](const KernelArgs& args) {
    parallel_for(cost, ceil_div(count, kBlock), kBlock * static_cast<Index>(args.input_count()),
                 [&](Index begin, Index end) {
                   for (Index first = begin * kBlock; first < end * kBlock; first += kBlock)
                     add_range<T>(args, first, std::min(kBlock, count - first));
                 });
  };
}

void attach_kernels() {
  attach_general("add_n", "vector", [](KernelSetup& setup) {
    return visit_compute_type(setup.output().dtype(),
                              [&]<class T>(T) { return prepare<T>(setup); });
  });
}

}  // namespace
}  // namespace rote::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
ROTE_ATTACH_KERNELS
#endif

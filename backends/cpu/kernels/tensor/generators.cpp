// Kernels that compute each element from its index: ranges and random numbers.
#include "backends/cpu/simd/targets.h"

#define HWY_TARGET_INCLUDE "backends/cpu/kernels/tensor/generators.cpp"
#include <hwy/foreach_target.h>

#include "backends/common/dropout.h"
#include "backends/common/generators.h"
#include "backends/cpu/simd/maths-inl.h"
#include "ops/tensor/dropout.h"

HWY_BEFORE_NAMESPACE();
namespace rote::cpu::HWY_NAMESPACE {
namespace {

#include "ops/elementwise/formulas.h"

constexpr Index kBatch = 128;

// The random bits of a batch of blocks, as a structure of arrays so that generation
// auto-vectorizes.
class RandomBitsBatch {
 public:
  HWY_FLATTEN RandomBitsBatch(distributions::RandomStream stream, Index first, Index count) {
    for (Index i = 0; i < (count + 15) / 16 * 16; ++i) {
      const distributions::RandomBits bits = stream.block(first + i);
      for (int w = 0; w < 4; ++w) words_[w][i] = bits.words[w];
    }
  }

  distributions::RandomBits operator[](Index i) const {
    return {{words_[0][i], words_[1][i], words_[2][i], words_[3][i]}};
  }

 private:
  unsigned words_[4][kBatch];
};

template <class T>
HWY_INLINE void write_batch(T* out, const distributions::Arange<T> range, Index first,
                            Index count) {
  for (Index i = 0; i < count; ++i) range(out + i, first + i);
}

template <class T, class Distribution>
HWY_INLINE void write_batch(T* out, const Distribution generator, Index first, Index count) {
  const RandomBitsBatch bits(generator.stream, first, count);
  for (Index i = 0; i < count; ++i) generator.from_bits(out + i * Distribution::kPerBlock, bits[i]);
}

template <class T>
HWY_INLINE void write_batch(T* out, const distributions::Normal<T> normal, Index first,
                            Index count) {
  using R = distributions::Real<T>;
  constexpr int kPairs = distributions::Normal<T>::kPerBlock / 2;
  const RandomBitsBatch bits(normal.stream, first, count);
  R halves[2][kBatch * kPairs];
  for (Index i = 0; i < count; ++i) {
    for (int k = 0; k < 2 * kPairs; ++k)
      halves[k % 2][i * kPairs + k / 2] = distributions::sample_unit_interval<R>(bits[i], k);
  }
  for_each_pack<R>(count * kPairs, [&](auto at) ROTE_INLINE_LAMBDA {
    Pack<R> a = at.load(halves[0]);
    Pack<R> b = at.load(halves[1]);
    box_muller<Pack<R>>(a, b, normal.mean, normal.deviation);
    at.store(halves[0], a);
    at.store(halves[1], b);
  });
  for (Index i = 0; i < count * kPairs; ++i) {
    for (int k = 0; k < 2; ++k) out[2 * i + k] = distributions::cast_to<T>(halves[k][i]);
  }
}

// Writes elements `[begin, end)`. `begin` must be the start of a block.
template <class T, class Distribution>
HWY_FLATTEN void write_range(T* out, const Distribution& generator, Index begin, Index end) {
  constexpr Index kBatchElements = kBatch * Distribution::kPerBlock;
  T last[kBatchElements];
  for (; begin < end; begin += kBatchElements) {
    const bool is_full = begin + kBatchElements <= end;
    write_batch(is_full ? out + begin : last, generator, begin / Distribution::kPerBlock,
                std::min(kBatch, ceil_div(end - begin, Distribution::kPerBlock)));
    if (!is_full) std::copy_n(last, end - begin, out + begin);
  }
}

template <class Generator, class T>
struct Fill {
  explicit Fill(const KernelSetup&) {}

  void operator()(const KernelArgs& args) const {
    static constinit Cost cost(Generator::kOp, dtype_of<T>());
    const auto generator = Generator::template make<T>(args);
    const Index count = args.output().numel();
    const Index batch = kBatch * generator.kPerBlock;
    parallel_for(cost, ceil_div(count, batch), 4 * batch, [&](Index begin, Index end) {
      write_range(args.out<T>(), generator, begin * batch, std::min(end * batch, count));
    });
  }
};

template <class T>
struct Dropout {
  explicit Dropout(KernelSetup& setup) { lay_out_dropout(setup, dtype_of<T>()); }

  void operator()(const KernelArgs& args) const {
    static constinit Cost cost("dropout", dtype_of<T>());
    constexpr Index kLength = kBatch * distributions::Keep::kPerBlock;
    const double p = args.attrs<DropoutAttrs>().p;
    const distributions::Keep keep = {detail::next_random_stream(), static_cast<float>(p)};
    const auto scale = static_cast<T>(get_dropout_scale(p));
    const Index count = args.output().numel();
    parallel_for(cost, ceil_div(count, kLength), 4 * kLength, [&](Index begin, Index end) {
      for (Index first = begin * kLength; first < std::min(end * kLength, count);
           first += kLength) {
        const Index length = std::min(kLength, count - first);
        write_range(args.out<bool>(1), keep, first, first + length);
        const auto* mask = args.out<std::uint8_t>(1) + first;
        const T* x = args.in<T>(0) + first;
        T* out = args.out<T>() + first;
        for (Index i = 0; i < length; ++i) out[i] = x[i] * (static_cast<T>(mask[i]) * scale);
      }
    });
  }
};

// The inside-out Fisher-Yates shuffle. Each batch's swap targets are prefetched.
template <class T>
void shuffle(const KernelArgs& args) {
  const Index count = args.output().numel();
  generators::check_exactly_representable<T>(count - 1);
  const distributions::RandomStream stream = detail::next_random_stream();
  T* out = args.out<T>();
  for (Index first = 0; first < count; first += kBatch) {
    const Index length = std::min(kBatch, count - first);
    const RandomBitsBatch bits(stream, first, length);
    T* swap_targets[kBatch];
    for (Index i = 0; i < length; ++i)
      __builtin_prefetch(swap_targets[i] =
                             out + distributions::sample_below(bits[i], first + i + 1));
    for (Index i = 0; i < length; ++i)
      std::swap(out[first + i] = distributions::cast_to<T>(first + i), *swap_targets[i]);
  }
}

void attach_kernels() {
  generators::attach_all<Fill>(attach);
  attach_floating<Dropout>("dropout", "by position");
  attach_general("randperm", "shuffle", [](KernelSetup& setup) {
    setup.read_as(0, setup.input(0));
    return visit_dtype(setup.output().dtype(), []<class T>(T) -> Launch { return shuffle<T>; });
  });
}

}  // namespace
}  // namespace rote::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
ROTE_ATTACH_KERNELS
#endif

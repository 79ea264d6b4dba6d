#pragma once

#include "backends/common/distributions.h"
#include "backends/cuda/device/values.h"

namespace rote::gpu {

template <class T>
void generate_block(T* values, const distributions::Arange<T>& range, long block) {
  range(values, block);
}

template <class T, class Distribution>
void generate_block(T* values, const Distribution& generator, long block) {
  generator.from_bits(values, generator.stream.block(block));
}

template <class T>
void generate_block(T* values, const distributions::Normal<T>& normal, long block) {
  using R = distributions::Real<T>;
  const distributions::RandomBits bits = normal.stream.block(block);
  for (int i = 0; i < normal.kPerBlock; i += 2) {
    Value<R> pair[] = {distributions::sample_unit_interval<R>(bits, i),
                       distributions::sample_unit_interval<R>(bits, i + 1)};
    box_muller<Value<R>>(pair[0], pair[1], normal.mean, normal.deviation);
    for (int k = 0; k < 2; ++k) values[i + k] = distributions::cast_to<T>(pair[k].raw);
  }
}

/// Each thread generates one block of `kPerBlock` values.
template <template <class> class Generator, class T>
struct Fill {
  using Shape = long;
  using Args = FillArgs<Generator<T>>;

  static void run(long count, const Args& args) {
    constexpr int kPerBlock = Generator<T>::kPerBlock;
    const long first = global_index() * kPerBlock;
    if (first >= count) return;
    T values[kPerBlock];
    generate_block(values, args.generator, global_index());
    for (int i = 0; i < kPerBlock; ++i) {
      if (first + i < count) static_cast<T*>(args.out)[first + i] = values[i];
    }
  }
};

}  // namespace rote::gpu

// Masks for cuDNN's attention, which takes a bias in the inputs' 16-bit dtype T and does not define
// the result for a bias of minus infinity.
#pragma once

#include "backends/cuda/device/nn/attention.h"

namespace rote::gpu {

/// Represents minus infinity. A power of two, so that scaling it is exact.
template <class T>
inline constexpr float kMaskedScore = kSame<T, Half> ? -0x1p15F : -0x1p40F;

/// Finite values are clamped to half of `kMaskedScore`, so that they stay distinguishable from it.
template <class T, bool IsBool>
struct mask_to_bias {
  template <class V>
  static V value(V mask) {
    constexpr float kMasked = kMaskedScore<T>;
    if constexpr (IsBool) return select(mask == 0, V(kMasked), V(0));
    else
      return select(mask == -infinity<float>(), V(kMasked),
                    select(mask < kMasked / 2, V(kMasked / 2), mask));
  }
};

/// Clears the result of each row that saw no key. `key_heads` counts the query's heads.
template <class T>
struct ClearMaskedRows {
  using Shape = AttentionShape;
  using Args = AttentionArgs;

  static void run(const Shape& shape, const Args& args) {
    const long index = global_index();
    if (index >= static_cast<long>(shape.batch) * shape.key_heads * shape.queries) return;
    float& log_sum = static_cast<float*>(args.log_sums)[index];
    if (!(log_sum < 0.75F * kMaskedScore<T>)) return;
    log_sum = infinity<float>();
    const KeyHead<T, void, 1, false> head(shape, args, index / shape.queries);
    T* row = head.locate_row(args.out, shape.out, index % shape.queries);
    for (int column = 0; column < shape.value_width; ++column) row[column] = T(0);
  }
};

}  // namespace rote::gpu

// Definitions shared by the op `attention` and its kernels.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "rote/extend/kernel.h"

#pragma GCC visibility push(default)  // For the CUDA library.
namespace rote {

struct AttentionAttrs {
  bool is_causal = false;
  std::optional<double> scale = {};
  double dropout_p = 0;
  bool differentiates_mask = false;
};

}  // namespace rote
#pragma GCC visibility pop

namespace rote::attention {

/// The inputs of `attention_backward`. Those of `attention` end with the seed.
enum Input : std::size_t { kQuery, kKey, kValue, kMask, kSeed, kGrad, kResult, kLogSum };

/// The output of `attention_backward` that follows the gradients of query, key and value.
inline constexpr std::size_t kGradScores = 3;

inline double get_scale(const AttentionAttrs& attrs, std::int64_t width) {
  return attrs.scale.value_or(1 / std::sqrt(static_cast<double>(std::max<std::int64_t>(width, 1))));
}

/// How many query heads share one head of the key and the value.
inline std::int64_t get_group_size(const KernelSetup& setup) {
  const std::int64_t key_heads = setup.input(kKey).size(1);
  return key_heads > 0 ? std::max<std::int64_t>(1, setup.input(kQuery).size(1) / key_heads) : 1;
}

/// A dense layout with contiguous rows, and the other axes in the order that `operand` has them, so
/// that merging the heads again needs no copy.
inline Dims get_strides_like(const TensorSpec& operand, IntArrayRef sizes) {
  if (operand.stride(3) != 1 || sizes.size() < 4) return dense_strides(sizes);
  Dims order = {3};
  for (const std::int64_t axis : axis_order(operand.sizes(), &operand)) {
    if (axis != 3) order.push_back(axis);
  }
  return dense_strides(sizes, order);
}

/// The mask's strides over [batch, heads, queries, keys], which are 0 where it broadcasts.
inline std::array<std::int64_t, 4> get_mask_strides(const TensorSpec& mask) {
  std::array<std::int64_t, 4> strides = {};
  for (std::int64_t axis = 0; axis < mask.rank(); ++axis)
    strides[axis] = mask.size(axis) == 1 ? 0 : mask.stride(axis);
  return strides;
}

}  // namespace rote::attention

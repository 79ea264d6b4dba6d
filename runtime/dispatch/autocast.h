// The cache of dtype conversions under an AutocastGuard.
#pragma once

#include "rote/tensor.h"

namespace rote::detail {

/// Returns `input.to(dtype)`. Until the outermost guard exits, caches the conversion of each
/// unmodified parameter, and of the latest non-leaf tensor, which several matmuls often share.
Tensor convert_for_autocast(const Tensor& input, Dtype dtype);

/// Whether the tensor is a leaf that has required a gradient, or a view of one. Defined in
/// runtime/autograd/.
bool is_rooted_in_leaf(const TensorImpl& impl);

/// Drops the cached conversions of `storage` before a host access, which does not bump its version.
void drop_conversions(const Storage& storage);

}  // namespace rote::detail

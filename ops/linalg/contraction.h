#pragma once

#include "rote/tensor.h"

namespace rote {

/// Computes `(a * b).sum(summed_axes, true)` with a batched matmul, so without the broadcast
/// product. `a` and `b` have the same rank.
Tensor contract_pair(Tensor a, Tensor b, IntArrayRef summed_axes);

}  // namespace rote

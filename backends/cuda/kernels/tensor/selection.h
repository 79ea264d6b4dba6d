// `argsort` for few results per row, as `topk` needs, by selection instead of a full sort.
#pragma once

#include "backends/cuda/runtime/kernels.h"

namespace rote::cuda {

bool can_select(const SortedRows& rows);
Launch prepare_selection(KernelSetup& setup, const SortedRows& rows);

}  // namespace rote::cuda

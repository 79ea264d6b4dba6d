// The attributes of `embedding`, and of the gradient that it shares with `index_select`.
#pragma once

#include <string_view>

#include "ops/attrs.h"
#include "rote/extend/kernel.h"

#pragma GCC visibility push(default)  // For the CUDA library.
namespace rote {

struct EmbeddingAttrs {
  std::int64_t padding_idx = -1;
  bool scale_grad_by_freq = false;
};

struct IndexSelectBackwardAttrs {
  std::int64_t dim = 0;
  bool from_end = false;
  std::int64_t size = 0;
  std::int64_t padding_idx = -1;
  bool scale_grad_by_freq = false;
};

}  // namespace rote
#pragma GCC visibility pop

namespace rote {

/// For the kernels that `embedding`, which selects along dimension 0, shares with other ops.
inline IndexAttrs get_index_attrs(std::string_view op, const KernelSetup& setup) {
  return op == "embedding" ? IndexAttrs{} : setup.attrs<IndexAttrs>();
}

}  // namespace rote

#include "runtime/autograd/saved.h"

#include <algorithm>

#include "base/fail.h"
#include "runtime/autograd/checkpoint.h"
#include "runtime/autograd/node.h"

namespace rote::detail {

bool SavedTensors::defer_to_checkpoint(std::size_t position, const Tensor& tensor) {
  // A parameter stays alive anyway, and saving it detects modification before the recomputation.
  const TensorImpl& root = tensor.get().root();
  if (root.requires_grad && is_leaf_node(root.node)) return false;
  const std::uint32_t index = current_checkpoint->register_saved(tensor);
  if (current_checkpoint->is_recomputing()) return false;
  checkpoint_ = current_checkpoint->shared_from_this();
  entries_.push_back({{}, static_cast<std::uint32_t>(position), index});
  return true;
}

const Tensor& SavedTensors::get(std::size_t position, std::size_t input_count) {
  const auto name = [&] {
    return position < input_count ? formatted("input {}", position)
                                  : formatted("output {}", position - input_count);
  };
  if (freed_)
    fail("its saved tensors were freed by an earlier backward pass; set retain_graph=true there");
  Entry* found = std::ranges::lower_bound(entries_, position, {}, &Entry::position);
  if (found == entries_.end() || found->position != position)
    fail("its gradient reads {}, which it did not declare", name());
  if (!found->tensor.defined()) [[unlikely]]
    std::tie(found->tensor, found->version) = checkpoint_->take(found->version);
  if (found->tensor.impl()->storage->version.get() != found->version)
    fail("its gradient needs {}, a {} that has since been changed in place", name(),
         found->tensor.spec());
  return found->tensor;
}

}  // namespace rote::detail

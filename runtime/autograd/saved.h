// The tensors that a node saves for backward.
#pragma once

#include <memory>

#include "runtime/tensor/storage.h"

namespace rote::detail {

class Checkpoint;

/// The checkpoint whose function this thread is running, or null.
[[gnu::tls_model("initial-exec")]] extern constinit thread_local Checkpoint* current_checkpoint;

/// Positions number a call's inputs, then its outputs. Tensors must be saved in that order.
class SavedTensors {
 public:
  /// Saves an alias with a new TensorImpl, so that a grad_fn later set on `tensor` cannot form a
  /// reference cycle with this node.
  void save(std::size_t position, const Tensor& tensor) {
    if (current_checkpoint != nullptr && defer_to_checkpoint(position, tensor)) [[unlikely]]
      return;
    entries_.push_back({alias(*tensor.impl()), static_cast<std::uint32_t>(position),
                        tensor.impl()->storage->version.get()});
  }

  /// Throws if the tensor was freed or modified in place.
  const Tensor& get(std::size_t position, std::size_t input_count);

  void free() {
    freed_ = freed_ || !entries_.empty();
    entries_.clear();
    checkpoint_.reset();
  }

 private:
  struct Entry {
    Tensor tensor;  ///< Under a checkpoint, undefined until recomputed.
    std::uint32_t position;
    std::uint32_t version;  ///< While `tensor` is undefined, its index in the checkpoint.
  };

  bool defer_to_checkpoint(std::size_t position, const Tensor& tensor);

  bool freed_ = false;
  std::shared_ptr<Checkpoint> checkpoint_;
  SmallVector<Entry, 3> entries_;
};

}  // namespace rote::detail

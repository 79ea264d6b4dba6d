// Internal. Installed only so that Tensor's accessors can be inlined.
#pragma once

#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "rote/tensor_spec.h"

#pragma GCC visibility push(default)
namespace rote::detail {

struct Storage;
class Node;

template <class Count>
class BasicRefCount {
 public:
  void retain() { count_.fetch_add(1, std::memory_order_relaxed); }
  /// Returns true if this was the last reference. A sole owner skips the atomic read-modify-write.
  bool release() { return unique() || count_.fetch_sub(1, std::memory_order_acq_rel) == 1; }
  bool unique() const { return count_.load(std::memory_order_acquire) == 1; }
  /// The caller must ensure that no other thread holds a reference.
  void set(Count count) { count_.store(count, std::memory_order_relaxed); }

 private:
  std::atomic<Count> count_{1};
};
using RefCount = BasicRefCount<std::uint32_t>;

struct TensorImpl {
  TensorImpl(const TensorSpec& layout, Storage* owned, std::int64_t first, Storage* block)
      : storage(owned), address(first), header_block(block), spec(layout) {}

  RefCount refs;
  std::uint32_t output_index = 0;  ///< Which of `node`'s outputs this is.
  bool requires_grad = false;
  bool untracked_view = false;  ///< A view whose in-place writes autograd cannot apply to its base.
  /// The storage was created without memory, so `address` is relative to its start.
  bool is_relative = false;
  Storage* storage;
  std::int64_t address;        ///< Of the first element.
  Storage* header_block;       ///< The storage whose block holds this header, if any.
  Node* node = nullptr;        ///< The grad_fn, or a leaf's gradient accumulator.
  TensorImpl* base = nullptr;  ///< The root of a view chain. See Note [View autograd].
  TensorSpec spec;

  const TensorImpl& root() const { return base != nullptr ? *base : *this; }
  /// A Storage starts with the address of its memory.
  std::byte* get_data() const {
    if (is_relative) [[unlikely]]
      return *reinterpret_cast<std::byte* const*>(storage) + address;
    return std::bit_cast<std::byte*>(address);
  }
};

void destroy(TensorImpl* impl) noexcept;
[[noreturn]] void fail_undefined();

}  // namespace rote::detail
#pragma GCC visibility pop

// Tensor storage, and the allocation of tensor headers (TensorImpl).
#pragma once

#include <functional>

#include "base/pool.h"
#include "rote/tensor.h"
#include "runtime/dispatch/trace_hooks.h"
#include "runtime/tensor/storage_state.h"

namespace rote::detail {

/// One pool block holds a Storage, the header of the tensor that it was allocated for, and then
/// either the data of a small CPU tensor or the deleter of user-owned memory.
struct Storage {
  enum class Owner : std::uint8_t { Block, Pool, Backend, User };

  std::byte* data;
  StorageState state = {};
  std::size_t bytes;
  SingleWriterCounter<std::uint32_t> version = {};
  Device device;
  Owner owner : 2;
  bool read_only : 1 = false;     ///< E.g. the dense copy for a sparse tensor's view.
  bool is_donatable : 1 = false;  ///< Although user-owned. See Note [Output buffers].
  /// Keeps the block alive after separately allocated data is freed. All references in `state`
  /// count as one reference, and the block's header as another once it is rebound to a different
  /// storage.
  BasicRefCount<std::uint8_t> block_refs = {};
};

inline constexpr std::size_t kHeaderBytes = 192;
inline constexpr std::size_t kMaxInlinePayloadBytes = 2048;
static_assert(sizeof(Storage) + sizeof(TensorImpl) <= kHeaderBytes &&
              kHeaderBytes % kBlockAlignment == 0);
static_assert(offsetof(Storage, data) == 0, "for TensorImpl::get_data");

inline TensorImpl* construct_in_block(void* block, const TensorSpec& spec, std::byte* data,
                                      std::size_t bytes, Storage::Owner owner) {
  auto* storage =
      new (block) Storage{.data = data, .bytes = bytes, .device = spec.device(), .owner = owner};
  return new (storage + 1) TensorImpl(spec, storage, std::bit_cast<std::int64_t>(data), storage);
}

Tensor new_large_tensor(ThreadState& thread, const TensorSpec& spec);
Tensor new_unallocated_tensor(ThreadState& thread, const TensorSpec& spec);

/// Like `new_tensor`, but always allocates the memory now.
inline Tensor new_allocated_tensor(ThreadState& thread, const TensorSpec& spec) {
  const std::size_t bytes = spec.span_bytes();
  if (bytes > kMaxInlinePayloadBytes || !spec.device().is_cpu())
    return new_large_tensor(thread, spec);
  auto* block = static_cast<std::byte*>(allocate(thread, kHeaderBytes + bytes));
  return Tensor::adopt(
      construct_in_block(block, spec, block + kHeaderBytes, bytes, Storage::Owner::Block));
}

/// Returns an uninitialized tensor. `thread` must be the current thread, inside a call.
inline Tensor new_tensor(ThreadState& thread, const TensorSpec& spec) {
  if (current_trace != nullptr && should_defer_allocation(spec)) [[unlikely]]
    return new_unallocated_tensor(thread, spec);
  return new_allocated_tensor(thread, spec);
}

/// Gives memory to a storage from `new_unallocated_tensor`, unless another thread just did.
void allocate_payload(ThreadState& thread, Storage& storage);
/// Releases a reference of the given kind, and frees the storage if it was the last.
void release_storage(Storage* storage, StorageState::Word reference) noexcept;

/// Returns the address of the first element, once no pending kernel conflicts with the access.
inline std::byte* get_data_for(const TensorImpl& impl, Access access) {
  if (impl.storage->state.is_deferred()) [[unlikely]]
    prepare_access(*impl.storage, access);
  return impl.get_data();
}

Tensor wrap_memory(void* data, const TensorSpec& spec, std::function<void(void*)> release);

/// Returns a tensor at the address of `owner` that has a Storage of its own and keeps `owner`
/// alive.
inline Tensor borrow_memory(const Tensor& owner, const TensorSpec& spec) {
  return wrap_memory(get_data_for(owner.get(), Access::Write), spec, [owner](void*) {});
}

Tensor new_pinned_tensor(const TensorSpec& spec);

/// Returns a tensor without autograd metadata that shares the storage of `source`, starting
/// `offset` elements after its first element. Does not check bounds.
Tensor alias(const TensorImpl& source, const TensorSpec& spec, std::int64_t offset = 0);
inline Tensor alias(const TensorImpl& source) { return alias(source, source.spec); }

/// Like `alias`, but returns a view of the root of `source`, which shares its autograd graph.
Tensor new_view(TensorImpl& source, const TensorSpec& spec, std::int64_t offset);

/// Whether the tensor spans its entire storage, and no other handle can observe a write to it.
/// See Note [Buffer donation].
inline bool is_sole_owner(const TensorImpl& impl) {
  const Storage& storage = *impl.storage;
  return impl.refs.unique() && storage.state.has_one_handle() && impl.base == nullptr &&
         (storage.owner != Storage::Owner::User || storage.is_donatable) && !storage.read_only &&
         storage.bytes == impl.spec.span_bytes();
}

[[noreturn]] void fail_read_only();

/// Must precede each write to an existing tensor: rejects read-only storage and bumps the version.
inline void begin_write(const TensorImpl& impl) {
  if (impl.storage->read_only) [[unlikely]]
    fail_read_only();
  impl.storage->version.add(1);
}

/// In bytes.
inline std::int64_t get_storage_offset(const TensorImpl& impl) {
  return impl.address - (impl.is_relative ? 0 : std::bit_cast<std::int64_t>(impl.storage->data));
}

/// Returns the distance in bytes from `a` to `b`, or INT64_MAX if they cannot share memory. Two
/// storages can only if one wraps user-owned memory.
inline std::int64_t get_address_distance(const TensorImpl& a, const TensorImpl& b) {
  if (!(a.is_relative || b.is_relative) || a.storage == b.storage) [[likely]]
    return b.address - a.address;
  if (a.storage->owner != Storage::Owner::User && b.storage->owner != Storage::Owner::User)
    return INT64_MAX;
  return std::bit_cast<std::int64_t>(b.get_data()) - std::bit_cast<std::int64_t>(a.get_data());
}

/// Whether ranges of `a_bytes` and `b_bytes` intersect, if the second starts `distance` later.
inline bool do_ranges_overlap(std::int64_t distance, std::size_t a_bytes, std::size_t b_bytes) {
  return distance < static_cast<std::int64_t>(a_bytes) &&
         -distance < static_cast<std::int64_t>(b_bytes);
}

inline bool may_overlap(const TensorImpl& a, const TensorImpl& b) {
  return do_ranges_overlap(get_address_distance(a, b), a.spec.span_bytes(), b.spec.span_bytes()) &&
         a.spec.device() == b.spec.device();
}

/// Drops the tensor's autograd node and view base, and clears `requires_grad`.
void clear_autograd_meta(TensorImpl& impl) noexcept;

/// Points `impl` at the storage and layout of `source`. A view is detached from its base.
void rebind(TensorImpl& impl, const TensorImpl& source);

}  // namespace rote::detail

#include "runtime/tensor/storage.h"

#include "base/fail.h"
#include "runtime/device/device.h"
#include "runtime/dispatch/autograd_hooks.h"

namespace rote::detail {
namespace {

std::byte* allocate_memory(ThreadState& thread, Device device, std::size_t bytes) {
  return static_cast<std::byte*>(device.is_cpu() ? allocate(thread, bytes)
                                                 : get_backend(device).allocate(device, bytes));
}

Storage::Owner get_payload_owner(Device device) {
  return device.is_cpu() ? Storage::Owner::Pool : Storage::Owner::Backend;
}

void free_payload(ThreadState& thread, Storage::Owner owner, Device device, void* data,
                  std::size_t bytes) noexcept {
  if (owner == Storage::Owner::Pool) deallocate(thread, data, bytes);
  else get_backend(device).deallocate(device, data, bytes);
}

using Deleter = std::function<void(void*)>;

Deleter* get_deleter(void* block) {
  return reinterpret_cast<Deleter*>(static_cast<std::byte*>(block) + kHeaderBytes);
}

void release_block(Storage* storage) noexcept {
  if (storage->block_refs.release())
    pool_free(storage,
              kHeaderBytes + (storage->owner == Storage::Owner::User ? sizeof(Deleter) : 0));
}

[[gnu::noinline]] void destroy_with_separate_payload(Storage* storage) noexcept {
  if (storage->owner == Storage::Owner::User) {
    Deleter* deleter = get_deleter(storage);
    if (*deleter) (*deleter)(storage->data);
    std::destroy_at(deleter);
    return release_block(storage);
  }
  const InlineCallScope call_scope;
  if (!storage->state.has(StorageState::kUnallocated))
    free_payload(call_scope.thread(), storage->owner, storage->device, storage->data,
                 storage->bytes);
  if (storage->block_refs.release()) deallocate(call_scope.thread(), storage, kHeaderBytes);
}

[[gnu::always_inline]] inline void release(
    Storage* storage, StorageState::Word reference = StorageState::kHandle) noexcept {
  if (!storage->state.release(reference)) return;
  if (storage->owner != Storage::Owner::Block) {
    destroy_with_separate_payload(storage);
    return;
  }
  const InlineCallScope call_scope;
  deallocate(call_scope.thread(), storage, kHeaderBytes + storage->bytes);
}

// Whether `impl` and the data of `storage` share one block. Such a header holds a reference to that
// storage for its entire lifetime, even after `rebind`.
bool is_header_inline(const TensorImpl& impl, const Storage* storage) {
  return storage == impl.header_block && storage->owner == Storage::Owner::Block;
}

// The base keeps such a view's storage alive, which saves the view two reference count updates.
bool borrows_base_storage(const TensorImpl& impl) {
  return impl.base != nullptr && is_header_inline(*impl.base, impl.storage);
}

[[gnu::always_inline]] inline TensorImpl* new_header(const TensorImpl& source,
                                                     const TensorSpec& spec, std::int64_t offset) {
  const InlineCallScope call_scope;
  const std::int64_t address =
      source.address + offset * static_cast<std::int64_t>(element_size(spec.dtype()));
  auto* impl = new (allocate(call_scope.thread(), sizeof(TensorImpl)))
      TensorImpl(spec, source.storage, address, nullptr);
  impl->is_relative = source.is_relative;
  return impl;
}

void release_autograd_meta(TensorImpl& impl) noexcept {
  if (impl.node != nullptr) release(std::exchange(impl.node, nullptr));
  const Tensor base = Tensor::adopt(std::exchange(impl.base, nullptr));
}

}  // namespace

Tensor new_large_tensor(ThreadState& thread, const TensorSpec& spec) {
  const std::size_t bytes = spec.span_bytes();
  const Device device = spec.device();
  const Storage::Owner owner = get_payload_owner(device);
  std::byte* data = allocate_memory(thread, device, bytes);
  try {
    return Tensor::adopt(
        construct_in_block(allocate(thread, kHeaderBytes), spec, data, bytes, owner));
  } catch (...) {
    free_payload(thread, owner, device, data, bytes);
    throw;
  }
}

Tensor new_unallocated_tensor(ThreadState& thread, const TensorSpec& spec) {
  TensorImpl* impl = construct_in_block(allocate(thread, kHeaderBytes), spec, nullptr,
                                        spec.span_bytes(), get_payload_owner(spec.device()));
  impl->is_relative = true;
  impl->storage->state.initialize(StorageState::kUnallocated);
  return Tensor::adopt(impl);
}

void allocate_payload(ThreadState& thread, Storage& storage) {
  std::byte* data = allocate_memory(thread, storage.device, storage.bytes);
  std::byte* expected = nullptr;
  if (!std::atomic_ref(storage.data).compare_exchange_strong(expected, data))
    free_payload(thread, storage.owner, storage.device, data, storage.bytes);
  storage.state.clear(StorageState::kUnallocated);
}

void release_storage(Storage* storage, StorageState::Word reference) noexcept {
  release(storage, reference);
}

Tensor wrap_memory(void* data, const TensorSpec& spec, std::function<void(void*)> release) {
  void* block = pool_allocate(kHeaderBytes + sizeof(Deleter));
  std::construct_at(get_deleter(block), std::move(release));
  TensorImpl* impl = construct_in_block(block, spec, static_cast<std::byte*>(data),
                                        spec.span_bytes(), Storage::Owner::User);
  impl->storage->state.initialize(StorageState::kExposed);
  return Tensor::adopt(impl);
}

Tensor wrap_scalar(const Scalar& value) {
  const InlineCallScope call_scope;
  Tensor scalar = new_allocated_tensor(call_scope.thread(), TensorSpec::number(value.type()));
  void* data = scalar.impl()->get_data();
  if (value.isFloatingPoint()) *static_cast<double*>(data) = value.toDouble();
  else if (value.type() == kBool) *static_cast<bool*>(data) = value.toBool();
  else *static_cast<std::int64_t*>(data) = value.toLong();
  return scalar;
}

Tensor alias(const TensorImpl& source, const TensorSpec& spec, std::int64_t offset) {
  TensorImpl* impl = new_header(source, spec, offset);
  source.storage->state.retain();
  return Tensor::adopt(impl);
}

Tensor new_view(TensorImpl& source, const TensorSpec& spec, std::int64_t offset) {
  TensorImpl* impl = new_header(source, spec, offset);
  impl->base = source.base != nullptr ? source.base : &source;
  impl->base->refs.retain();
  if (!borrows_base_storage(*impl)) source.storage->state.retain();
  return Tensor::adopt(impl);
}

void clear_autograd_meta(TensorImpl& impl) noexcept {
  if (borrows_base_storage(impl)) impl.storage->state.retain();
  release_autograd_meta(impl);
  impl.requires_grad = impl.untracked_view = false;
}

void destroy(TensorImpl* impl) noexcept {
  const bool holds_storage = !borrows_base_storage(*impl);
  release_autograd_meta(*impl);
  Storage* storage = impl->storage;
  Storage* header_block = impl->header_block;
  impl->~TensorImpl();
  if (header_block == nullptr) {
    const InlineCallScope call_scope;
    deallocate(call_scope.thread(), impl, sizeof(TensorImpl));
  } else if (header_block != storage) [[unlikely]] {
    if (header_block->owner == Storage::Owner::Block) release(header_block);
    else release_block(header_block);
  }
  if (holds_storage) release(storage);
}

// A rebound header keeps alive the block that contains it, but not data allocated separately.
void rebind(TensorImpl& impl, const TensorImpl& source) {
  if (impl.base != nullptr) clear_autograd_meta(impl);
  impl.spec = source.spec;
  impl.address = source.address;
  impl.is_relative = source.is_relative;
  if (impl.storage == source.storage) return;
  if (!is_header_inline(impl, source.storage)) {
    source.storage->state.retain();
    if (source.storage == impl.header_block) release_block(impl.header_block);
  }
  Storage* previous = std::exchange(impl.storage, source.storage);
  if (is_header_inline(impl, previous)) return;
  if (previous == impl.header_block) previous->block_refs.retain();
  release(previous);
}

void fail_read_only() {
  fail(
      "cannot write to read-only memory, such as views and values of a sparse tensor, which are "
      "copies; clone it first");
}

void fail_undefined() { fail("this tensor is undefined"); }

}  // namespace rote::detail

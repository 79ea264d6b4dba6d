// Tensor methods that have no op of their own.
#include "base/fail.h"
#include "rote/grad_mode.h"
#include "runtime/dispatch/autocast.h"
#include "runtime/tensor/storage.h"

namespace rote {

// NOLINTNEXTLINE(bugprone-unhandled-self-assignment): copy_ allows any overlap.
Tensor& Tensor::operator=(const Tensor& values) && {
  copy_(values);
  return *this;
}

Tensor& Tensor::operator=(const Scalar& value) && {
  fill_(value);
  return *this;
}

std::int64_t Tensor::size(std::int64_t dim) const {
  return spec().size(existing_axis(spec(), dim));
}

std::int64_t Tensor::stride(std::int64_t dim) const {
  return spec().stride(existing_axis(spec(), dim));
}

std::int64_t Tensor::storage_offset() const {
  return detail::get_storage_offset(get()) / element_size();
}

std::int64_t Tensor::_version() const { return get().storage->version.get(); }

void* Tensor::data_ptr_as(Dtype expected) const {
  void* data = transient_data_ptr_as(expected);
  impl_->storage->state.set(detail::StorageState::kExposed);
  return data;
}

void* Tensor::transient_data_ptr_as(Dtype expected) const {
  if (is_sparse())
    fail("data_ptr: a {} has no array of elements; use values() or to_dense()", spec());
  if (dtype() != expected) fail("data_ptr: requested {}, but the tensor is {}", expected, spec());
  detail::drop_conversions(*impl_->storage);
  return detail::get_data_for(*impl_, detail::Access::Write);
}

void Tensor::require_accessible(std::int64_t rank) const {
  if (dim() != rank || !is_cpu())
    fail("accessor: expected a {}-dimensional CPU tensor, got {}", rank, spec());
}

Scalar Tensor::item() const {
  if (numel() != 1) fail("item: needs exactly one element, but the tensor is {}", spec());
  if (!is_cpu() || is_sparse()) return detach().to_dense().cpu().item();
  const void* data = detail::get_data_for(*impl_, detail::Access::Read);
  return visit_dtype(dtype(), [&]<class T>(T) { return Scalar(*static_cast<const T*>(data)); });
}

}  // namespace rote

// Sparse tensor constructors, storage type conversions and component accessors.
#include "ops/sparse/components.h"
#include "runtime/tensor/storage.h"

namespace rote {
namespace sparse {
namespace {

Tensor as_indices(std::string_view name, std::string_view parameter, const Tensor& input,
                  const Tensor& values) {
  if (input.dim() != 1 || input.dtype() == kBool ||
      (input.is_floating_point() && input.numel() > 0))
    fail("{}: {} must be a vector of integers, got {}", name, parameter, input.spec());
  return input.to_dense().to(values.device(), kInt64);
}

Tensor checked_indices(std::string_view name, std::string_view parameter, const Tensor& input,
                       const Tensor& values, int64_t bound) {
  Tensor indices = as_indices(name, parameter, input, values);
  if (values.dim() == 0 || values.size(0) != indices.numel())
    fail("{}: values.size(0) must equal the length of {}, {}, but values is {}", name, parameter,
         indices.numel(), values.spec());
  require_in_range(name, parameter, indices, bound);
  return indices;
}

void require_matrix(std::string_view name, IntArrayRef sizes, const Tensor& values) {
  if (sizes.size() != 2 || values.dim() != 1)
    fail("{}: sizes must have 2 elements and values must be a vector, got {} and {}", name, sizes,
         values.spec());
  (void)TensorSpec(kBool, kCPU, sizes);
}

void require_storage(std::string_view name, const Tensor& self, StorageType storage) {
  if (self.storage_type() != storage)
    fail("{}: expected a {} tensor, got {}", name, storage, self.spec());
}

void require_sparse(std::string_view name, const Tensor& self) {
  if (!self.is_sparse()) fail("{}: expected a sparse tensor, got {}", name, self.spec());
}

// Builds a CSR tensor from the non-zero elements of a dense matrix. `rows`, if defined, remaps row
// indices.
Tensor compress_to_csr(const Tensor& matrix, const Tensor& rows, IntArrayRef sizes) {
  const Tensor flat = matrix.flatten();
  const Tensor flat_indices = flat.nonzero().view(-1);
  const Tensor local_rows = flat_indices.trunc_divide(std::max<int64_t>(sizes[1], 1));
  return make_sparse_tensor(Pattern::from_sorted_coordinates(
                                rows.defined() ? rows.index_select(0, local_rows) : local_rows,
                                sub(flat_indices, local_rows, sizes[1]), sizes),
                            flat.index_select(0, flat_indices));
}

}  // namespace

void check_fits_in_memory(ArrayRef<const TensorSpec*> specs) {
  const auto memory = static_cast<double>(detail::get_physical_memory_bytes());
  double bytes = 0;
  for (const TensorSpec* spec : specs) {
    // A GPU allocation fails cleanly. The host overcommits, and the process is killed when it
    // touches the pages.
    if (spec->device().is_cpu())
      bytes +=
          static_cast<double>(spec->numel()) * static_cast<double>(element_size(spec->dtype()));
    if (bytes > memory)
      fail<OutOfMemoryError>(
          "the dense form of {} does not fit in memory: it would take {:.1f} GiB of {:.1f}", *spec,
          bytes * 0x1p-30, memory * 0x1p-30);
  }
}

void require_in_range(std::string_view name, std::string_view parameter, const Tensor& indices,
                      int64_t bound) {
  const Tensor is_outside = (indices < 0) | (indices >= bound);
  if (!is_outside.any().item<bool>()) return;
  const auto position = is_outside.argmax().item<int64_t>();
  fail<IndexError>("{}: {}[{}]={} is out of range for size {}", name, parameter, position,
                   indices[position].item(), bound);
}

void add_into(const Tensor& total, const Tensor& sparse) {
  const bool is_csr = sparse.storage_type() == StorageType::Csr;
  (is_csr ? total.view(-1) : total)
      .index_add_(0, get_pattern(sparse)->keys(), get_values(sparse).to(total.dtype()));
}

Tensor convert_storage(const Tensor& tensor, StorageType storage) {
  if (storage == StorageType::Dense) return tensor.to_dense();
  return storage == StorageType::Csr ? tensor.to_sparse_csr() : tensor.to_row_sparse();
}

}  // namespace sparse

using namespace sparse;

Tensor sparse_csr_tensor_impl(const Tensor& crow_indices, const Tensor& col_indices,
                              const Tensor& values, IntArrayRef sizes) {
  constexpr const char* kName = "sparse_csr_tensor";
  require_matrix(kName, sizes, values);
  const Tensor pointers = as_indices(kName, "crow_indices", crow_indices, values);
  const Tensor columns = checked_indices(kName, "col_indices", col_indices, values, sizes[1]);
  if (pointers.numel() != sizes[0] + 1 || pointers[0].item<int64_t>() != 0 ||
      pointers[-1].item<int64_t>() != values.numel())
    fail("{}: crow_indices must have {} elements, start at 0 and end at nnz={}, got {} elements{}",
         kName, sizes[0] + 1, values.numel(), pointers.numel(),
         pointers.numel() == 0
             ? std::string()
             : formatted(" from {} to {}", pointers[0].item(), pointers[-1].item()));
  if (const Tensor decreases = pointers.slice(0, 1) < pointers.slice(0, 0, -1);
      decreases.any().item<bool>()) {
    const auto i = decreases.argmax().item<int64_t>();
    fail<IndexError>(
        "{}: crow_indices must be non-decreasing, but crow_indices[{}]={} < crow_indices[{}]={}",
        kName, i + 1, pointers[i + 1].item(), i, pointers[i].item());
  }
  return coalesce_entries(StorageType::Csr, sizes, Pattern(pointers, columns, sizes[1]).keys(),
                          values.to_dense());
}

Tensor csr_from_coordinates_impl(const Tensor& rows, const Tensor& columns, const Tensor& values,
                                 IntArrayRef sizes) {
  constexpr const char* kName = "csr_from_coordinates";
  require_matrix(kName, sizes, values);
  const Tensor checked_rows = checked_indices(kName, "rows", rows, values, sizes[0]);
  return coalesce_entries(
      StorageType::Csr, sizes,
      add(checked_indices(kName, "columns", columns, values, sizes[1]), checked_rows, sizes[1]),
      values.to_dense());
}

Tensor row_sparse_tensor_impl(const Tensor& indices, const Tensor& values, IntArrayRef sizes) {
  if (sizes.empty() || values.dim() == 0 || values.sizes().slice(1) != sizes.slice(1))
    fail(
        "row_sparse_tensor: values and sizes must match in all dimensions but the first: values is "
        "{}, sizes is {}",
        values.spec(), sizes);
  return coalesce_entries(
      StorageType::RowSparse, sizes,
      checked_indices("row_sparse_tensor", "indices", indices, values, sizes[0]),
      values.to_dense());
}

Tensor to_dense_impl(const Tensor& self) {
  if (!self.is_sparse()) return self;
  check_fits_in_memory(&self.spec());
  Tensor dense = self.new_zeros(self.sizes());
  add_into(dense, self);
  return dense;
}

Tensor to_sparse_csr_impl(const Tensor& self) {
  if (self.storage_type() == StorageType::Csr) return self;
  if (self.dim() != 2) fail("to_sparse_csr: self must be a matrix, got {}", self.spec());
  return self.is_sparse()
             ? compress_to_csr(get_values(self), get_pattern(self)->indices, self.sizes())
             : compress_to_csr(self, {}, self.sizes());
}

Tensor to_row_sparse_impl(const Tensor& self) {
  if (self.storage_type() == StorageType::RowSparse) return self;
  if (self.dim() == 0)
    fail("to_row_sparse: self must have at least 1 dimension, got {}", self.spec());
  const auto with_rows = [&](const Tensor& rows, const Tensor& values) {
    return make_sparse_tensor(std::make_shared<Pattern>(Tensor(), rows, self.size(0)), values);
  };
  if (!self.is_sparse()) {
    const Tensor rows = self.detach()
                            .reshape({self.size(0), product(self.sizes().slice(1))})
                            .any(1)
                            .nonzero()
                            .view(-1);
    return with_rows(rows, self.index_select(0, rows));
  }
  const Tensor& pointers = get_pattern(self)->pointers;
  const Tensor rows = (pointers.slice(0, 1) > pointers.slice(0, 0, -1)).nonzero().view(-1);
  return with_rows(rows, self.index_select(0, rows).to_dense());
}

Tensor crow_indices_impl(const Tensor& self) {
  require_storage("crow_indices", self, StorageType::Csr);
  return get_pattern(self)->pointers.clone();
}

Tensor col_indices_impl(const Tensor& self) {
  require_storage("col_indices", self, StorageType::Csr);
  return get_pattern(self)->indices.clone();
}

Tensor row_indices_impl(const Tensor& self) {
  require_sparse("row_indices", self);
  return get_pattern(self)->rows().clone();
}

Tensor values_impl(const Tensor& self) {
  require_sparse("values", self);
  const Tensor values = get_values(self);
  const bool can_borrow = !values.requires_grad() && values.is_contiguous() && values.numel() > 0;
  return read_only(can_borrow ? detail::borrow_memory(values, values.spec()) : values.clone());
}

Tensor with_values_impl(const Tensor& self, const Tensor& values) {
  require_sparse("with_values", self);
  const TensorSpec expected = get_values(self).spec();
  if (values.is_sparse() || values.sizes() != expected.sizes() || values.device() != self.device())
    fail("with_values: values must be dense, with sizes {} on {}, got {}", expected.sizes(),
         self.device(), values.spec());
  return make_sparse_tensor(get_pattern(self), values.clone(MemoryFormat::Contiguous));
}

int64_t _nnz_impl(const Tensor& self) {
  require_sparse("_nnz", self);
  return get_pattern(self)->indices.numel();
}

}  // namespace rote

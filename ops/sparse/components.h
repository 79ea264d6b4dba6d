// A sparse tensor is a sparsity pattern plus dense values. Both are immutable, so results share
// them and a write replaces them. Sparse kernels are composed of ordinary ops on the values, so
// they are differentiable and run on any device.
#pragma once

#include <memory>
#include <mutex>

#include "ops/helpers.h"

namespace rote::sparse {

class Pattern;
using PatternPtr = std::shared_ptr<const Pattern>;

/// Lists of indices in [0, extent): list r is indices[pointers[r]] to indices[pointers[r + 1] - 1].
/// In a tensor's pattern, each list is strictly increasing. A CSR tensor has one list of column
/// indices per row; a row-sparse tensor has only `indices`, which are row indices.
class Pattern {
 public:
  Pattern(Tensor starts, Tensor entries, int64_t bound)
      : pointers(std::move(starts)), indices(std::move(entries)), extent(bound) {}

  /// Builds a CSR pattern from coordinates that are sorted by row.
  static PatternPtr from_sorted_coordinates(const Tensor& rows, Tensor columns, IntArrayRef sizes);

  /// The row of each entry.
  const Tensor& rows() const;
  /// The linearized index of each entry, which increases in storage order.
  Tensor keys() const { return pointers.defined() ? add(indices, rows(), extent) : indices; }

  struct Transposed {
    PatternPtr pattern;
    Tensor order;  ///< The original index of each transposed entry.
  };
  const Transposed& transposed() const;

  const Tensor pointers;
  const Tensor indices;
  const int64_t extent;

 private:
  mutable std::once_flag has_rows_, has_transposed_;
  mutable Tensor rows_;
  mutable Transposed transposed_;
};

/// Expands `pointers` to the list (row) index of each of the `count` entries.
Tensor expand_pointers(const Tensor& pointers, int64_t count);

const PatternPtr& get_pattern(const Tensor& sparse);
/// The stored values, which must not be modified. Their gradient flows to `sparse`.
Tensor get_values(const Tensor& sparse);
/// Takes ownership of `values`. For a row-sparse tensor, `values` determines all sizes but the
/// first.
Tensor make_sparse_tensor(const PatternPtr& pattern, const Tensor& values);
/// Replaces the contents of `target`. `source` must have the same storage type, sizes, dtype and
/// device.
void overwrite(const Tensor& target, const Tensor& source);

/// Groups equal keys.
struct KeyGroups {
  explicit KeyGroups(const Tensor& keys);

  Tensor distinct;
  PatternPtr members;  ///< For each distinct key, the indices of its occurrences, in order.
};

/// Builds a sparse tensor from linearized `keys`, summing the values of duplicate keys.
Tensor coalesce_entries(StorageType storage, IntArrayRef sizes, const Tensor& keys,
                        const Tensor& values);

/// The index in `sorted` of each element of `queries`, or sorted.numel() if it is absent.
Tensor find_in_sorted(const Tensor& sorted, const Tensor& queries);
/// The values of `source` at the entries of `pattern`. A dense `source` is broadcast, and the
/// result may itself still need broadcasting.
Tensor gather_at_pattern(const Tensor& source, const PatternPtr& pattern);

/// SpMM: output row r is the sum of the rows of `dense` that list r indexes, scaled by `weights` if
/// defined.
Tensor weighted_rows(const PatternPtr& pattern, const Tensor& weights, const Tensor& dense);
/// SDDMM: for each entry (r, c), the dot product of row r of `left` and row c of `right`.
Tensor sampled_products(const PatternPtr& pattern, const Tensor& left, const Tensor& right);

/// Adds `sparse` to `total`, which must be dense and contiguous.
void add_into(const Tensor& total, const Tensor& sparse);
Tensor convert_storage(const Tensor& tensor, StorageType storage);
/// Throws OutOfMemoryError if the dense forms of the CPU tensors in `specs` exceed physical memory.
void check_fits_in_memory(ArrayRef<const TensorSpec*> specs);
/// Throws an IndexError that reports the first index outside [0, bound) and its position.
void require_in_range(std::string_view name, std::string_view parameter, const Tensor& indices,
                      int64_t bound);

// Sparse tensors have no views, so these return read-only copies.
Tensor slice_rows(const Tensor& sparse, int64_t start, int64_t count, int64_t step);
Tensor transposed(const Tensor& csr);
Tensor read_only(Tensor copy);

/// Registers a sparse kernel for `op`. If an input is sparse, `choice` returns the result's storage
/// type, or nullopt if the kernel does not support the call.
void register_sparse_kernel(std::string_view op,
                            std::function<PartialStorage(const StorageInference&)> choice,
                            SparseKernel kernel);

}  // namespace rote::sparse

// Row selection, `retain` and transposition of sparse tensors.
#include "ops/sparse/components.h"

namespace rote {
namespace sparse {
namespace {

Tensor gather_rows(const Tensor& self, const Tensor& rows) {
  const Pattern& pattern = *get_pattern(self);
  if (self.storage_type() == StorageType::RowSparse) {
    const Tensor entry_indices = find_in_sorted(pattern.indices, rows);
    const Tensor stored = (entry_indices < pattern.indices.numel()).nonzero().view(-1);
    return make_sparse_tensor(
        std::make_shared<Pattern>(Tensor(), stored, rows.numel()),
        get_values(self).index_select(0, entry_indices.index_select(0, stored)));
  }
  const Tensor starts = pattern.pointers.index_select(0, rows);
  const Tensor pointers =
      constant_pad_nd((pattern.pointers.index_select(0, rows + 1) - starts).cumsum(0), {1, 0});
  const auto count = pointers[-1].item<int64_t>();
  const Tensor sources =
      make_index_range(count, self) +
      (starts - pointers.slice(0, 0, -1)).index_select(0, expand_pointers(pointers, count));
  return make_sparse_tensor(
      std::make_shared<Pattern>(pointers, pattern.indices.index_select(0, sources), pattern.extent),
      get_values(self).index_select(0, sources));
}

Tensor select_rows(const SparseCall& call) {
  const Tensor& self = *call.inputs[0];
  const auto [dim, from_end] = call.attrs.as<IndexAttrs>();
  if (wrap_axis(dim, self.dim()) != 0) return {};
  Tensor rows = call.inputs[1]->to(self.device(), kInt64).flatten();
  if (from_end) rows = add(rows, rows < 0, self.size(0));
  require_in_range("index_select", "index", rows, self.size(0));
  return gather_rows(self, rows);
}

[[maybe_unused]] const bool kRegistered = [] {
  register_sparse_kernel(
      "index_select",
      [](const StorageInference& storage) {
        return *storage.input(1) == StorageType::Dense ? *storage.input(0) : std::nullopt;
      },
      select_rows);
  return true;
}();

}  // namespace

Tensor slice_rows(const Tensor& sparse, int64_t start, int64_t count, int64_t step) {
  return read_only(gather_rows(sparse, make_index_range(count, sparse) * step + start));
}

Tensor transposed(const Tensor& csr) {
  const auto& [pattern, order] = get_pattern(csr)->transposed();
  return read_only(make_sparse_tensor(pattern, get_values(csr).index_select(0, order)));
}

}  // namespace sparse

Tensor retain_impl(const Tensor& self, const Tensor& rows) {
  using namespace sparse;
  if (!self.is_sparse() || rows.dim() != 1 || rows.dtype() == kBool || rows.is_floating_point())
    fail(
        "retain: self must be sparse and rows must be a vector of integers: self is {}, rows is {}",
        self.spec(), rows.spec());
  const Tensor requested = rows.to(self.device(), kInt64);
  require_in_range("retain", "rows", requested, self.size(0));
  const Pattern& pattern = *get_pattern(self);
  const Tensor kept =
      (find_in_sorted(std::get<0>(requested.sort()), pattern.rows()) < requested.numel())
          .nonzero()
          .view(-1);
  const Tensor indices = pattern.indices.index_select(0, kept);
  return make_sparse_tensor(pattern.pointers.defined()
                                ? Pattern::from_sorted_coordinates(
                                      pattern.rows().index_select(0, kept), indices, self.sizes())
                                : std::make_shared<Pattern>(Tensor(), indices, self.size(0)),
                            get_values(self).index_select(0, kept));
}

}  // namespace rote

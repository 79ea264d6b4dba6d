#include "ops/sparse/components.h"

#include "runtime/tensor/storage.h"

namespace rote::sparse {
namespace {

// A sparse tensor's `data` pointer points to this struct.
struct Components {
  PatternPtr pattern;
  Tensor values;
};

Components& get_components(const Tensor& sparse) {
  return *reinterpret_cast<Components*>(sparse.get().get_data());
}

Tensor wrap_components(const PatternPtr& pattern, const Tensor& values) {
  const bool is_csr = pattern->pointers.defined();
  const Dims sizes = is_csr ? Dims{pattern->pointers.numel() - 1, pattern->extent}
                            : concat_sizes(pattern->extent, values.sizes().slice(1));
  const TensorSpec spec = TensorSpec::sparse(is_csr ? StorageType::Csr : StorageType::RowSparse,
                                             values.dtype(), values.device(), sizes);
  const auto components = std::make_shared<Components>(pattern, values.detach().contiguous());
  return detail::wrap_memory(components.get(), spec, [components](void*) {});
}

}  // namespace

PatternPtr Pattern::from_sorted_coordinates(const Tensor& rows, Tensor columns, IntArrayRef sizes) {
  return std::make_shared<Pattern>(rows.searchsorted(make_index_range(sizes[0] + 1, rows)),
                                   std::move(columns), sizes[1]);
}

Tensor expand_pointers(const Tensor& pointers, int64_t count) {
  const Tensor ends = pointers.slice(0, 1);
  return pointers.new_zeros(count + 1)
      .index_add_(0, ends, ones_like(ends))
      .slice(0, 0, count)
      .cumsum(0);
}

const Tensor& Pattern::rows() const {
  if (!pointers.defined()) return indices;
  std::call_once(has_rows_, [this] { rows_ = expand_pointers(pointers, indices.numel()); });
  return rows_;
}

const Pattern::Transposed& Pattern::transposed() const {
  std::call_once(has_transposed_, [this] {
    const auto [columns, order] = indices.sort();
    transposed_ = {from_sorted_coordinates(columns, rows().index_select(0, order),
                                           {extent, pointers.numel() - 1}),
                   order};
  });
  return transposed_;
}

const PatternPtr& get_pattern(const Tensor& sparse) { return get_components(sparse).pattern; }

Tensor get_values(const Tensor& sparse) {
  return run_as_linear_node(
      sparse, [&] { return get_components(sparse).values; },
      [&] {
        return [pattern = get_pattern(sparse)](const Tensor& grad, auto&&...) {
          return make_sparse_tensor(pattern, grad.to_dense().clone());
        };
      });
}

Tensor make_sparse_tensor(const PatternPtr& pattern, const Tensor& values) {
  return run_as_linear_node(
      values, [&] { return wrap_components(pattern, values); },
      [&] {
        return
            [pattern](const Tensor& grad, auto&&...) { return gather_at_pattern(grad, pattern); };
      });
}

void overwrite(const Tensor& target, const Tensor& source) {
  detail::copy_grad_fn(target.get(), source);
  detail::begin_write(target.get());
  get_components(target) = Components(get_components(source));
}

KeyGroups::KeyGroups(const Tensor& keys) {
  const int64_t count = keys.numel();
  const auto [sorted, order] = keys.sort();
  const Tensor is_edge = keys.new_ones(count + 1, kBool);
  ne_out(is_edge.slice(0, 1, count), sorted.slice(0, 1), sorted.slice(0, 0, -1));
  const Tensor starts = is_edge.nonzero().view(-1);
  distinct = sorted.index_select(0, starts.slice(0, 0, -1));
  members = std::make_shared<Pattern>(starts, order, count);
}

Tensor coalesce_entries(StorageType storage, IntArrayRef sizes, const Tensor& keys,
                        const Tensor& values) {
  const KeyGroups groups(keys);
  const Tensor sums = weighted_rows(groups.members, {}, values);
  if (storage == StorageType::RowSparse)
    return make_sparse_tensor(std::make_shared<Pattern>(Tensor(), groups.distinct, sizes[0]), sums);
  const Tensor rows = groups.distinct.trunc_divide(std::max<int64_t>(sizes[1], 1));
  return make_sparse_tensor(
      Pattern::from_sorted_coordinates(rows, sub(groups.distinct, rows, sizes[1]), sizes), sums);
}

Tensor find_in_sorted(const Tensor& sorted, const Tensor& queries) {
  const Tensor insertion_points = sorted.searchsorted(queries);
  return where(constant_pad_nd(sorted, {0, 1}, -1).index_select(0, insertion_points) == queries,
               insertion_points, sorted.numel());
}

Tensor gather_at_pattern(const Tensor& source, const PatternPtr& pattern) {
  const bool is_csr = pattern->pointers.defined();
  if (source.is_sparse()) {
    const Tensor same_storage =
        convert_storage(source, is_csr ? StorageType::Csr : StorageType::RowSparse);
    Tensor values = get_values(same_storage);
    if (get_pattern(same_storage) == pattern) return values;
    const Tensor zero_row = values.new_zeros(concat_sizes(1, values.sizes().slice(1)));
    return cat({values, zero_row})
        .index_select(0, find_in_sorted(get_pattern(same_storage)->keys(), pattern->keys()));
  }
  if (!is_csr)
    return source.size(0) == pattern->extent ? source.index_select(0, pattern->indices) : source;
  const int64_t row_step = source.size(0) > 1 ? source.size(1) : 0;
  return source.flatten().index_select(
      0, add(pattern->indices * (source.size(1) > 1), pattern->rows(), row_step));
}

Tensor read_only(Tensor copy) {
  copy.get().storage->read_only = true;
  return copy;
}

}  // namespace rote::sparse

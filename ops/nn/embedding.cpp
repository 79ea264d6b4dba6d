// Embedding lookups, with a dense or a row-sparse gradient.
#include "ops/sparse/components.h"
#include "ops/tensor/indexing_attrs.h"
#include "rote/autograd.h"

namespace rote {
namespace {

using namespace sparse;
using Tensors = std::vector<Tensor>;

void require_table(std::string_view name, const Tensor& weight, const Tensor& indices) {
  if (weight.dim() != 2 || (indices.dtype() != kInt64 && indices.dtype() != kInt32))
    fail(
        "{}: weight must be a matrix, and indices must be int64 or int32: weight is {}, indices is "
        "{}",
        name, weight.spec(), indices.spec());
}

// Accumulates a row of `grad` into table row indices[i] for each lookup i: row bags[i] if `bags` is
// defined, otherwise row i.
Tensor compute_table_gradient(int64_t table_rows, const Tensor& indices, const Tensor& bags,
                              const Tensor& factors, const Tensor& grad) {
  const KeyGroups groups(indices);
  const Tensor& order = groups.members->indices;
  const PatternPtr sources =
      bags.defined() ? std::make_shared<Pattern>(groups.members->pointers,
                                                 bags.index_select(0, order), grad.size(0))
                     : groups.members;
  return make_sparse_tensor(
      std::make_shared<Pattern>(Tensor(), groups.distinct, table_rows),
      weighted_rows(sources, factors.defined() ? factors.index_select(0, order) : factors,
                    grad.to_dense()));
}

// Converts bag offsets to CSR row pointers.
Tensor make_bag_pointers(const Tensor& indices, const Tensor& offsets, bool include_last_offset) {
  if (indices.dim() == 2 && !offsets.defined())
    return make_index_range(indices.size(0) + 1, indices) * indices.size(1);
  if (indices.dim() != 1 || !offsets.defined() || offsets.dim() != 1 ||
      offsets.is_floating_point() || (include_last_offset && offsets.numel() == 0))
    fail(
        "embedding_bag: expected 2-D indices without offsets, or 1-D indices with 1-D integer "
        "offsets: indices is {}, offsets is {}",
        indices.spec(), offsets.defined() ? to_string(offsets.spec()) : "undefined");
  Tensor pointers = constant_pad_nd(offsets.to(indices.device(), kInt64),
                                    {0, include_last_offset ? 0 : 1}, indices.numel());
  require_all((pointers[0] == 0) & (pointers[-1] == indices.numel()) &
                  (pointers.slice(0, 1) >= pointers.slice(0, 0, -1)).all(),
              "embedding_bag", "offsets must be non-decreasing from 0 to indices.numel()");
  return pointers;
}

// Returns each bag's weighted sum of rows, in the opmath dtype.
Tensor sum_bags(const PatternPtr& bags, const Tensor& factors, const Tensor& table) {
  const int64_t count = bags->indices.numel();
  const bool is_read_in_place =
      table.is_sparse() ||
      (table.is_contiguous() && table.dtype() == get_opmath_dtype(table.dtype()));
  if (is_read_in_place || count >= table.size(0))
    return weighted_rows(bags, to_opmath(factors), to_opmath(table));
  // Converts only the rows that are looked up.
  return weighted_rows(
      std::make_shared<const Pattern>(bags->pointers, make_index_range(count, table), count),
      to_opmath(factors), to_opmath(table.index_select(0, bags->indices)));
}

}  // namespace

Tensor embedding_impl(const Tensor& weight, const Tensor& indices, int64_t padding_idx,
                      bool scale_grad_by_freq, bool sparse) {
  require_table("embedding", weight, indices);
  if (padding_idx < -1 || padding_idx >= weight.size(0))
    fail("embedding: padding_idx must be -1 or in [0, {}), got {}: weight is {}", weight.size(0),
         padding_idx, weight.spec());
  const auto look_up = [&] { return weight.index_select(0, indices.flatten()).to_dense(); };
  const auto adjoint = [&] {
    return [=, flat_indices = indices.flatten().to(kInt64, false, true)](
               const Tensor& grad, std::size_t, const TensorSpec& table) {
      Tensor gradient = compute_table_gradient(table.size(0), flat_indices, {}, {}, grad);
      const Tensor& rows = get_pattern(gradient)->indices;
      if (scale_grad_by_freq) {
        const Tensor counts =
            rows.new_zeros(rows.numel())
                .index_add_(0, rows.searchsorted(flat_indices), ones_like(flat_indices));
        gradient =
            make_sparse_tensor(get_pattern(gradient), get_values(gradient) / counts.unsqueeze(1));
      }
      if (padding_idx >= 0)
        gradient = gradient.retain(get_pattern(gradient)->indices.masked_select(
            get_pattern(gradient)->indices != padding_idx));
      return sparse ? gradient : gradient.to_dense();
    };
  };
  Tensor rows;
  if (!sparse && !weight.is_sparse())
    rows = call(ROTE_OP(embedding), {weight, indices.flatten()},
                EmbeddingAttrs{padding_idx, scale_grad_by_freq});
  else if (sparse || scale_grad_by_freq || padding_idx >= 0)
    rows = run_as_linear_node(weight, look_up, adjoint);
  else rows = look_up();
  return rows.view(concat_sizes(indices.sizes(), weight.size(1)));
}

Tensor embedding_bag_impl(const Tensor& weight, const Tensor& indices, const Tensor& offsets,
                          std::string_view mode, bool sparse, const Tensor& per_sample_weights,
                          bool include_last_offset) {
  require_table("embedding_bag", weight, indices);
  if (mode != "sum" && mode != "mean")
    fail("embedding_bag: mode must be 'sum' or 'mean', got '{}'", mode);
  if (per_sample_weights.defined() &&
      (mode != "sum" || per_sample_weights.sizes() != indices.sizes()))
    fail(
        "embedding_bag: per_sample_weights requires mode='sum' and the shape of indices, {}, got "
        "mode='{}' and shape {}",
        indices.sizes(), mode, per_sample_weights.sizes());
  const auto bags =
      std::make_shared<const Pattern>(make_bag_pointers(indices, offsets, include_last_offset),
                                      indices.flatten().to(kInt64, false, true), weight.size(0));
  const auto forward = [bags](const Tensors& x) { return Tensors{sum_bags(bags, x[1], x[0])}; };
  const auto backward = [bags, sparse, dtype = weight.dtype()](const autograd::Context& c) {
    const Tensor grad_table =
        c.needs(0) ? compute_table_gradient(bags->extent, bags->indices, bags->rows(),
                                            to_opmath(c.input(1)), c.grad())
                         .to(dtype)
                   : Tensor();
    return Tensors{
        sparse || !c.needs(0) ? grad_table : grad_table.to_dense(),
        c.needs(1) ? sampled_products(bags, c.grad(), to_opmath(c.input(0))).to(c.input(1).dtype())
                   : Tensor()};
  };
  Tensor sums = autograd::Function("embedding_bag", forward, backward)(
      weight, per_sample_weights.defined() ? per_sample_weights.flatten() : Tensor());
  if (mode == "mean")
    sums = std::move(sums) /
           (bags->pointers.slice(0, 1) - bags->pointers.slice(0, 0, -1)).clamp_min(1).unsqueeze(1);
  return weight.is_floating_point() ? sums.to(weight.dtype()) : sums;
}

}  // namespace rote

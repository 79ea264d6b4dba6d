// Sparse matmul. All cases use two ops on the components, SpMM and SDDMM, which are each other's
// gradients.
#include "ops/sparse/components.h"
#include "rote/autograd.h"

namespace rote::sparse {
namespace {

using Tensors = std::vector<Tensor>;

void set_indices(const TypeInference& types) {
  for (const std::size_t i : {2, 3}) types.input(i).set(kInt64, "the indices must be int64");
  unify_dtypes(types, {0, 1}, 0);
}

const Op& kWeightedRows =
    define_op("weighted_rows",
              "For each list, the weighted sum of the rows that it indexes (SpMM).")
        .input("dense", "[rows, width].")
        .input("weights", "[entries].", {.optional = true})
        .input("pointers", "[lists + 1]: where each list's entries start.")
        .input("indices", "[entries]: rows.")
        .dtype(set_indices)
        .shape([](const ShapeInference& shapes) {
          for (const ShapeSlot& matrix : {shapes.input(0), shapes.output()}) matrix.set_rank(2);
          for (const std::size_t i : {2, 3}) shapes.input(i).set_rank(1);
          unify(shapes.input(0)[1], shapes.output()[1]);
          unify_vector(shapes, 1, shapes.input(3)[0], "there must be one weight for each index");
          if (*shapes.input(2)[0] == 0) fail("pointers must have at least 1 element, got 0");
          if (shapes.input(2)[0].known()) shapes.output()[0].set(*shapes.input(2)[0] - 1);
        });

const Op& kSampledProducts =
    define_op("sampled_products",
              "For each entry, the dot product of a row of left and a row of right (SDDMM).")
        .input("left", "[rows, width].")
        .input("right", "[columns, width].")
        .input("rows", "[entries].")
        .input("columns", "[entries].")
        .dtype(set_indices)
        .shape([](const ShapeInference& shapes) {
          for (const std::size_t i : {0, 1}) shapes.input(i).set_rank(2);
          unify(shapes.input(0)[1], shapes.input(1)[1], "the widths differ");
          shapes.output().set_rank(1);
          for (const std::size_t i : {2, 3})
            unify(shapes.output(), shapes.input(i), "rows and columns must have the same length");
        });

Tensor as_rows(const Tensor& tensor) {
  return tensor.dim() == 2 ? tensor
                           : tensor.reshape({tensor.size(0), product(tensor.sizes().slice(1))});
}

Tensor weighted_columns(const PatternPtr& pattern, const Tensor& weights, const Tensor& dense) {
  const auto& [transposed_pattern, order] = pattern->transposed();
  return weighted_rows(transposed_pattern,
                       weights.defined() ? weights.index_select(0, order) : weights, dense);
}

Tensor multiply_sparse(const SparseCall& call, const Tensor& a, const Tensor& b) {
  if (!a.is_sparse())
    return b.storage_type() == StorageType::Csr && a.dim() <= 2
               ? weighted_columns(get_pattern(b), get_values(b), a.t()).t().contiguous()
               : Tensor();
  if (a.dim() != 2 || b.dim() > 2) return {};
  if (call.storage == StorageType::RowSparse)
    return make_sparse_tensor(get_pattern(a), get_values(a).matmul(b));
  return weighted_rows(get_pattern(a), get_values(a), b);
}

[[maybe_unused]] const bool kRegistered = [] {
  using enum StorageType;
  const auto for_matmul = [](const StorageInference& storage) -> PartialStorage {
    if (*storage.input(1) == Dense) return *storage.input(0) == RowSparse ? RowSparse : Dense;
    return *storage.input(0) == Dense && *storage.input(1) == Csr ? PartialStorage(Dense)
                                                                  : std::nullopt;
  };
  register_sparse_kernel("matmul", for_matmul, [](const SparseCall& call) {
    return multiply_sparse(call, *call.inputs[0], *call.inputs[1]);
  });
  const auto for_linear = [](const StorageInference& storage) {
    return *storage.input(0) == Csr && *storage.input(1) == Dense ? PartialStorage(Dense)
                                                                  : std::nullopt;
  };
  register_sparse_kernel("linear", for_linear, [](const SparseCall& call) {
    if (call.inputs.size() < 3 || !call.inputs[2]->defined())
      return multiply_sparse(call, *call.inputs[0], call.inputs[1]->t());
    return compute_in_opmath(
        {*call.inputs[0], *call.inputs[1], *call.inputs[2]},
        [&](TensorList x) { return multiply_sparse(call, x[0], x[1].t()) + x[2]; });
  });
  return true;
}();

}  // namespace

Tensor weighted_rows(const PatternPtr& pattern, const Tensor& weights, const Tensor& dense) {
  const auto forward = [pattern](const Tensors& x) {
    return Tensors{call(kWeightedRows, {x[0], x[1], pattern->pointers, pattern->indices})};
  };
  const auto backward = [pattern](const autograd::Context& c) {
    return Tensors{c.needs(0) ? weighted_columns(pattern, c.input(1), c.grad()) : Tensor(),
                   c.needs(1) ? sampled_products(pattern, c.grad(), c.input(0)) : Tensor()};
  };
  const Tensor rows =
      autograd::Function("weighted_rows", forward, backward)(as_rows(dense), weights);
  return dense.dim() == 2 ? rows : rows.view(concat_sizes(rows.size(0), dense.sizes().slice(1)));
}

Tensor sampled_products(const PatternPtr& pattern, const Tensor& left, const Tensor& right) {
  const auto forward = [pattern](const Tensors& x) {
    return Tensors{call(kSampledProducts, {x[0], x[1], pattern->rows(), pattern->indices})};
  };
  const auto backward = [pattern](const autograd::Context& c) {
    return Tensors{c.needs(0) ? weighted_rows(pattern, c.grad(), c.input(1)) : Tensor(),
                   c.needs(1) ? weighted_columns(pattern, c.grad(), c.input(0)) : Tensor()};
  };
  return autograd::Function("sampled_products", forward, backward)(left, right);
}

}  // namespace rote::sparse

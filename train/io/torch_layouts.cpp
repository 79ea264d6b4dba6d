#include "train/io/torch_layouts.h"

#include "base/fail.h"
#include "rote/creation.h"
#include "rote/functions.h"

namespace rote::io {
namespace {

int64_t count_elements(IntArrayRef sizes) { return TensorSpec(kBool, kCPU, sizes).numel(); }

IntArrayRef drop_leading(IntArrayRef sizes, std::size_t count) {
  return sizes.slice(count, sizes.size() - count);
}

// Returns `values` with its first `count` dimensions merged, also if it has no elements.
Tensor merge_leading(const Tensor& values, int64_t count) {
  return count == 0 ? values.unsqueeze(0) : values.flatten(0, count - 1);
}

}  // namespace

Tensor convert_coo_tensor(const Tensor& coordinates, const Tensor& values, IntArrayRef sizes) {
  const std::size_t sparse_rank = coordinates.size(0);
  if (coordinates.dim() != 2 || sparse_rank > sizes.size())
    fail("a sparse tensor of shape {} cannot have the indices {}", sizes, coordinates.spec());
  if (sparse_rank == 2 && sizes.size() == 2)
    return csr_from_coordinates(coordinates[0], coordinates[1], values, sizes);
  if (sparse_rank == 1 && sizes.size() > 1) return row_sparse_tensor(coordinates[0], values, sizes);
  const Tensor dense = zeros(sizes, values.dtype());
  Tensor rows = zeros(coordinates.size(1), kInt64);
  for (std::size_t axis = 0; axis < sparse_rank; ++axis) {
    const Tensor index = coordinates.select(0, static_cast<int64_t>(axis));
    if (((index < 0) | (index >= sizes[axis])).any().item<bool>())
      fail("a sparse tensor of shape {} has an index out of range in dimension {}", sizes, axis);
    rows = rows * sizes[axis] + index;
  }
  merge_leading(dense, static_cast<int64_t>(sparse_rank)).index_add_(0, rows, values);
  return dense;
}

Tensor convert_compressed_tensor(std::string_view layout, const Tensor& pointers,
                                 const Tensor& indices, const Tensor& values, IntArrayRef sizes) {
  const bool has_blocks = layout == "torch.sparse_bsr" || layout == "torch.sparse_bsc";
  const bool is_by_column = layout == "torch.sparse_csc" || layout == "torch.sparse_bsc";
  if (!has_blocks && !is_by_column && layout != "torch.sparse_csr")
    fail("Rote cannot read the layout '{}'", layout.substr(0, 80));
  const int64_t batch_rank = pointers.dim() - 1;
  if (batch_rank < 0 || indices.dim() != pointers.dim() || std::ssize(sizes) < batch_rank + 2)
    fail("a sparse tensor of shape {} cannot have the indices {} and {}", sizes, pointers.spec(),
         indices.spec());

  // An entry belongs to the last row or column that starts at or before it.
  const Tensor starts = merge_leading(pointers.to(kInt64), batch_rank).contiguous();
  const Tensor minor = merge_leading(indices.to(kInt64), batch_rank);
  const Tensor major =
      starts.searchsorted(arange(minor.size(1)).expand_as(minor).contiguous(), false, true) - 1;
  Tensor rows = (is_by_column ? minor : major).flatten();
  Tensor columns = (is_by_column ? major : minor).flatten();
  Tensor batches = arange(minor.size(0)).unsqueeze(1).expand_as(minor).flatten();
  Tensor elements = merge_leading(values, batch_rank + 1);
  if (has_blocks) {
    const IntArrayRef blocks = elements.sizes().slice(0, std::min<int64_t>(elements.dim(), 3));
    const auto per_block = [](const Tensor& index) { return index.view({index.numel(), 1, 1}); };
    rows = (per_block(rows) * elements.size(1) + arange(elements.size(1)).unsqueeze(1))
               .expand(blocks)
               .flatten();
    columns =
        (per_block(columns) * elements.size(2) + arange(elements.size(2))).expand(blocks).flatten();
    batches = per_block(batches).expand(blocks).flatten();
    elements = merge_leading(elements, 3);
  }
  if (batch_rank == 0) return convert_coo_tensor(stack({rows, columns}), elements, sizes);
  std::vector<int64_t> merged_sizes = drop_leading(sizes, batch_rank).vec();
  merged_sizes.insert(merged_sizes.begin(), count_elements(sizes.slice(0, batch_rank)));
  return convert_coo_tensor(stack({batches, rows, columns}), elements, merged_sizes)
      .view(sizes)
      .detach();
}

Tensor dequantize(const Tensor& values, const Tensor& scales, const Tensor& zero_points,
                  int64_t axis) {
  const auto align = [&](Tensor operand) {
    while (operand.dim() > 0 && operand.dim() < values.dim() - std::max<int64_t>(axis, 0))
      operand = operand.unsqueeze(1);
    return operand.to(kFloat32);
  };
  return (values.to(kFloat32) - align(zero_points)) * align(scales);
}

}  // namespace rote::io

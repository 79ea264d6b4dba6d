// Views composed of other views: splits and dimension moves.
#include <algorithm>

#include "ops/helpers.h"

namespace rote {

Tensor view_as_impl(const Tensor& self, const Tensor& other) { return self.view(other.sizes()); }

Tensor reshape_as_impl(const Tensor& self, const Tensor& other) {
  return self.reshape(other.sizes());
}

Tensor expand_as_impl(const Tensor& self, const Tensor& other) {
  return self.expand(other.sizes());
}

Tensor broadcast_to_impl(const Tensor& self, IntArrayRef sizes) { return self.expand(sizes); }

Tensor ravel_impl(const Tensor& self) { return self.contiguous().view(-1); }

Tensor mT_impl(const Tensor& self) {
  if (self.dim() == 1) fail("mT: self must not be 1-D, got {}", self.spec());
  return self.transpose(self.dim() > 0 ? -2 : 0, -1);
}

Tensor unflatten_impl(const Tensor& self, int64_t dim, IntArrayRef sizes) {
  const int64_t dim_size = self.size(dim);
  const auto axis = static_cast<std::size_t>(wrap_axis(dim, self.dim()));
  Dims parts(sizes);
  int64_t* inferred = std::ranges::find(parts, -1);
  if (inferred != parts.end() && product(parts) < 0) *inferred = dim_size / -product(parts);
  if (parts.empty() || product(parts) != dim_size)
    fail("unflatten: the product of sizes {} must equal the size of dimension {} of {}", sizes, dim,
         self.spec());
  return self.view(concat_sizes(self.sizes().slice(0, axis), parts, self.sizes().slice(axis + 1)));
}

Tensor movedim_impl(const Tensor& self, IntArrayRef source, IntArrayRef destination) {
  const auto mismatch = [&] {
    fail(
        "movedim: source={} and destination={} must have the same length and no repeated "
        "dimensions: self is {}",
        source, destination, self.spec());
  };
  if (source.size() != destination.size()) mismatch();
  Dims order(std::max<int64_t>(self.dim(), 1), -1);
  for (std::size_t i = 0; i < source.size(); ++i) {
    const int64_t from = wrap_axis(source[i], self.dim());
    if (std::ranges::contains(order, from) ||
        std::exchange(order[wrap_axis(destination[i], self.dim())], from) >= 0)
      mismatch();
  }
  order.resize(self.dim());
  for (int64_t axis = 0; axis < self.dim(); ++axis) {
    if (std::ranges::count(order, axis) == 0) *std::ranges::find(order, -1) = axis;
  }
  return self.permute(order);
}

std::vector<Tensor> split_impl(const Tensor& self, int64_t size, int64_t dim) {
  const int64_t total = self.size(dim);
  if (size < 0 || (size == 0 && total > 0)) fail("split: size must be positive, got {}", size);
  const int64_t count = total == 0 ? 1 : (total - 1) / size + 1;
  std::vector<Tensor> parts;
  parts.reserve(count);
  for (int64_t i = 0; i < count; ++i)
    parts.push_back(self.narrow(dim, i * size, std::min(size, total - i * size)));
  return parts;
}

std::vector<Tensor> split_impl(const Tensor& self, IntArrayRef sizes, int64_t dim) {
  return self.split_with_sizes(sizes, dim);
}

std::vector<Tensor> split_with_sizes_impl(const Tensor& self, IntArrayRef sizes, int64_t dim) {
  std::vector<Tensor> parts;
  int64_t start = 0;
  for (const int64_t length : sizes) {
    if (length < 0 || length > self.size(dim) - start) break;
    parts.push_back(self.narrow(dim, std::exchange(start, start + length), length));
  }
  if (parts.size() != sizes.size() || start != self.size(dim))
    fail("split: sizes {} must be non-negative and sum to the size of dimension {} of {}", sizes,
         dim, self.spec());
  return parts;
}

std::vector<Tensor> tensor_split_impl(const Tensor& self, int64_t sections, int64_t dim) {
  if (sections <= 0) fail("tensor_split: sections must be positive, got {}", sections);
  Dims lengths(sections, self.size(dim) / sections);
  for (int64_t i = 0; i < self.size(dim) % sections; ++i) ++lengths[i];
  return self.split_with_sizes(lengths, dim);
}

std::vector<Tensor> tensor_split_impl(const Tensor& self, IntArrayRef indices, int64_t dim) {
  std::vector<Tensor> parts;
  int64_t start = 0;
  for (const int64_t end : indices)
    parts.push_back(self.slice(dim, std::exchange(start, end), end));
  parts.push_back(self.slice(dim, start));
  return parts;
}

std::vector<Tensor> chunk_impl(const Tensor& self, int64_t chunks, int64_t dim) {
  if (chunks <= 0) fail("chunk: chunks must be positive, got {}", chunks);
  if (self.size(dim) == 0) return {static_cast<std::size_t>(chunks), self.narrow(dim, 0, 0)};
  return self.split((self.size(dim) - 1) / chunks + 1, dim);
}

std::vector<Tensor> unbind_impl(const Tensor& self, int64_t dim) {
  std::vector<Tensor> parts;
  parts.reserve(self.size(dim));
  for (int64_t i = 0; i < self.size(dim); ++i) parts.push_back(self.select(dim, i));
  return parts;
}

std::vector<Tensor> broadcast_tensors_impl(TensorList tensors) {
  const Dims sizes = broadcast_sizes("broadcast_tensors", tensors);
  std::vector<Tensor> views;
  for (const Tensor& tensor : tensors) views.push_back(tensor.expand(sizes));
  return views;
}

std::vector<Tensor> meshgrid_impl(TensorList tensors, std::string_view indexing) {
  if (indexing != "ij" && indexing != "xy")
    fail("meshgrid: indexing must be 'ij' or 'xy', got '{}'", indexing);
  std::vector<Tensor> grids;
  for (const Tensor& tensor : tensors) {
    if (tensor.dim() > 1 || tensor.dtype() != tensors[0].dtype())
      fail("meshgrid: tensors must be scalars or vectors of dtype {}, but tensor {} is {}",
           tensors[0].dtype(), grids.size(), tensor.spec());
    const int64_t axis = std::ssize(grids);
    grids.push_back(along_axis(tensor,
                               indexing == "xy" && tensors.size() > 1 && axis < 2 ? 1 - axis : axis,
                               std::ssize(tensors)));
  }
  return broadcast_tensors(grids);
}

}  // namespace rote

// Helpers for the tensor factory functions.
#pragma once

#include "rote/creation.h"
#include "rote/extend/call.h"

namespace rote {

/// Defines an op that fills a tensor with the spec of its only input.
Op& define_generator(std::string_view name, std::string description);

inline const Tensor& generate(const Tensor& target, const Op& op, AttrsRef attrs = {}) {
  return call_in_place(target, op, {target}, attrs);
}

// A factory fills its tensor before it sets requires_grad, so that the tensor remains a leaf.
inline Tensor allocate_output(IntArrayRef sizes, const TensorOptions& options,
                              Dtype default_dtype = kFloat32) {
  return empty(sizes, options.dtype(options.dtype_or(default_dtype)).requires_grad(false));
}

inline Tensor allocate_like(const Tensor& like, const TensorOptions& options) {
  return empty_like(like, options.requires_grad(false));
}

inline Tensor apply_requires_grad(Tensor tensor, const TensorOptions& options) {
  if (options.requires_grad()) tensor.requires_grad_();
  return tensor;
}

}  // namespace rote

// Helpers for composite functions, which are implemented by calling other ops.
#pragma once

#include <algorithm>

#include "base/fail.h"
#include "base/op_lookup.h"
#include "base/sizes.h"
#include "ops/rules.h"
#include "rote/amp.h"
#include "rote/creation.h"
#include "rote/grad_mode.h"
#include "runtime/dispatch/autocast.h"
#include "runtime/dispatch/autograd_hooks.h"

namespace rote {

inline void require_floating(std::string_view name, const Tensor& tensor) {
  if (!tensor.is_floating_point())
    fail("{}: expected a floating-point tensor, got {}", name, tensor.spec());
}

/// Converts `tensor` to its opmath dtype, so that a sequence of ops rounds only once.
inline Tensor to_opmath(const Tensor& tensor) {
  return tensor.defined() ? tensor.to(get_opmath_dtype(tensor.dtype())) : tensor;
}

/// Returns `compute(operands)`. If the defined operands share a 16-bit dtype, `compute` receives
/// them in float32, and its result is rounded once.
template <class Compute>
Tensor compute_in_opmath(TensorList operands, const Compute& compute) {
  const Dtype dtype = operands[0].dtype();
  const auto has_other_dtype = [&](const Tensor& x) { return x.defined() && x.dtype() != dtype; };
  if (dtype == get_opmath_dtype(dtype) || std::ranges::any_of(operands, has_other_dtype))
    return compute(operands);
  const AutocastGuard autocast_disabled(std::nullopt);
  std::vector<Tensor> widened(operands.size());
  std::ranges::transform(operands, widened.begin(), to_opmath);
  return compute(TensorList(widened)).to(dtype);
}

/// Prepends dimensions of size 1 until `tensor` has `rank` dimensions.
inline Tensor unsqueeze_to_rank(Tensor tensor, int64_t rank) {
  while (tensor.dim() < rank) tensor = tensor.unsqueeze(0);
  return tensor;
}

/// Converts a matmul or convolution operand to the autocast dtype, if an AutocastGuard is active.
inline Tensor to_autocast_dtype(const Tensor& tensor) {
  const std::optional<Dtype> dtype = autocast_dtype();
  const bool converts = dtype && tensor.defined() && tensor.dtype() != dtype &&
                        get_opmath_dtype(tensor.dtype()) == kFloat32;
  return converts ? detail::convert_for_autocast(tensor, *dtype) : tensor;
}

/// Converts `result`, which was computed in at least float32, to `dtype`. Under an AutocastGuard, a
/// 16-bit `dtype` is replaced with float32.
inline Tensor round_unless_autocast(Tensor result, Dtype dtype) {
  if (autocast_dtype()) dtype = get_opmath_dtype(dtype);
  return result.dtype() == dtype ? std::move(result) : result.to(dtype);
}

inline Tensor make_index_range(int64_t count, const Tensor& like) {
  return arange(count, like.device());
}

/// Reshapes `vector` to `rank` dimensions, all of size 1 except `axis`.
inline Tensor along_axis(const Tensor& vector, int64_t axis, int64_t rank) {
  Dims sizes(rank, 1);
  sizes[axis] = vector.numel();
  return vector.reshape(sizes);
}

/// Broadcasts `sizes` with `other` in place. Returns false if they are incompatible.
bool broadcast_with(Dims& sizes, IntArrayRef other);
/// The common broadcast shape of `tensors`.
Dims broadcast_sizes(std::string_view name, TensorList tensors);

/// The dtype that two operands promote to.
inline Dtype result_dtype(const Tensor& a, const Tensor& b) {
  return promoted_dtype({a.spec().type(), b.spec().type()});
}

/// Runs `forward`, which only moves or sums elements of `inputs` into a new tensor, and records it
/// as one autograd node. Backward calls the function that `adjoint()` returns once for each input.
template <class Forward, class Adjoint>
Tensor run_as_linear_node(TensorList inputs, const Forward& forward, const Adjoint& adjoint) {
  if (std::ranges::none_of(inputs, &Tensor::requires_grad) || !GradMode::is_enabled())
    return forward();
  const NoGradGuard no_grad;
  return detail::record_linear(inputs, forward(), adjoint());
}

using DecomposedOutputs = SmallVector<Tensor, 4>;
/// Computes an op's gradients by differentiating `parts`, a decomposition of its leading outputs
/// into simpler ops, which supports higher derivatives. `parts` receives the first `count` inputs,
/// which must be saved.
void differentiate_decomposition(const Backward& b, std::size_t count,
                                 const std::function<DecomposedOutputs(TensorList)>& parts);

}  // namespace rote

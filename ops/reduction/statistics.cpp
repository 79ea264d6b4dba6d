// Composite reductions, implemented with other reductions.
#include <cmath>

#include "ops/helpers.h"
#include "ops/reduction/sum_of_squares.h"

namespace rote {
namespace {

// The root is not differentiable at zero, so its gradient there is defined as zero.
Tensor compute_root(Tensor total, double degree) {
  const auto root = [&](Operand x) { return degree == 2 ? sqrt(x) : pow(x, 1 / degree); };
  if (!total.requires_grad()) return root(std::move(total));
  const Tensor is_zero = total == 0;
  return where(is_zero, 0, root(where(is_zero, 1, total)));
}

// Uses two passes, since E[x^2] - E[x]^2 suffers catastrophic cancellation for values far from
// zero.
TensorPair compute_moments(std::string_view name, const Tensor& self, IntArrayRef dim,
                           const Scalar& correction, bool keepdim, bool takes_root) {
  require_floating(name, self);
  const Tensor x = to_opmath(self);
  const Tensor mean = x.mean(dim, true);
  const auto count = static_cast<double>(mean.numel() > 0 ? x.numel() / mean.numel() : 0);
  const Tensor spread = call(
      ROTE_OP(sum_of_squares), {x - mean},
      SumOfSquaresAttrs{dim, keepdim, std::max(count - correction.toDouble(), 0.0), takes_root});
  return {spread.to(self.dtype()), mean.view(spread.sizes()).to(self.dtype())};
}

// Computes sum(|x|^degree)^(1 / degree), for a finite `degree` other than 0.
Tensor compute_power_norm(const Tensor& x, double degree, IntArrayRef dim, bool keepdim) {
  const auto compute_unscaled = [&](const Tensor& magnitudes) {
    if (degree < 0) return magnitudes.pow(degree).sum(dim, keepdim).pow(1 / degree);
    return compute_root((degree == 2 ? magnitudes.square() : compute_root(magnitudes, 1 / degree))
                            .sum(dim, keepdim),
                        degree);
  };
  // Extrema would convert a sparse tensor to dense, so its powers get float64's range instead.
  if (x.is_sparse()) return compute_unscaled(x.to(kFloat64).abs());
  if (degree == 2)
    return call(ROTE_OP(sum_of_squares), {x}, SumOfSquaresAttrs{dim, keepdim, 1, true});
  const Tensor magnitudes = x.abs();
  if (std::abs(degree) < 1 || x.numel() == 0) return compute_unscaled(magnitudes);
  // Dividing by the dominant element keeps the powers in range.
  const Tensor dominant =
      degree > 0 ? magnitudes.detach().amax(dim, true) : magnitudes.detach().amin(dim, true);
  const Tensor scale = where(dominant > 0, dominant, 1).nan_to_num(1, 1);
  const Tensor scaled_norm = compute_unscaled(magnitudes / scale);
  return scaled_norm * scale.view(scaled_norm.sizes());
}

}  // namespace

TensorPair var_mean_impl(const Tensor& self, IntArrayRef dim, const Scalar& correction,
                         bool keepdim) {
  return compute_moments("var", self, dim, correction, keepdim, false);
}

TensorPair std_mean_impl(const Tensor& self, IntArrayRef dim, const Scalar& correction,
                         bool keepdim) {
  return compute_moments("std", self, dim, correction, keepdim, true);
}

Tensor var_impl(const Tensor& self, IntArrayRef dim, const Scalar& correction, bool keepdim) {
  return std::get<0>(self.var_mean(dim, correction, keepdim));
}

Tensor std_impl(const Tensor& self, IntArrayRef dim, const Scalar& correction, bool keepdim) {
  return std::get<0>(self.std_mean(dim, correction, keepdim));
}

Tensor norm_impl(const Tensor& self, const Scalar& p, IntArrayRef dim, bool keepdim,
                 std::optional<Dtype> dtype) {
  if (dtype) return self.to(*dtype).norm(p, dim, keepdim).to(*dtype);
  require_floating("norm", self);
  const double degree = p.toDouble();
  const Tensor x = to_opmath(self);
  Tensor result;
  if (degree == 0) result = x.sign().abs().sum(dim, keepdim) + x.isnan().sum(dim, keepdim);
  else if (degree == 1) result = x.abs().sum(dim, keepdim);
  else if (std::isinf(degree))
    result = degree > 0 ? x.abs().amax(dim, keepdim) : x.abs().amin(dim, keepdim);
  else result = compute_power_norm(x, degree, dim, keepdim);
  return round_unless_autocast(std::move(result), self.dtype());
}

Tensor logsumexp_impl(const Tensor& self, IntArrayRef dim, bool keepdim) {
  const Dtype dtype = self.is_floating_point() ? self.dtype() : kFloat32;
  const Tensor x = self.to(get_opmath_dtype(dtype));
  if (self.numel() == 0) return round_unless_autocast(x.sum(dim, keepdim).log(), dtype);
  const Tensor shift = x.detach().amax(dim, true).nan_to_num(0, 0, 0);
  Tensor total = (x - shift).exp().sum(dim, keepdim);
  const Tensor reshaped_shift = shift.view(total.sizes());
  return round_unless_autocast(std::move(total).log() + reshaped_shift, dtype);
}

Tensor count_nonzero_impl(const Tensor& self, IntArrayRef dim) { return self.to(kBool).sum(dim); }

Tensor trace_impl(const Tensor& self) {
  if (self.dim() != 2) fail("trace: self must be a matrix, got {}", self.spec());
  return self.diagonal().sum();
}

}  // namespace rote

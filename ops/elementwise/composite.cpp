// Element-wise functions that take parameters or are composed of several formulas.
#include <cmath>

#include "ops/helpers.h"

namespace rote {
namespace {

Scalar check_alpha(Operand a, Operand b, const Scalar& alpha) {
  if (alpha.isFloatingPoint() && !a->is_floating_point() && !b->is_floating_point())
    fail(
        "add: alpha must be an integer for non-floating-point operands, got alpha={}, self is {}, "
        "other is {}",
        alpha, a->spec(), b->spec());
  return alpha;
}

Scalar negate_scalar(const Scalar& value) {
  return value.isFloatingPoint() ? Scalar(-value.toDouble())
                                 : Scalar(0 - static_cast<std::uint64_t>(value.toLong()));
}

// A bound outside an integer dtype's range would wrap around, so it is dropped or rejected.
Tensor as_bound(const Tensor& self, const std::optional<Scalar>& bound, bool is_upper) {
  if (!bound) return {};
  if (self.is_floating_point() || bound->isFloatingPoint() || self.dtype() == kBool)
    return detail::wrap_scalar(*bound);
  const bool has_no_effect = !bound->fits(self.dtype()) && (bound->toLong() > 0) == is_upper;
  if (!has_no_effect) bound->require_fit(self.dtype());
  return has_no_effect ? Tensor() : detail::wrap_scalar(*bound);
}

struct CountAttrs {
  int64_t count = 2;
};

const Op& kAddN =
    define_op("add_n", "Adds tensors of one shape and dtype, in order and in one pass.")
        .alias("ElementWiseSum")
        .alias("_sparse_add_n")
        .attribute(&CountAttrs::count, "count", "The number of tensors.",
                   {.min = 1, .max = 1 << 20})
        .inputs_from([](AttrsRef attrs) {
          Arguments inputs(attrs.as<CountAttrs>().count);
          for (std::size_t i = 0; i < inputs.size(); ++i)
            inputs[i] = {formatted("x{}", i), "A tensor."};
          return inputs;
        })
        .layout(elementwise_layout)
        .in_place({{0}})
        .gradient({}, [](const Backward& b) {
          for (std::size_t i = 0; i < b.input_count(); ++i) b.set(i, b.grad());
        });

}  // namespace

Tensor add(Operand self, Operand other, const Scalar& alpha) {
  return call(ROTE_OP(add_scaled), {self, other, check_alpha(self, other, alpha)});
}

Tensor sub(Operand self, Operand other, const Scalar& alpha) {
  return add(self, other, negate_scalar(alpha));
}

Tensor Tensor::add(Operand other, const Scalar& alpha) const {
  return rote::add(*this, other, alpha);
}

Tensor Tensor::sub(Operand other, const Scalar& alpha) const {
  return rote::sub(*this, other, alpha);
}

const Tensor& Tensor::add_(Operand other, const Scalar& alpha) const {
  return call_in_place(*this, ROTE_OP(add_scaled),
                       {*this, other, check_alpha(*this, other, alpha)});
}

const Tensor& Tensor::sub_(Operand other, const Scalar& alpha) const {
  return add_(other, negate_scalar(alpha));
}

Tensor add_n_impl(TensorList tensors) {
  if (tensors.empty()) fail("add_n: tensors must contain at least 1 tensor, got 0");
  SmallVector<Operand, 8> operands;
  for (const Tensor& tensor : tensors) operands.push_back(tensor);
  return call(kAddN, operands, CountAttrs{std::ssize(tensors)});
}

Tensor where_impl(const Tensor& condition, Operand self, Operand other) {
  return call(ROTE_OP(where), {condition, self, other});
}

Tensor gelu_impl(Operand self, std::string_view approximate) {
  if (approximate != "none" && approximate != "tanh")
    fail("gelu: approximate must be 'none' or 'tanh', got '{}'", approximate);
  return call(approximate == "none" ? ROTE_OP(gelu) : ROTE_OP(gelu_tanh), self);
}

Tensor clamp_impl(const Tensor& self, const std::optional<Scalar>& min,
                  const std::optional<Scalar>& max) {
  const Tensor low = as_bound(self, min, false);
  const Tensor high = as_bound(self, max, true);
  return (min || max) && !low.defined() && !high.defined() ? self.clone() : self.clamp(low, high);
}

Tensor clamp_impl(const Tensor& self, const Tensor& min, const Tensor& max) {
  if (!min.defined() && !max.defined())
    fail("clamp: at least one of min and max must be specified");
  if (!min.defined() || !max.defined())
    return min.defined() ? self.clamp_min(min) : self.clamp_max(max);
  return call(ROTE_OP(clamp), {self, min, max});
}

Tensor lerp_impl(const Tensor& self, const Tensor& end, Operand weight) {
  return call(ROTE_OP(lerp), {self, end, weight});
}

Tensor addcmul_impl(const Tensor& self, const Tensor& tensor1, const Tensor& tensor2,
                    const Scalar& value) {
  const bool is_integer_op =
      !self.is_floating_point() && !tensor1.is_floating_point() && !tensor2.is_floating_point();
  return call(ROTE_OP(addcmul),
              {self, tensor1, tensor2, is_integer_op ? Scalar(value.toLong()) : value});
}

Tensor addcdiv_impl(const Tensor& self, const Tensor& tensor1, const Tensor& tensor2,
                    const Scalar& value) {
  return call(ROTE_OP(addcdiv), {self, tensor1, tensor2, value});
}

Tensor div_impl(const Tensor& self, Operand other, std::optional<std::string_view> rounding_mode) {
  if (!rounding_mode) return self.div(other);
  if (rounding_mode != "floor" && rounding_mode != "trunc")
    fail("div: rounding_mode must be 'floor' or 'trunc', got '{}'", *rounding_mode);
  return rounding_mode == "floor" ? self.floor_divide(other) : self.trunc_divide(other);
}

Tensor round_impl(const Tensor& self, int64_t decimals) {
  require_floating("round", self);
  const double scale = std::pow(10.0, std::abs(static_cast<double>(decimals)));
  const Tensor x = to_opmath(self);
  if (decimals < 0) return ((x / scale).round() * scale).to(self.dtype());
  // A value that overflows when it is scaled has no digits to round off.
  const Tensor rounded = (x * scale).round() / scale;
  return where(rounded.isfinite(), rounded, x.detach()).to(self.dtype());
}

Tensor nan_to_num_impl(const Tensor& self, std::optional<double> nan, std::optional<double> posinf,
                       std::optional<double> neginf) {
  if (!self.is_floating_point()) return self.clone();
  const double max_finite = get_traits(self.dtype()).get_max_finite();
  return call(ROTE_OP(nan_to_num),
              {self, nan.value_or(0), posinf.value_or(max_finite), neginf.value_or(-max_finite)});
}

Tensor isclose_impl(const Tensor& self, const Tensor& other, double rtol, double atol,
                    bool equal_nan) {
  if (self.dtype() != other.dtype())
    fail("isclose: the dtypes differ: self is {}, other is {}", self.spec(), other.spec());
  if (rtol < 0 || atol < 0)
    fail("isclose: rtol and atol must be non-negative, got rtol={}, atol={}", rtol, atol);
  const NoGradGuard no_grad;
  const Dtype compute_dtype = self.is_floating_point() ? get_opmath_dtype(self.dtype()) : kFloat64;
  const Tensor b = other.to(compute_dtype);
  const Tensor distance = (self.to(compute_dtype) - b).abs();
  Tensor close = (self == other) | ((distance <= b.abs() * rtol + atol) & distance.isfinite());
  return equal_nan ? std::move(close) | (self.isnan() & other.isnan()) : close;
}

Tensor masked_fill_impl(const Tensor& self, const Tensor& mask, Operand value) {
  if (value->dim() > 0)
    fail("masked_fill: value must be a scalar or a 0-dim tensor, got {}", value->spec());
  if (value->spec().is_wrapped_scalar()) value->item().require_fit(self.dtype());
  return where(mask, value->to(self.dtype()), self).contiguous();
}

Tensor leaky_relu_impl(const Tensor& self, const Scalar& negative_slope) {
  return call(ROTE_OP(leaky_relu), {self, negative_slope});
}

Tensor prelu_impl(const Tensor& self, const Tensor& weight) {
  if (weight.dim() > 1 ||
      (weight.numel() != 1 && (self.dim() < 2 || weight.numel() != self.size(1))))
    fail(
        "prelu: weight must be a scalar or a vector of size 1 or self.size(1): self is {}, weight "
        "is {}",
        self.spec(), weight.spec());
  return call(ROTE_OP(prelu),
              {self, weight.numel() == 1 ? weight.view({}) : along_axis(weight, 1, self.dim())});
}

Tensor elu_impl(const Tensor& self, const Scalar& alpha) {
  return call(ROTE_OP(elu), {self, alpha});
}

Tensor softplus_impl(const Tensor& self, const Scalar& beta, const Scalar& threshold) {
  return call(ROTE_OP(softplus), {self, beta, threshold});
}

Tensor hardtanh_impl(const Tensor& self, const Scalar& min_val, const Scalar& max_val) {
  if (min_val.toDouble() > max_val.toDouble())
    fail("hardtanh: min_val={} must not exceed max_val={}", min_val, max_val);
  if (!self.is_floating_point()) return self.clamp(min_val.toLong(), max_val.toLong());
  return call(ROTE_OP(hardtanh), {self, min_val, max_val});
}

Tensor glu_impl(const Tensor& self, int64_t dim) {
  const int64_t half = self.size(dim) / 2;
  if (self.size(dim) % 2 != 0)
    fail("glu: the size along dimension {} must be even: self is {}", dim, self.spec());
  return call(ROTE_OP(sigmoid_gate), {self.narrow(dim, 0, half), self.narrow(dim, half, half)});
}

}  // namespace rote

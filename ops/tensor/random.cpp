#include <cmath>

#include "ops/helpers.h"
#include "ops/tensor/dropout.h"
#include "ops/tensor/generators.h"

namespace rote {
namespace {

const AttributeOptions kRunTime = {.affects = Affects::Values};

const Op& kUniform =
    define_generator("uniform", "Samples from the uniform distribution on [from, to).")
        .attribute(&UniformAttrs::from, "from", "The inclusive lower bound.", kRunTime)
        .attribute(&UniformAttrs::to, "to", "The exclusive upper bound.", kRunTime);

const Op& kNormal = define_generator("normal", "Samples from a normal distribution.")
                        .attribute(&NormalAttrs::mean, "mean", "The mean.", kRunTime)
                        .attribute(&NormalAttrs::std, "std", "The standard deviation.",
                                   {.affects = Affects::Values, .min = 0});

const Op& kRandint =
    define_generator("randint", "Samples integers uniformly from [low, high).")
        .attribute(&RandintAttrs::low, "low", "The inclusive lower bound.", kRunTime)
        .attribute(&RandintAttrs::high, "high", "The exclusive upper bound.", kRunTime);

const Op& kRandperm = define_generator("randperm", "Generates a random permutation of 0 to n - 1.");

// The dtype to sample in, which has at least the precision of `like`.
Dtype get_sample_dtype(const Tensor& like) {
  return like.dtype() == kFloat64 ? kFloat64 : kFloat32;
}

void require_probability(std::string_view name, double p) {
  if (std::isnan(p) || p < 0 || p > 1) fail("{}: p must be in [0, 1], got {}", name, p);
}

Tensor apply_dropout_mask(Operand input, const Tensor& mask, double p) {
  return call(ROTE_OP(masked_scale), {input, mask, get_dropout_scale(p)});
}

const Op& kDropout =
    define_op("dropout", "Zeroes each element with probability p, and divides the rest by 1 - p.")
        .input("input", "A floating-point tensor.")
        .output("out", "Like the input.")
        .output("mask", "True where the element was kept.", {.auxiliary = true})
        .attribute(&DropoutAttrs::p, "p", "The probability.",
                   {.affects = Affects::Values, .min = 0, .max = 1})
        .dtype([](const TypeInference& types) {
          unify(types.input(0), types.output(0));
          types.output(1).set(kBool);
        })
        .layout(
            [](const LayoutQuery& query) -> Dims { return query.inputs[0]->densified().strides(); })
        .in_place({{0, 0}})
        .gradient({Saved::output(1)}, [](const Backward& b) {
          b.set(0, apply_dropout_mask(b.take_grad(), b.output(1), b.attrs<DropoutAttrs>().p));
        });

}  // namespace

const Tensor& Tensor::uniform_(double from, double to) const {
  return generate(*this, kUniform, UniformAttrs{from, to});
}

const Tensor& Tensor::normal_(double mean, double std) const {
  return generate(*this, kNormal, NormalAttrs{mean, std});
}

Tensor rand_impl(IntArrayRef sizes, const TensorOptions& options) {
  return apply_requires_grad(allocate_output(sizes, options).uniform_(), options);
}

Tensor randn_impl(IntArrayRef sizes, const TensorOptions& options) {
  return apply_requires_grad(allocate_output(sizes, options).normal_(), options);
}

Tensor rand_like_impl(const Tensor& like, const TensorOptions& options) {
  return apply_requires_grad(allocate_like(like, options).uniform_(), options);
}

Tensor randn_like_impl(const Tensor& like, const TensorOptions& options) {
  return apply_requires_grad(allocate_like(like, options).normal_(), options);
}

Tensor randint_impl(std::int64_t high, IntArrayRef sizes, const TensorOptions& options) {
  return randint(0, high, sizes, options);
}

Tensor randint_impl(std::int64_t low, std::int64_t high, IntArrayRef sizes,
                    const TensorOptions& options) {
  return apply_requires_grad(
      generate(allocate_output(sizes, options, kInt64), kRandint, RandintAttrs{low, high}),
      options);
}

Tensor randperm_impl(std::int64_t count, const TensorOptions& options) {
  return apply_requires_grad(generate(allocate_output(count, options, kInt64), kRandperm), options);
}

Tensor randint_like_impl(const Tensor& like, int64_t high, const TensorOptions& options) {
  return randint_like(like, 0, high, options);
}

Tensor randint_like_impl(const Tensor& like, int64_t low, int64_t high,
                         const TensorOptions& options) {
  return apply_requires_grad(
      generate(allocate_like(like, options), kRandint, RandintAttrs{low, high}), options);
}

Tensor normal_impl(double mean, double std, IntArrayRef sizes, const TensorOptions& options) {
  return apply_requires_grad(allocate_output(sizes, options).normal_(mean, std), options);
}

Tensor normal_impl(Operand mean, Operand std) {
  const NoGradGuard no_grad;
  require_all(std->ge(0), "normal", "all elements of std must be non-negative and not NaN");
  const Tensor& like = mean->spec().is_wrapped_scalar() ? *std : *mean;
  return mean
      ->addcmul(like.new_empty(broadcast_sizes("normal", {*mean, *std}), result_dtype(*mean, *std))
                    .normal_(),
                *std)
      .contiguous();
}

const Tensor& Tensor::exponential_(double lambd) const {
  if (!(lambd > 0)) fail("exponential_: lambd must be positive, got {}", lambd);
  require_floating("exponential_", *this);
  return copy_(rand_like(*this, get_sample_dtype(*this)).neg().log1p() / -lambd);
}

Tensor bernoulli_impl(const Tensor& self) {
  require_floating("bernoulli", self);
  require_all(self.ge(0) & self.le(1), "bernoulli", "all probabilities in self must be in [0, 1]");
  return (rand_like(self, get_sample_dtype(self)) < self).to(self.dtype()).contiguous();
}

Tensor bernoulli_impl(const Tensor& self, double p) {
  require_probability("bernoulli", p);
  return (rand_like(self, kFloat32) < p).to(self.dtype()).contiguous();
}

Tensor multinomial_impl(const Tensor& self, int64_t num_samples, bool replacement) {
  require_floating("multinomial", self);
  if (self.dim() < 1 || self.dim() > 2 || self.size(-1) == 0 || num_samples < 1 ||
      (!replacement && num_samples > self.size(-1)))
    fail(
        "multinomial: self must be a non-empty vector or matrix, and num_samples must be at least "
        "1 and, without replacement, at most self.size(-1): num_samples={}, replacement={}, self "
        "is {}",
        num_samples, replacement, self.spec());
  const Tensor weights = self.detach().to(kFloat64);
  require_all(weights.isfinite() & (weights >= 0), "multinomial",
              "all probabilities in self must be finite and non-negative");
  require_all(weights.count_nonzero(-1) >= (replacement ? 1 : num_samples), "multinomial",
              replacement
                  ? "a row of self has no non-zero probability"
                  : "num_samples exceeds the number of non-zero probabilities in a row of self");
  // Sampling without replacement: selects the num_samples smallest values of Exp(1) / weight.
  if (!replacement && num_samples > 1) {
    const Tensor times = where(weights > 0, empty_like(weights).exponential_() / weights, HUGE_VAL);
    return std::get<1>(times.topk(num_samples, -1, false));
  }
  const Tensor totals = weights.cumsum(-1);
  const Tensor samples =
      weights.new_empty(concat_sizes(self.sizes().slice(0, self.dim() - 1), num_samples))
          .uniform_();
  return (totals / totals.narrow(-1, -1, 1)).searchsorted(samples, false, true);
}

Tensor dropout_impl(const Tensor& input, double p, bool train) {
  require_probability("dropout", p);
  if (!train || p == 0) return input;
  return call(kDropout, {input.is_floating_point() ? input : input.to(kFloat32)}, DropoutAttrs{p});
}

Tensor feature_dropout_impl(const Tensor& input, double p, bool train) {
  require_probability("feature_dropout", p);
  if (input.dim() < 2)
    fail("feature_dropout: input must be [batch, channels, ...], got {}", input.spec());
  const Dims sizes = concat_sizes(input.sizes().slice(0, 2), Dims(input.dim() - 2, 1));
  return train && p > 0 ? apply_dropout_mask(input, rand(sizes, input.device()) >= p, p) : input;
}

}  // namespace rote

#include "ops/helpers.h"

namespace rote {
namespace {

Tensor reverse_cumsum(const Tensor& x, int64_t dim) { return x.flip(dim).cumsum(dim).flip(dim); }

// The gradient of x[i] is the product of the preceding elements times s[i] = grad[i] + x[i + 1] *
// s[i + 1]. Dividing by x is faster, but invalid if x has a zero; then s is computed by recursive
// doubling.
void cumprod_gradient(const Backward& b) {
  const int64_t dim = b.attrs<ScanAttrs>().dim;
  const Tensor& y = b.output();
  const Tensor x = b.input(0).to(y.dtype());
  if (x.dim() == 0 || x.numel() == 0) {
    b.set(0, b.grad());
  } else if (y.all().item<bool>()) {
    b.set(0, reverse_cumsum(to_opmath(b.grad()) * y, dim) / x);
  } else {
    const auto shifted = [](const Tensor& rows, int64_t by) {
      return constant_pad_nd(rows, {-by, by});
    };
    Tensor s = to_opmath(b.grad()).movedim(dim, -1);
    Tensor factors = shifted(to_opmath(x).movedim(dim, -1), 1);
    for (int64_t span = 1; span < x.size(dim); span *= 2) {
      s = s.addcmul(factors, shifted(s, span));
      factors = factors * shifted(factors, span);
    }
    b.set(0, (s * constant_pad_nd(y.movedim(dim, -1), {1, -1}, 1)).movedim(-1, dim));
  }
}

Op& define_scan(std::string_view name, std::string description) {
  return define_op(name, std::move(description))
      .input("self", "A tensor.")
      .attribute(&ScanAttrs::dim, "dim", "The dimension.",
                 {.affects = Affects::Plan, .required = true})
      .attribute(&ScanAttrs::dtype, "dtype", "The dtype to convert to first.")
      .shape([](const ShapeInference& shapes) {
        same_shape(shapes);
        if (shapes.input(0)->has_rank())
          wrap_axis(shapes.attrs<ScanAttrs>().dim, shapes.input(0)->rank());
      })
      .dtype([](const TypeInference& types) {
        if (const PartialDtype requested = types.attrs<ScanAttrs>().dtype)
          types.output().set(requested);
        else if (const PartialDtype input_dtype = *types.input(0))
          types.output().set(is_floating_point(*input_dtype) ? *input_dtype : kInt64);
      })
      .in_place({{0}});
}

const Op& kCumsum = define_scan("cumsum", "Cumulative sum, accumulated in 64 bits.")
                        .gradient({}, [](const Backward& b) {
                          b.set(0, reverse_cumsum(b.grad(), b.attrs<ScanAttrs>().dim));
                        });

const Op& kCumprod = define_scan("cumprod", "Cumulative product, accumulated in 64 bits.")
                         .gradient({Saved::input(0) | Saved::output()}, cumprod_gradient);

}  // namespace

Tensor cumsum_impl(const Tensor& self, int64_t dim, std::optional<Dtype> dtype) {
  return call(kCumsum, {dtype ? self.to(*dtype) : self}, ScanAttrs{dim, dtype});
}

Tensor cumprod_impl(const Tensor& self, int64_t dim, std::optional<Dtype> dtype) {
  return call(kCumprod, {dtype ? self.to(*dtype) : self}, ScanAttrs{dim, dtype});
}

}  // namespace rote

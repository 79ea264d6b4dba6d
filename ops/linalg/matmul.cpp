#include <algorithm>

#include "ops/helpers.h"
#include "ops/linalg/contraction.h"
#include "rote/autograd.h"

namespace rote {
namespace {

constexpr std::string_view kInnerRule = "inner sizes differ";

void unify_leading(const ShapeSlot& from, const ShapeSlot& to, std::int64_t count) {
  for (std::int64_t axis = 0; axis < count; ++axis) unify(from[axis], to[axis]);
}

void matmul_shape(const ShapeInference& shapes) {
  const ShapeSlot a = shapes.input(0);
  const ShapeSlot b = shapes.input(1);
  const ShapeSlot out = shapes.output();
  if (a->rank() == 0 || b->rank() == 0) fail("a and b must have at least 1 dimension");
  // Infers the rank of one operand from the ranks of the other operand and the output, where it is
  // unique.
  for (const auto& [known, unknown] : {std::pair(a, b), std::pair(b, a)}) {
    if (unknown->has_rank() || !known->has_rank() || !out->has_rank()) continue;
    if (known->rank() == 1) unknown.set_rank(out->rank() + 1);
    else if (out->rank() < known->rank()) unknown.set_rank(1);
    else if (out->rank() > known->rank() || known->rank() == 2) unknown.set_rank(out->rank());
  }
  if (!a->has_rank() || !b->has_rank()) return;

  unify(a[-1], b[b->rank() == 1 ? 0 : -2], kInnerRule);
  if (b->rank() == 1) {
    out.set_rank(a->rank() - 1);
    unify_leading(a, out, out->rank());
  } else if (a->rank() == 1) {
    out.set_rank(b->rank() - 1);
    unify_leading(b, out, out->rank() - 1);
    unify(b[-1], out[-1]);
  } else {
    unify_broadcast({a, b}, out, 2);
    unify(a[-2], out[-2]);
    unify(b[-1], out[-1]);
  }
}

// Flattens all leading axes into one.
Tensor as_matrix(const Tensor& tensor) {
  if (tensor.dim() == 2) return tensor;
  return tensor.dim() == 1 ? tensor.unsqueeze(0) : tensor.flatten(0, -2);
}

Tensor transpose_matrices(const Tensor& matrices) { return matrices.transpose(-1, -2); }

void matmul_gradient(const Backward& b);

const Op& kMatmul =
    define_op(
        "matmul",
        "Multiplies matrices. Leading dimensions broadcast; a vector counts as one row or column.")
        .input("a", "[..., m, k] or [k].")
        .input("b", "[..., k, n] or [k].")
        .shape(matmul_shape)
        .gradient({Saved::input(1), Saved::input(0)}, matmul_gradient);

// If `input` was broadcast, its gradient is the sum of `left.matmul(right)` over some batch axes.
// Returns that sum from a GEMM with those axes in its inner dimension, if the terms would take
// more memory than the operands or be rounded to 16 bits. Otherwise returns an undefined tensor.
Tensor contract_broadcast_axes(const TensorSpec& input, const Tensor& left, const Tensor& right) {
  const int64_t rank = std::max(left.dim(), right.dim());
  const auto get_size = [rank](const TensorSpec& spec, int64_t axis) {
    return axis < rank - spec.rank() ? 1 : spec.size(axis - rank);
  };
  Dims summed_axes;
  int64_t term_elements = left.size(-2) * right.size(-1);
  for (int64_t axis = 0; axis < rank - 2; ++axis) {
    const int64_t size = std::max(get_size(left.spec(), axis), get_size(right.spec(), axis));
    if (size > 1 && get_size(input, axis) == 1) summed_axes.push_back(axis);
    term_elements *= size;
  }
  if (summed_axes.empty() || left.numel() == 0 || right.numel() == 0 ||
      (left.dtype() == get_opmath_dtype(left.dtype()) &&
       term_elements <= left.numel() + right.numel()))
    return {};
  summed_axes.push_back(rank);
  return contract_pair(unsqueeze_to_rank(left, rank).unsqueeze(-2),
                       unsqueeze_to_rank(transpose_matrices(right), rank).unsqueeze(-3),
                       summed_axes)
      .reshape(input.sizes());
}

// If the input is stored transposed, its gradient is computed in the same layout, which avoids a
// later copy.
void set_matmul_gradient(const Backward& b, std::size_t input, const Tensor& left,
                         const Tensor& right) {
  const TensorSpec& spec = b.input_spec(input);
  if (Tensor sum = contract_broadcast_axes(spec, left, right); sum.defined())
    b.set(input, std::move(sum));
  else if (spec.rank() == 1) b.set(input, left.matmul(right).squeeze(input == 0 ? -2 : -1));
  else if (spec.stride(-2) == 1 && spec.stride(-1) > 1)
    b.set(input, transpose_matrices(transpose_matrices(right).matmul(transpose_matrices(left))));
  else if (spec.rank() == 2 && left.dim() == 2 && right.dim() == 2)
    b.compute(input, kMatmul, {left, right});
  else b.set(input, left.matmul(right));
}

void matmul_gradient(const Backward& b) {
  const bool a_is_vector = b.input_spec(0).rank() == 1;
  const bool b_is_vector = b.input_spec(1).rank() == 1;
  Tensor grad = b_is_vector ? b.grad().unsqueeze(-1) : b.grad();
  if (a_is_vector) grad = grad.unsqueeze(-2);
  if (b.needs(0))
    set_matmul_gradient(b, 0, grad,
                        b_is_vector ? b.input(1).unsqueeze(0) : transpose_matrices(b.input(1)));
  if (!b.needs(1)) return;
  // If the batch shares one right-hand matrix, its gradient is a single GEMM instead of a sum over
  // the batch.
  if (b.input_spec(1).rank() <= 2)
    set_matmul_gradient(b, 1, as_matrix(b.input(0)).t(), as_matrix(grad));
  else
    set_matmul_gradient(
        b, 1, a_is_vector ? b.input(0).unsqueeze(1) : transpose_matrices(b.input(0)), grad);
}

void linear_shape(const ShapeInference& shapes) {
  const ShapeSlot input = shapes.input(0);
  const ShapeSlot weight = shapes.input(1);
  const ShapeSlot out = shapes.output();
  weight.set_rank(2, "the weight must have 2 dimensions");
  unify_vector(shapes, 2, weight[0], "bias must have one element per row of weight");
  out.set_rank(input->rank());
  input.set_rank(out->rank());
  if (!input->has_rank()) return;
  if (input->rank() == 0) fail("input must have at least 1 dimension, got 0");
  unify(input[-1], weight[1], kInnerRule);
  unify_leading(input, out, input->rank() - 1);
  unify(weight[0], out[-1]);
}

const Op& kLinear =
    define_op("linear", "Computes input times the transposed weight, plus the bias.")
        .input("input", "[..., in].")
        .input("weight", "[out, in].")
        .input("bias", "[out].", {.optional = true})
        .shape(linear_shape)
        .gradient({Saved::input(1), Saved::input(0), {}}, [](const Backward& b) {
          static const Op& sum = find_op("sum");
          if (b.needs(0)) b.compute(0, kMatmul, {b.grad(), b.input(1)});
          if (!b.needs(1) && !b.needs(2)) return;
          const Tensor rows = as_matrix(b.grad());
          if (b.needs(1)) b.compute(1, kMatmul, {rows.t(), as_matrix(b.input(0))});
          if (b.needs(2)) b.compute(2, sum, {rows}, ReduceAttrs{.dim = {0}});
        });

const Op& kMatmulWidened =
    define_op("matmul_widened", "Like matmul, but the product of 16-bit floats is float32.")
        .input("a", "[..., m, k] or [k].")
        .input("b", "[..., k, n] or [k].")
        .shape(matmul_shape)
        .dtype([](const TypeInference& types) {
          unify_dtypes(types, {0, 1}, {});
          set_statistics_dtype(types.input(0), types.output());
        });

// Returns alpha * a b in float32, for 16-bit matrices or equal batches of them. The operands of
// every GEMM stay in 16 bits, so the result's gradient must be exact in their dtype.
Tensor multiply_widened(const Tensor& a, const Tensor& b, double alpha) {
  using Tensors = std::vector<Tensor>;
  const auto forward = [alpha](const Tensors& x) {
    Tensor product = call(kMatmulWidened, {x[0], x[1]});
    return Tensors{alpha == 1 ? product : std::move(product) * alpha};
  };
  const auto backward = [alpha, dtype = a.dtype()](const autograd::Context& c) {
    const auto multiply = [&](const Tensor& left, const Tensor& right) {
      return alpha == 1 ? left.matmul(right) : multiply_widened(left, right, alpha).to(dtype);
    };
    const Tensor grad = c.grad().to(dtype);
    return Tensors{c.needs(0) ? multiply(grad, transpose_matrices(c.input(1))) : Tensor(),
                   c.needs(1) ? multiply(transpose_matrices(c.input(0)), grad) : Tensor()};
  };
  return autograd::Function("matmul_widened", forward, backward)(a, b);
}

void require_matrices(std::string_view name, std::int64_t rank, const Tensor& a, const Tensor& b) {
  if (a.dim() != rank || b.dim() != rank || (rank == 3 && a.size(0) != b.size(0))) {
    fail("{}: expected {}: a is {}, b is {}", name,
         rank == 2 ? "two matrices" : "two 3-D tensors with equal batch sizes", a.spec(), b.spec());
  }
}

void require_matrix_and_vector(std::string_view name, const Tensor& matrix, const Tensor& vec) {
  if (matrix.dim() != 2 || vec.dim() != 1)
    fail("{}: expected a matrix and a vector: self is {}, vec is {}", name, matrix.spec(),
         vec.spec());
}

// Returns beta * addend + alpha * a b, rounded once. If beta is 0, `addend` is ignored, including
// its NaNs.
Tensor add_to_product(std::string_view name, const Tensor& addend, const Tensor& a, const Tensor& b,
                      const Scalar& beta, const Scalar& alpha) {
  const Tensor self = to_autocast_dtype(addend);
  const Tensor left = to_autocast_dtype(a);
  const Tensor right = to_autocast_dtype(b);
  const auto factor = [&](const Scalar& value) {
    return self.is_floating_point() ? value : Scalar(value.toLong());
  };
  const auto add_scaled_self = [&](Tensor product) {
    if (self.dtype() != left.dtype() ||
        broadcast_sizes(name, {self, product}) != Dims(product.sizes()))
      fail(
          "{}: self is {}, but must match the dtype of and broadcast to the matmul result, which "
          "is "
          "{}",
          name, self.spec(), TensorSpec(left.dtype(), product.device(), product.sizes()));
    return beta.toDouble() == 0 ? product : add(std::move(product), self, factor(beta));
  };
  if (left.dtype() == get_opmath_dtype(left.dtype()) || left.is_sparse() || right.is_sparse())
    return compute_in_opmath({left, right}, [&](TensorList x) {
      Tensor product = x[0].matmul(x[1]);
      return add_scaled_self(alpha.toDouble() == 1 ? std::move(product)
                                                   : std::move(product) * factor(alpha));
    });
  return add_scaled_self(
             right.dim() == 1
                 ? multiply_widened(left, right.unsqueeze(1), alpha.toDouble()).squeeze(1)
                 : multiply_widened(left, right, alpha.toDouble()))
      .to(left.dtype());
}

}  // namespace

Tensor matmul_impl(const Tensor& self, const Tensor& other) { return call(kMatmul, {self, other}); }

Tensor mm_impl(const Tensor& self, const Tensor& other) {
  require_matrices("mm", 2, self, other);
  return self.matmul(other);
}

Tensor bmm_impl(const Tensor& self, const Tensor& other) {
  require_matrices("bmm", 3, self, other);
  return self.matmul(other);
}

Tensor mv_impl(const Tensor& self, const Tensor& vec) {
  require_matrix_and_vector("mv", self, vec);
  return self.matmul(vec);
}

Tensor dot_impl(const Tensor& self, const Tensor& other) {
  if (self.dim() != 1 || other.dim() != 1)
    fail("dot: expected two vectors: self is {}, other is {}", self.spec(), other.spec());
  return self.matmul(other);
}

Tensor outer_impl(const Tensor& self, const Tensor& other) {
  if (self.dim() != 1 || other.dim() != 1)
    fail("outer: expected two vectors: self is {}, other is {}", self.spec(), other.spec());
  return self.unsqueeze(1) * other;
}

Tensor addmm_impl(const Tensor& self, const Tensor& mat1, const Tensor& mat2, const Scalar& beta,
                  const Scalar& alpha) {
  require_matrices("addmm", 2, mat1, mat2);
  const bool is_bias = self.is_floating_point() && self.sizes() == mat2.size(1) &&
                       beta.toDouble() == 1 && alpha.toDouble() == 1;
  return is_bias ? linear(mat1, mat2.t(), self)
                 : add_to_product("addmm", self, mat1, mat2, beta, alpha);
}

Tensor addmv_impl(const Tensor& self, const Tensor& mat, const Tensor& vec, const Scalar& beta,
                  const Scalar& alpha) {
  require_matrix_and_vector("addmv", mat, vec);
  return add_to_product("addmv", self, mat, vec, beta, alpha);
}

Tensor baddbmm_impl(const Tensor& self, const Tensor& batch1, const Tensor& batch2,
                    const Scalar& beta, const Scalar& alpha) {
  require_matrices("baddbmm", 3, batch1, batch2);
  return add_to_product("baddbmm", self, batch1, batch2, beta, alpha);
}

Tensor linear_impl(const Tensor& input, const Tensor& weight, const Tensor& bias) {
  if (weight.dim() == 1 || !weight.is_floating_point() || (bias.defined() && bias.dim() == 0))
      [[unlikely]]
    return bias.defined()
               ? compute_in_opmath({input, weight, bias},
                                   [](TensorList x) { return x[0].matmul(x[1].t()) + x[2]; })
               : input.matmul(weight.t());
  return call(kLinear, {input, weight, bias});
}

}  // namespace rote

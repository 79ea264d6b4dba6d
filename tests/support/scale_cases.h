// Checks at extreme values and sizes, for every backend.
#pragma once

#include "support.h"

namespace rote::test {

/// Checks that `actual`, on any device, is within a relative `tolerance` of `expected`.
inline void check_relative_error(const Tensor& actual, const Tensor& expected, double tolerance) {
  const Tensor error = (actual.cpu().to(kFloat64) - expected).abs().max() / expected.abs().max();
  CHECK(error.item<double>() <= tolerance);
}

inline void check_wide_intermediates(Device device) {
  const TensorOptions half = TensorOptions(kFloat16).device(device);
  // With a GPU, the longer product runs on cuBLASLt.
  for (const Index depth : {1024, 4096}) {
    const Tensor a = full({2, depth}, 102400 / depth / 5, half).requires_grad_();
    const Tensor b = full({depth, 2}, 5, half);
    const Tensor result = addmm(zeros({2, 2}, half), a, b, 1, 0.125);
    CHECK_SAME(result.cpu(), full({2, 2}, 12800, kFloat16));
    CHECK_SAME(autograd::grad(result, a, full({2, 2}, 16384, half))[0].cpu(),
               full({2, depth}, 20480, kFloat16));
    CHECK_VALUES(addmv(full(2, -60000, half), a, b.select(1, 0), 1.5).cpu(), {12400, 12400});
    CHECK_VALUES(
        baddbmm(zeros(2, half), a.expand({2, -1, -1}), b.expand({2, -1, -1}), 0, 0.25).cpu()[1][1],
        {25600, 25600});
  }
  const Tensor large = full({2, 1}, 40000, half);
  const Tensor first = zeros(2, TensorOptions(kInt64).device(device));
  CHECK_VALUES(embedding_bag(large, first.unsqueeze(0)).cpu(), {{40000}});
  CHECK_VALUES(large.index_add(0, first.narrow(0, 0, 1), large.narrow(0, 0, 1), -2).cpu(),
               {{-40000}, {40000}});
}

inline void check_squares_stay_in_range(Device device) {
  const Tensor x = Random(1).uniform({6, 40, 3});
  const Tensor output_grad = Random(2).uniform({6, 40, 3});
  for (const auto& [dtype, scale] : {std::pair(kFloat32, 0x1p80),
                                     {kFloat32, 0x1p-80},
                                     {kFloat64, 0x1p600},
                                     {kFloat64, 0x1p-600}}) {
    INFO(dtype, " at scale ", scale);
    const Tensor scaled = (x * scale).to(device, dtype);
    const double tolerance = dtype == kFloat32 ? 1e-6 : 1e-14;
    for (const Index dim : {0, 2}) {
      check_relative_error(scaled.std(dim), x.std(dim) * scale, tolerance);
      check_relative_error(scaled.norm(2, dim), x.square().sum(dim).sqrt() * scale, tolerance);
    }
    check_relative_error(scaled.norm(3), x.abs().pow(3).sum().cbrt() * scale, tolerance);
  }
  // The sum of these squares overflows, but the variance does not.
  check_relative_error((x * 0x1p63).to(device, kFloat32).var(), x.var() * 0x1p126, 1e-6);
  CHECK(tensor({HUGE_VAL, double{NAN}, 1e30}).to(device).norm().isnan().item<bool>());

  const std::function<Tensor(const Tensor&)> norm_layers[] = {
      [](const Tensor& input) { return layer_norm(input, {40, 3}, {}, {}, 1e-20); },
      [](const Tensor& input) { return group_norm(input, 4, {}, {}, 1e-20); },
      [](const Tensor& input) { return batch_norm(input, {}, {}, {}, {}, true, 0.1, 1e-20); }};
  for (const auto& norm_layer : norm_layers) {
    const Tensor ordinary = x.clone().requires_grad_();
    const Tensor large = (x * 0x1p80).to(device, kFloat32).requires_grad_();
    check_relative_error(norm_layer(large), norm_layer(x), 1e-5);
    norm_layer(ordinary).backward(output_grad);
    norm_layer(large).backward(output_grad.to(large.options()));
    check_relative_error(large.grad(), ordinary.grad() / 0x1p80, 1e-5);
  }
}

/// Equal terms have correlated rounding errors, which is the worst case for a running sum.
inline void check_long_inner_products(Device device, Index length) {
  const Tensor matrix = full({3, length}, 0.1F, device);
  const Tensor columns = matrix.t().contiguous();
  const Tensor x = matrix[0];
  const Tensor expected = full({}, static_cast<double>(length) * 0.1F * 0.1F, kFloat64);
  for (const Tensor& result :
       {x.dot(x), matrix.mv(x), x.matmul(columns), einsum("i,i->", {x, x}), matrix.mm(columns),
        columns.t().mm(matrix.t()), matrix.unsqueeze(1).bmm(matrix.unsqueeze(2)),
        linear(matrix, matrix, x.narrow(0, 0, 3)) - 0.1F})
    check_relative_error(result, expected, 4e-6);
  check_relative_error(matrix.narrow(0, 0, 1).to_sparse_csr().mm(columns), expected, 2e-5);
}

/// Compares the updates and reads of a few rows of a strided table with those of a dense copy.
inline void check_strided_tables(Device device, Dtype dtype) {
  Random random(3);
  const Tensor index = tensor({7, 2, 7, 7}).to(device);
  for (const Index dim : {0, 1}) {
    const Shape shape = dim == 0 ? Shape{700, 3} : Shape{3, 700};
    const Tensor source = random.uniform(dim == 0 ? Shape{4, 3} : Shape{3, 4}).to(device, dtype);
    const Tensor indices = index.unsqueeze(1 - dim).expand_as(source);
    const std::function<Tensor(const Tensor&, const Tensor&)> calls[] = {
        [&](const Tensor& x, const Tensor& y) { return x.index_add_(dim, index, y); },
        [&](const Tensor& x, const Tensor& y) { return x.index_add_(dim, index, y, 0.3); },
        [&](const Tensor& x, const Tensor& y) { return x.index_copy_(dim, index, y); },
        [&](const Tensor& x, const Tensor& y) { return x.scatter_(dim, indices, y); },
        [&](const Tensor& x, const Tensor& y) { return x.scatter_add_(dim, indices, y); },
        [&](const Tensor& x, const Tensor& y) {
          return x.index_put_({index % 3, -1 - index % 2}, y.flatten().narrow(0, 0, 4), true);
        },
        [&](const Tensor& x, const Tensor&) {
          return x.unflatten(dim, {70, 10})
              .index_put_({index % 3, indexing::Slice(1, 3), index % 2}, 5);
        },
        [&](const Tensor& x, const Tensor&) { return x.index_select(dim, index); },
        [&](const Tensor& x, const Tensor&) { return x.gather(dim, indices); },
        [&](const Tensor& x, const Tensor&) { return x.take(index * 101 - 300); }};
    for (const auto& run : calls) {
      INFO("dim ", dim, ", call ", &run - calls);
      const Tensor padded = random.uniform({shape[0], 2 * shape[1] + 1}).to(device, dtype);
      const Tensor padding = padded.slice(1, 0, {}, 2).cpu().clone();
      const Tensor table = padded.slice(1, 1, {}, 2);
      const Tensor expected = run(table.to(kFloat32).contiguous(), source.to(kFloat32)).cpu();
      CHECK_SAME(run(table, source).cpu(), expected.to(dtype));
      CHECK_SAME(padded.slice(1, 0, {}, 2).cpu(), padding);
    }
  }
}

inline void check_negative_exponents(Device device) {
  const Tensor x = tensor({2, 3}).to(device);
  CHECK_VALUES(call(find_op("pow"), {x, 2}).cpu(), {4, 9});
  CHECK_THROWS_CONTAINING(call(find_op("pow"), {x, -1}), "negative integer power");
  CHECK_THROWS_CONTAINING(call("pow", {x, detail::wrap_scalar(-1)}), "negative integer power");
}

}  // namespace rote::test

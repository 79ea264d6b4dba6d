// The `out` forms of the functions that are not element-wise.
#include "tests/support/support.h"

using namespace rote;
using namespace rote::test;

namespace {

struct OutCase {
  const char* name;
  Tensor (*run)(const Tensor& x);
  const Tensor& (*run_out)(const Tensor& out, const Tensor& x);
};

// `x` is a square matrix with an even size.
// clang-format off
#define OUT_CASE(name, ...) \
  {#name, [](const Tensor& x) { return rote::name(__VA_ARGS__); }, \
   [](const Tensor& out, const Tensor& x) -> const Tensor& { return name##_out(out, __VA_ARGS__); }}
constexpr OutCase kCases[] = {
    OUT_CASE(matmul, x, x), OUT_CASE(mm, x, x), OUT_CASE(mv, x, x[0]), OUT_CASE(addmm, x, x, x, 2, 3),
    OUT_CASE(linear, x, x, x[0]), OUT_CASE(outer, x[0], x[1]), OUT_CASE(einsum, "ij,jk->ik", {x, x}),
    OUT_CASE(sum, x, 0), OUT_CASE(mean, x, 1), OUT_CASE(amax, x, 1), OUT_CASE(argmax, x, 1),
    OUT_CASE(var, x, 1, 1), OUT_CASE(norm, x, 2, 1), OUT_CASE(logsumexp, x, 1), OUT_CASE(cumsum, x, 0),
    OUT_CASE(softmax, x, 1), OUT_CASE(log_softmax, x, 1), OUT_CASE(argsort, x),
    OUT_CASE(cat, {x, x}, 1), OUT_CASE(stack, {x, x}), OUT_CASE(repeat, x, {2, 1}), OUT_CASE(flip, x, 0),
    OUT_CASE(roll, x, 1, 0), OUT_CASE(tril, x), OUT_CASE(diag, x[0]), OUT_CASE(pad, x, {1, 2}),
    OUT_CASE(index_select, x, 0, tensor({1, 0})), OUT_CASE(gather, x, 1, tensor({{1}, {0}})),
    OUT_CASE(index_add, x, 0, tensor({1}), x.narrow(0, 0, 1)), OUT_CASE(embedding, x, tensor({1, 0, 1})),
    OUT_CASE(clamp, x, -0.5, 0.5), OUT_CASE(lerp, x, x.t(), 0.3), OUT_CASE(round, x, 1), OUT_CASE(glu, x),
    OUT_CASE(gelu, x), OUT_CASE(where, tensor(true), x, 0), OUT_CASE(masked_fill, x, tensor(true), 2),
    OUT_CASE(layer_norm, x, x.size(1)), OUT_CASE(rms_norm, x, x.size(1)), OUT_CASE(normalize, x),
    OUT_CASE(mse_loss, x, x.t(), Reduction::None), OUT_CASE(max_pool1d, x, 2), OUT_CASE(avg_pool1d, x, 2),
    OUT_CASE(conv1d, x, x.unsqueeze(2)), OUT_CASE(conv_transpose1d, x, x.unsqueeze(2), x[0]),
    OUT_CASE(std, x, 1, 1), OUT_CASE(isclose, x, x.t()), OUT_CASE(cosine_similarity, x, x.t()),
    OUT_CASE(group_norm, x, 2), OUT_CASE(instance_norm, x.unsqueeze(0)), OUT_CASE(batch_norm, x, {}, {}, {}, {}, true),
    OUT_CASE(interpolate, x.unsqueeze(0), 7), OUT_CASE(one_hot, tensor({1, 0}), x.size(0)), OUT_CASE(take, x, tensor({3, 0})),
    OUT_CASE(repeat_interleave, x, 2, 1), OUT_CASE(hstack, {x, x}), OUT_CASE(diag_embed, x), OUT_CASE(nan_to_num, x),
    OUT_CASE(cross_entropy, x, x.t().detach(), {}, Reduction::None), OUT_CASE(huber_loss, x, x.t(), Reduction::None),
    OUT_CASE(scaled_dot_product_attention, x.unsqueeze(0), x.unsqueeze(0), x.unsqueeze(0)),
};
// clang-format on

void for_each_case(const std::function<void(const OutCase&, const Tensor& x, Random&)>& check) {
  for (const OutCase& out_case : kCases) {
    for (int seed = 0; seed < 4; ++seed) {
      INFO(std::string(out_case.name), ", seed ", seed);
      Random random(seed);
      const Index size = 2 * random.between(2, 20);
      check(out_case, random.uniform({size, size}).to(kFloat32), random);
    }
  }
}

std::uint64_t count_calls(const std::function<void()>& action) {
  const Profiler profiler;
  action();
  std::uint64_t call_count = 0;
  for (const OpProfile& row : profiler.profile().ops) call_count += row.calls;
  return call_count;
}

}  // namespace

TEST_CASE("an out form writes its result without a copy, and nowhere else") {
  for_each_case([](const OutCase& out_case, const Tensor& x, Random& random) {
    const Tensor expected = out_case.run(x);
    const Index offset = random.between(1, 8);
    const Tensor guarded = full(expected.numel() + 2 * offset, 1, expected.dtype());
    const Tensor out = guarded.as_strided(expected.sizes(), expected.strides(), offset);
    out_case.run_out(out, x).zero_();  // The first call finds the allocation that is the result.
    const int64_t version = out._version();
    CHECK(count_calls([&] { out_case.run_out(out, x); }) == count_calls([&] { out_case.run(x); }));
    CHECK_SAME(out, expected);
    CHECK(out._version() > version);
    CHECK(cat({guarded.slice(0, 0, offset), guarded.slice(0, -offset)}).eq(1).all().item<bool>());
  });
}

TEST_CASE("an out tensor may be strided, empty, of a wider dtype, or overlap an input") {
  for_each_case([](const OutCase& out_case, const Tensor& x, Random& random) {
    const Tensor expected = out_case.run(x);
    CHECK_SAME(out_case.run_out(random.make_noncontiguous(zeros_like(expected)), x), expected);
    CHECK_SAME(out_case.run_out(empty(0, expected.dtype()), x), expected);
    CHECK_SAME(out_case.run_out(zeros_like(expected, kFloat64), x), expected.to(kFloat64));
    if (!expected.is_floating_point()) return;
    const Tensor memory = zeros(x.numel() + expected.numel());
    const Tensor input = memory.narrow(0, 0, x.numel()).view_as(x).copy_(x);
    const Tensor out = memory.narrow(0, random.between(0, 2), expected.numel()).view_as(expected);
    CHECK_SAME(out_case.run_out(out, input), expected);
  });
}

TEST_CASE("an out form has the function's gradient") {
  for_each_case([](const OutCase& out_case, const Tensor& x, Random&) {
    const Tensor result = out_case.run(x.requires_grad_());
    if (!result.is_floating_point()) return;
    const Tensor out = zeros_like(result);
    CHECK_CLOSE(autograd::grad(out_case.run_out(out, x).sin().sum(), x)[0],
                autograd::grad(result.sin().sum(), x)[0], 1e-5);
  });
}

TEST_CASE("an out form does not keep autocast's cached conversion in its output") {
  const Tensor weight = Random(1).uniform({8, 8}).to(kFloat32).requires_grad_();
  const NoGradGuard no_grad;
  const AutocastGuard autocast;
  const Tensor out = zeros({8, 8}, kBFloat16);
  const Tensor first = matmul_out(out, weight, weight).clone();
  CHECK_SAME(matmul(weight, weight), first);
}

TEST_CASE("an out tensor with the wrong shape or dtype is an error") {
  const Tensor x = ones({2, 3});
  CHECK_THROWS_CONTAINING(softmax_out(zeros({3, 2}), x, 1), "softmax: the result is float32[2, 3]");
  CHECK_THROWS_CONTAINING(softmax_out(zeros({2, 3}, kInt32), x, 1), "cannot be written to int32");
  CHECK_THROWS_CONTAINING(softmax_out(Tensor(), x, 1), "undefined");
}

// Hand-computed values of composite functions.
#include <algorithm>

#include "tests/support/support.h"

using namespace rote;
using namespace rote::indexing;
using namespace rote::test;

namespace {

Tensor make_iota(IntArrayRef sizes) { return arange(empty(sizes).numel(), kFloat32).view(sizes); }

}  // namespace

TEST_CASE("integer division raises no SIGFPE and is correct in edge cases") {
  for (const Dtype dtype : {kInt8, kInt32, kInt64}) {
    const Tensor lowest = ones(19, dtype).bitwise_left_shift(8 * element_size(dtype) - 1);
    CHECK_SAME(lowest.trunc_divide(-1), lowest);
    CHECK_SAME(lowest.floor_divide(-1), lowest);
    CHECK_SAME(lowest % -1, zeros_like(lowest));
    CHECK_THROWS_CONTAINING(lowest % 0, "remainder: integer division by zero");
    CHECK_THROWS_CONTAINING(call("fmod", {lowest, zeros_like(lowest)}),
                            "fmod: integer division by zero");
    CHECK_THROWS_CONTAINING(lowest.div(arange(19, dtype), "floor"), "division by zero");
  }
  CHECK_VALUES(tensor({-7, 7, -7, 7}).floor_divide(tensor({2, 2, -2, -2})), {-4, 3, 3, -4});
  CHECK_VALUES(tensor({-7, 7, -7, 7}) % tensor({2, 2, -2, -2}), {1, 1, -1, -1});
  CHECK_VALUES(tensor({1.0}).floor_divide(0.1), {9});
  CHECK_VALUES(tensor({1, -1, 2}).pow(tensor({-3, -3, -3})), {1, -1, 0});
  CHECK_THROWS_CONTAINING(tensor({2}).pow(-1), "negative integer power");
}

TEST_CASE("in-place and out variants write the result, and write nothing on error") {
  const Tensor x = tensor({-1.5, 0.5, 2.5});
  const Tensor out = empty(0);
  CHECK_VALUES(round_out(out, x), {-2, 0, 2});
  CHECK_VALUES(cumsum_out(out, x, 0), {-1.5, -1.0, 1.5});
  CHECK_VALUES(x.round_away(), {-2, 1, 3});
  CHECK_VALUES(2 - x, {3.5, 1.5, -0.5});
  CHECK_VALUES(pow(2, tensor({1, 3})), {2, 8});
  CHECK_VALUES(x.clone().addcmul_(x, x, 2), {3, 1, 15});
  CHECK_THROWS_CONTAINING(cat_out(out, {x, x}), "cannot be written to float32[3]");
  CHECK_THROWS_CONTAINING(tensor({1, 2}).clamp_(0.5), "cannot be written to int64[2]");
  CHECK_VALUES(out, {-1.5, -1.0, 1.5});
}

TEST_CASE("add_n may write to any of its inputs") {
  for (const int target : {0, 1, 4}) {
    Tensors terms;
    for (int i = 0; i < 5; ++i) terms.push_back(full(40, 1 << i));
    add_n_out(terms[target], terms);
    CHECK_SAME(terms[target], full(40, 31));
  }
}

TEST_CASE("int64 division is exact at every magnitude, and next to every multiple") {
  Random random(1);
  for (int bits = 2; bits < 63; ++bits) {
    Shape dividends, divisors, expected;
    for (int i = 0; i < 64; ++i) {
      const Index divisor = random.between(1, Index{1} << random.between(0, bits - 1));
      const Index multiple = random.between(0, Index{1} << bits) / divisor * divisor;
      dividends.push_back((multiple + random.between(-1, 1)) * (random.random_bool() ? 1 : -1));
      divisors.push_back(random.random_bool() ? divisor : -divisor);
      const auto [quotient, rest] = std::div(dividends.back(), divisors.back());
      expected.push_back(quotient - (rest != 0 && (rest < 0) != (divisors.back() < 0) ? 1 : 0));
    }
    INFO(bits, " bits");
    CHECK_SAME(floor_divide(tensor(dividends), tensor(divisors)), tensor(expected));
  }
}

TEST_CASE("statistics do not cancel or overflow") {
  const Tensor x = tensor({{1.0, 2.0, 6.0}, {3.0, 3.0, 3.0}});
  CHECK_VALUES((x + 1e6).var(1), {7, 0});
  CHECK_VALUES(x.std(0, false), {1.0, 0.5, 1.5});
  CHECK_VALUES(x.norm(1, 1), {9, 9});
  CHECK_VALUES(x.norm(HUGE_VAL), 6);
  CHECK_VALUES(tensor({3.0, -4.0}).norm(), 5);
  CHECK_VALUES(tensor({1000.0, 1000.0, -HUGE_VAL}).logsumexp(0), 1000 + std::log(2));
  CHECK_SAME(ones(8192, kFloat16).cumsum(0)[-1], tensor(8192, kFloat16));
  CHECK_VALUES((x > 2).any(1), {1, 1});
  CHECK_VALUES((x > 2).all(1), {0, 1});
  CHECK(empty(0).all().item<bool>());
}

TEST_CASE("sorting is stable, with NaN last") {
  const Tensor x = tensor({2.0, double{NAN}, -0.0, 2.0, 0.0, -HUGE_VAL});
  CHECK_VALUES(x.argsort(), {5, 2, 4, 0, 3, 1});
  CHECK_VALUES(std::get<1>(x.topk(3)), {1, 0, 3});
  CHECK_VALUES(std::get<1>(x.kthvalue(4)), 0);
  CHECK_VALUES(x.median(), double{NAN});
  CHECK_VALUES(tensor({4, 1, 3, 2}).median(), 2);
  CHECK_VALUES(std::get<0>(x.sort()).searchsorted(tensor({0.0, 3.0, double{NAN}}), false, true),
               {3, 5, 6});
  const auto [rows, inverse, counts] =
      tensor({{2, 1}, {1, 5}, {2, 1}, {2, 0}}).unique(true, true, true, 0);
  CHECK_VALUES(rows, {{1, 5}, {2, 0}, {2, 1}});
  CHECK_VALUES(inverse, {2, 0, 2, 1});
  CHECK_VALUES(counts, {1, 1, 2});
  CHECK_VALUES(tensor({3, 0, 3}).bincount(), {1, 0, 0, 2});
  CHECK_THROWS_CONTAINING(tensor({3, -1}).bincount(), "-1");
}

TEST_CASE("elements are rearranged as in NumPy") {
  const Tensor x = make_iota({2, 3});
  CHECK_VALUES(x.flip({0, 1}), {{5, 4, 3}, {2, 1, 0}});
  CHECK_VALUES(x.roll(-1, 1), {{1, 2, 0}, {4, 5, 3}});
  CHECK_VALUES(x.triu(1), {{0, 1, 2}, {0, 0, 5}});
  CHECK_VALUES(x.tril(), {{0, 0, 0}, {3, 4, 0}});
  CHECK_VALUES(x[1].repeat(2), {3, 4, 5, 3, 4, 5});
  CHECK_VALUES(x[1].repeat_interleave(tensor({2, 0, 1})), {3, 3, 5});
  CHECK_VALUES(pad(x[1], {2, 1}, "reflect"), {5, 4, 3, 4, 5, 4});
  CHECK_VALUES(pad(x[1], {2, 1}, "replicate"), {3, 3, 3, 4, 5, 5});
  CHECK_VALUES(pad(x[1], {2, 1}, "circular"), {4, 5, 3, 4, 5, 3});
  CHECK_VALUES(pad(x[1], {-1, 1}, "constant", 9), {4, 5, 9});
  CHECK_VALUES(x.view(6).unfold(0, 3, 2), {{0, 1, 2}, {2, 3, 4}});
  CHECK_VALUES((x > 1.5).nonzero(), {{0, 2}, {1, 0}, {1, 1}, {1, 2}});
  CHECK_VALUES(one_hot(tensor({2, 0})), {{0, 0, 1}, {1, 0, 0}});
  CHECK_VALUES(linspace(1, 2, 5), {1.0, 1.25, 1.5, 1.75, 2.0});
}

TEST_CASE("advanced indexing reads and writes as in NumPy") {
  const Tensor x = make_iota({2, 3, 2});
  CHECK_VALUES(x.index({-1, Slice(None, None, 2), None}), {{{6, 7}}, {{10, 11}}});
  CHECK_VALUES(x.index({"...", tensor({-1, 0}), 0}), {{4, 0}, {10, 6}});
  CHECK_VALUES(x.index({tensor({1, 0}), Slice(), tensor({0, 1})}), {{6, 8, 10}, {1, 3, 5}});
  CHECK_VALUES(x.index({x > 9}), {10, 11});
  x.index_put_({x > 3}, 0).index_put_({0, tensor({2, 2})}, tensor({1.0, 2.0}), true);
  CHECK_VALUES(x[0], {{0, 1}, {2, 3}, {2, 4}});
  CHECK_THROWS_CONTAINING(x.index_put_({tensor({0, 2})}, 9),
                          "index 2 at position 1 is out of range");
  CHECK_THROWS_CONTAINING(x.index({0, tensor({0}), tensor({2})}), "out of range");
  CHECK_VALUES(x.sum(), 12);
  CHECK_VALUES(zeros(2).scatter(0, tensor({1, 1}), tensor({5.0, 6.0})), {0, 6});
}

TEST_CASE("einsum contracts a chain in any order without an outer product") {
  Random random(1);
  // The outer product of two of these has 10^12 elements.
  const Tensor a = random.uniform({2, 1000}).repeat({500, 1});
  const Tensor b = random.uniform({1000, 2}).repeat({1, 500});
  CHECK_CLOSE(einsum("ij,kl,jk->il", {a, b, b}).narrow(0, 0, 2), a.narrow(0, 0, 2).mm(b).mm(b),
              1e-9);
}

TEST_CASE("einsum takes diagonals, ellipses and any number of operands") {
  const Tensor a = make_iota({2, 3, 3});
  const Tensor b = make_iota({3, 2});
  CHECK_VALUES(einsum("...ii->...", {a}), {12, 39});
  CHECK_SAME(einsum("bij,jk", {a, b}), a.matmul(b));
  CHECK_SAME(einsum("bij,jk,ib->k", {a, b, b}), (a.matmul(b) * b.t().unsqueeze(2)).sum({0, 1}));
  CHECK_THROWS_CONTAINING(einsum("ij,jk->q", {b, b.t()}), "each output label");
}

TEST_CASE("conv1d and conv3d match a sliding-window reference, and their transposes are adjoints") {
  Random random(1);
  const Tensor volume = random.uniform({2, 4, 5, 4, 6});
  const Tensor filters = random.uniform({6, 2, 2, 3, 2});
  const Tensor y = conv3d(volume, filters, {}, {2, 1, 1}, {1, 1, 0}, {2, 1, 3}, 2);
  const Tensor windows = constant_pad_nd(volume, {0, 0, 1, 1, 1, 1})
                             .unfold(2, 3, 2)
                             .unfold(3, 3, 1)
                             .unfold(4, 4, 1)
                             .index({"...", Slice(0, None, 2), Slice(), Slice(0, None, 3)});
  CHECK_CLOSE(y,
              einsum("bgcdhwijk,gocijk->bgodhw",
                     {windows.unflatten(1, {2, 2}), filters.unflatten(0, {2, 3})})
                  .flatten(1, 2),
              1e-12);
  const Tensor other = random.uniform(y.sizes().vec());
  CHECK_CLOSE(
      (conv_transpose3d(other, filters, {}, {2, 1, 1}, {1, 1, 0}, 0, 2, {2, 1, 3}) * volume).sum(),
      (other * y).sum(), 1e-12);
  const Tensor line = tensor({{1.0, 2.0, 4.0}});
  CHECK_VALUES(conv1d(line, tensor({{{1.0, 10.0}}}), {}, 1, Padding::Same), {{21, 42, 4}});
  CHECK_VALUES(conv_transpose1d(line, tensor({{{1.0, 10.0}}}), tensor({0.5}), 2, 1, 1),
               {{10.5, 2.5, 20.5, 4.5, 40.5}});
}

TEST_CASE("pooling and interpolation windows match PyTorch's") {
  const Tensor x = tensor({{{1.0, 5.0, 3.0, 7.0}}});
  CHECK_VALUES(avg_pool1d(x, 3, 2, 1)[0][0], {2, 5});
  CHECK_VALUES(avg_pool1d(x, 3, 2, 1, true, false)[0][0], {3, 5, 7});
  CHECK_VALUES(adaptive_avg_pool1d(x, 3)[0][0], {3, 4, 5});
  CHECK_VALUES(std::get<1>(adaptive_max_pool1d(x, 3))[0][0], {1, 1, 3});
  CHECK_VALUES(std::get<1>(max_pool3d_with_indices(make_iota({1, 2, 2, 4}), 2)).flatten(),
               {13, 15});
  CHECK_VALUES(interpolate(x, 3)[0][0], {1, 5, 3});
  CHECK_VALUES(interpolate(x, 3, {}, "nearest-exact")[0][0], {1, 3, 7});
  CHECK_VALUES(interpolate(x, {}, 2.0, "linear")[0][0], {1.0, 2.0, 4.0, 4.5, 3.5, 4.0, 6.0, 7.0});
  CHECK_VALUES(interpolate(x.unsqueeze(0), {1, 2}, {}, "bicubic").flatten(), {3.1875, 4.8125});
}

TEST_CASE("means over long windows are correct at every length") {
  Random random(3);
  for (int trial = 0; trial < 20; ++trial) {
    const Index window = random.between(20, 90);
    const Tensor x =
        random.uniform({random.between(1, 20), 3 * window}).to(trial % 2 == 0 ? kF32 : kF64);
    CHECK_CLOSE(adaptive_avg_pool1d(x, 3), x.unflatten(1, {3, window}).mean(2), 1e-6);
    CHECK_CLOSE(avg_pool1d(x, window, 7), x.unfold(1, window, 7).mean(2), 1e-6);
  }
}

TEST_CASE("unfold accumulates the gradients of overlapping windows") {
  Random random(4);
  for (int trial = 0; trial < 30; ++trial) {
    const Index window = random.between(2, 9);
    const Index step = random.between(1, window);
    const Tensor x =
        random.make_noncontiguous(random.uniform({random.between(1, 40), random.between(9, 30)}))
            .requires_grad_();
    const Tensor windows = x.unfold(1, window, step);
    const Tensor weights = random.uniform(windows.sizes().vec());
    const Tensor expected = zeros_like(x);
    for (Index i = 0; i < windows.size(1); ++i)
      expected.narrow(1, i * step, window).add_(weights.select(1, i));
    windows.backward(weights);
    CHECK_CLOSE(x.grad(), expected, 1e-12);
  }
}

TEST_CASE("results that PyTorch leaves contiguous can be viewed, whatever the input's layout") {
  const Tensor x = make_iota({3, 4}).t();
  const Tensor rows = tensor({2, 0, 1, 3});
  CHECK(x.index_add(0, rows, x).is_contiguous());
  CHECK(x.index_copy(0, rows, x).is_contiguous());
  CHECK(x.scatter(0, rows.view({4, 1}), x).is_contiguous());
  CHECK(x.masked_fill(x > 5, 0).is_contiguous());
  const Tensor images = make_iota({2, 3, 4, 5}).contiguous(MemoryFormat::ChannelsLast);
  CHECK(images.tril().is_contiguous());
  CHECK(pad(images, {1, 1, 1, 1}, "circular").is_contiguous());
  const Tensor lines = make_iota({2, 4, 2}).transpose(1, 2);
  CHECK(conv1d(lines, make_iota({2, 1, 4}), {}, 1, Padding::Same, 2, 2).is_contiguous());
}

TEST_CASE("normalizations reduce over the correct axes") {
  const Tensor x = Random(2).uniform({2, 4, 5});
  const auto standardize = [](const Tensor& rows) {
    return (rows - rows.mean(-1, true)) / (rows.var(-1, false, true) + 1e-5).sqrt();
  };
  CHECK_CLOSE(instance_norm(x), standardize(x), 1e-12);
  CHECK_CLOSE(group_norm(x, 2), standardize(x.view({2, 2, 10})).view_as(x), 1e-12);
  CHECK_VALUES(rms_norm(tensor({1.0, 7.0}), 2, tensor({5.0, 10.0})), {1, 14});
}

TEST_CASE("group norm of large images is correct in either layout, with parameters of any dtype") {
  const Index batch = GENERATE(1, 9);
  const auto format = GENERATE(MemoryFormat::Contiguous, MemoryFormat::ChannelsLast);
  Random random(4);
  const Tensor x = random.uniform({batch, 18, 47, 41}, 99, 101).to(format).requires_grad_();
  const Tensor weight = random.uniform({18}).to(kFloat32).requires_grad_();
  const Tensor actual = group_norm(x, 3, weight);
  const Tensor expected =
      layer_norm(x.reshape({batch, 3, -1}), 6 * 47 * 41).view(x.sizes()) * weight.view({18, 1, 1});
  CHECK(actual.is_contiguous(format));
  CHECK_CLOSE(actual, expected, 1e-10);
  const Tensor grad = random.uniform(x.sizes().vec());
  for (const Tensor& leaf : {x, weight})
    CHECK_CLOSE(autograd::grad(actual, leaf, grad, true)[0],
                autograd::grad(expected, leaf, grad, true)[0], 1e-6);
  CHECK_THROWS_CONTAINING(group_norm(x, 4), "divisible by groups=4");
}

TEST_CASE("losses follow their formulas") {
  const Tensor p = tensor({0.5, 0.25});
  const Tensor y = tensor({1.0, 3.25});
  CHECK_VALUES(mse_loss(p, y, Reduction::Sum), 9.25);
  CHECK_VALUES(l1_loss(p, y), 1.75);
  CHECK_VALUES(huber_loss(p, y, Reduction::None, 2), {0.125, 4.0});
  CHECK_VALUES(binary_cross_entropy(p, tensor({1.0, 0.0}), {}, Reduction::None),
               {std::log(2), -std::log(0.75)});
  CHECK_VALUES(binary_cross_entropy_with_logits(tensor({0.0, -200.0}), ones(2), {}, tensor({3.0}),
                                                Reduction::None),
               {3 * std::log(2), 600.0});
  CHECK_VALUES(kl_div(p.log(), tensor({1.0, 0.0}), Reduction::Sum), std::log(2));
  CHECK_VALUES(nll_loss(-make_iota({3, 2}), tensor({1, -100, 0}), tensor({1.0, 3.0})), 7.0 / 4);
  CHECK_VALUES(cross_entropy(zeros({1, 2}), p.unsqueeze(0)), 0.75 * std::log(2));
  CHECK_THROWS_CONTAINING(binary_cross_entropy(y, p), "must be in [0, 1]");
}

TEST_CASE("attention with a mask and grouped heads keeps one block of scores at a time") {
  constexpr Index kLength = 3000;
  const Tensor query = randn({4, kLength, 2}).requires_grad_();
  const Tensor key = randn({2, kLength, 2});
  const Tensor visible = arange(kLength) < 100;
  const std::size_t before = memory_stats().live_bytes;
  const Tensor y = scaled_dot_product_attention(query, key, key, visible, 0, false, {}, true);
  CHECK(memory_stats().live_bytes - before < kLength * kLength);
  const Tensor visible_keys = key.slice(1, 0, 100).repeat_interleave(2, 0);
  const Tensor expected = scaled_dot_product_attention(query, visible_keys, visible_keys);
  CHECK_CLOSE(y, expected, 1e-5);
  CHECK_CLOSE(autograd::grad(y.sum(), query)[0], autograd::grad(expected.sum(), query)[0], 1e-4);
}

TEST_CASE("random samples follow their distributions") {
  manual_seed(3);
  constexpr Index kSampleCount = 20000;
  const Tensor weights = tensor({0.1, 0.0, 0.6, 0.3});
  CHECK_CLOSE(weights.multinomial(kSampleCount, true).bincount() / kSampleCount, weights, 0.01);
  const Tensor pairs = weights.expand({kSampleCount, 4}).multinomial(2);
  CHECK_CLOSE(pairs.select(1, 0).bincount() / kSampleCount, weights, 0.01);
  CHECK((pairs.select(1, 0) != pairs.select(1, 1)).all().item<bool>());
  CHECK_CLOSE(weights.expand({kSampleCount, 4}).bernoulli().mean(0), weights, 0.01);
  const auto [deviation, mean] = normal(weights.expand({kSampleCount, 4}), weights).std_mean(0);
  CHECK_CLOSE(stack({deviation, mean}), weights.expand({2, 4}), 0.01);
  CHECK_CLOSE(dropout(ones(kSampleCount), 0.25, true).mean(), tensor(1), 0.01);
  CHECK_VALUES(std::get<0>(feature_dropout(ones({8, 8, 3}), 0.5, true).sum(2).unique()), {0, 6});
  CHECK_THROWS_CONTAINING(weights.multinomial(4), "num_samples exceeds the number of non-zero");
}

TEST_CASE("gathering a few elements of a strided tensor matches its dense copy, without copying") {
  Random random(52);
  for (int trial = 0; trial < 40; ++trial) {
    const Shape shape = {random.between(8, 12), random.between(8, 12), random.between(8, 12)};
    const Tensor dense = random.integers(shape, -99, 99).to(kEveryDtype[random.between(1, 9)]);
    const Tensor strided = random.make_noncontiguous(dense);
    const Index dim = random.between(0, 2);
    const Tensor first = random.integers({2}, 0, 7).to(kInt64);
    const Tensor second = random.integers({2}, -8, 7).to(kInt64);
    const Tensor indices = random.integers({2, 1, 2}, 0, 7).to(kInt64);
    CHECK_SAME(strided.gather(dim, indices), dense.gather(dim, indices));
    const indexing::Slice all;
    const std::function<Tensor(const Tensor&)> gathers[] = {
        [&](const Tensor& x) { return x.index_select(dim, first); },
        [&](const Tensor& x) { return x.index({first, second}); },
        [&](const Tensor& x) { return x.index({all, second, first}); },
        [&](const Tensor& x) { return x.index({first, all, second}); }};
    for (const auto& run_gather : gathers) {
      const Tensor expected = run_gather(dense);
      const Profiler profiler;
      CHECK_SAME(run_gather(strided), expected);
      CHECK(std::ranges::count(profiler.profile().ops, "copy", &OpProfile::op) == 0);
    }
    CHECK_THROWS_CONTAINING(strided.index_select(dim, first + 12), "out of range");
    CHECK_THROWS_CONTAINING(strided.index({first, second - 20}), "out of range");
  }
}

TEST_CASE("max pooling of wide planes matches channels-last in values and indices") {
  Random random(52);
  const Tensor values = tensor({-HUGE_VAL, -HUGE_VAL, -HUGE_VAL, 0.0, 1.0, double{NAN}}, kFloat32);
  for (int trial = 0; trial < 60; ++trial) {
    const Shape shape = {2, 3, random.between(4, 7), random.between(18, 70)};
    const Tensor x = values.take(random.integers(shape, 0, random.between(2, 5)));
    const Shape kernel = {random.between(1, 4), random.between(1, 5)};
    const Shape stride = {random.between(1, 3), random.between(1, 2)};
    const Shape padding = {random.between(0, kernel[0] / 2), random.between(0, kernel[1] / 2)};
    const auto pool = [&, ceil_mode = random.random_bool()](const Tensor& images) {
      return max_pool2d_with_indices(images, kernel, stride, padding, 1, ceil_mode);
    };
    const auto [largest, indices] = pool(x);
    const auto [expected, expected_indices] = pool(x.to(MemoryFormat::ChannelsLast));
    CHECK_CLOSE(largest, expected, 0);
    CHECK(equal(indices, expected_indices));
  }
}

TEST_CASE("adaptive max pooling returns the first maximum of each window, at any spacing") {
  Random random(53);
  for (Index from = 1; from < 14; ++from) {
    for (Index to = 1; to < 7; ++to) {
      const Tensor x = random.integers({2, 3, from}, 0, 3).to(kFloat32);
      const auto [values, indices] = adaptive_max_pool1d(x, to);
      for (Index i = 0; i < to; ++i) {
        const Index first = i * from / to;
        const Tensor window = x.slice(2, first, ((i + 1) * from + to - 1) / to);
        CHECK_SAME(values.select(2, i), window.amax(2));
        CHECK_SAME(indices.select(2, i), window.argmax(2) + first);
      }
    }
  }
}

#include <algorithm>
#include <limits>
#include <numeric>

#include "tests/support/support.h"

using namespace rote;
using namespace rote::test;

TEST_CASE("literals and factories have LibTorch's dtypes") {
  CHECK(tensor({1, 2}).dtype() == kInt64);
  CHECK(tensor({{1.5}, {2.5}}).sizes() == Shape{2, 1});
  CHECK(tensor(std::vector<double>{1}).dtype() == kFloat32);
  CHECK(tensor({0.1}, kFloat64).item<double>() == 0.1);
  CHECK(tensor(3).dim() == 0);
  CHECK(full(2, true).dtype() == kBool);
  CHECK_VALUES(arange(5, 0, -2), {5, 3, 1});
  CHECK_VALUES(arange(0, 1, 0.4), {0.0, 0.4, 0.8});
  CHECK(arange(Index{1} << 60, (Index{1} << 60) + 3)[2].item<Index>() == (Index{1} << 60) + 2);
  CHECK_THROWS_CONTAINING(tensor({{1, 2}, {3}}), "rows must have the same shape");
  CHECK_THROWS_CONTAINING(arange(0, 5, 0), "got start=0, end=5, step=0");
  CHECK_THROWS_CONTAINING(full(1, 300, kInt8), "300 does not fit in int8");
  CHECK_THROWS_CONTAINING(zeros({2, -1}), "sizes must be non-negative");
  CHECK_THROWS_CONTAINING(empty({Index{1} << 40, Index{1} << 40}), "too large");
  CHECK_THROWS_CONTAINING(Tensor().dim(), "undefined");
  CHECK_THROWS_CONTAINING(ones(2).item(), "needs exactly one element");
  CHECK_THROWS_CONTAINING(ones(2).data_ptr<double>(),
                          "requested float64, but the tensor is float32[2]");
}

TEST_CASE("operands promote by kind, then by width") {
  const auto get_sum_dtype = [](Dtype a, Dtype b) { return (ones(1, a) + ones(1, b)).dtype(); };
  CHECK(get_sum_dtype(kUInt8, kInt8) == kInt16);
  CHECK(get_sum_dtype(kInt64, kFloat16) == kFloat16);
  CHECK(get_sum_dtype(kFloat16, kBFloat16) == kFloat32);
  CHECK(get_sum_dtype(kBool, kBool) == kBool);
  CHECK((ones(1, kInt8) * 2).dtype() == kInt8);
  CHECK((ones(1, kInt8) * 2.0).dtype() == kFloat32);
  CHECK((ones(1, kBool) + 2).dtype() == kInt64);
  CHECK((ones(1, kInt32) * tensor(2.0, kFloat64)).dtype() == kFloat64);
  CHECK(ones(1, kUInt8).sum().dtype() == kInt64);
  CHECK_VALUES(1 / tensor({2, 0}), {0.5, HUGE_VAL});
  CHECK_VALUES(tensor({100}, kInt8) * 3, {44});
  CHECK_VALUES(tensor({1, 2}).add(tensor({1, 1}), 3).sub_(1, 2), {2, 3});
  CHECK_VALUES(tensor({200}, kUInt8) < 300, {1});
  CHECK_VALUES(tensor({0.1}, kFloat16) == 0.1, {1});
  CHECK_VALUES(tensor({1.0, 3.0}).lt_(2), {1, 0});
  CHECK((tensor({Index{1} << 60}) + 1).item<Index>() == (Index{1} << 60) + 1);
  CHECK_THROWS_CONTAINING(ones(1, kInt32).mul_(0.5),
                          "mul: cannot write a float32 result to a tensor of int32");
  CHECK_THROWS_CONTAINING(-ones(1, kBool), "neg: is not defined for bool");
  CHECK_THROWS_CONTAINING(ones(2) + ones(3),
                          "add: the shapes do not broadcast: a is float32[2], b is float32[3]");
}

TEST_CASE("every dtype converts to every other, in any layout") {
  Random random(1);
  for (const Dtype from : kEveryDtype) {
    for (const Dtype to : kEveryDtype) {
      const Tensor values = random.integers({random.between(1, 70), random.between(1, 70)}, 0,
                                            from == kBool || to == kBool ? 1 : 100);
      const Tensor source = random.make_noncontiguous(
          tabulate(values.sizes(), [&](const Shape& i) { return at(values, i); }, from));
      CHECK_CLOSE(random.make_noncontiguous(zeros(values.sizes(), to)).copy_(source), values, 0);
    }
  }
  CHECK_VALUES(tensor({-1.9, 0.5}).to(kInt32), {-1, 0});
  CHECK_VALUES(tensor({0.5, 0.0, double{NAN}}).to(kBool), {1, 0, 1});
  CHECK_VALUES(tensor({2049.0, 2051.0, 1e5}).to(kFloat16), {2048.0, 2052.0, HUGE_VAL});
  CHECK_VALUES(tensor({257.0, 259.0}).to(kBFloat16), {256, 260});
  CHECK(std::isnan(tensor(NAN).to(kBFloat16).to(kFloat16).item<float>()));
}

TEST_CASE("vectorized and scalar conversions of 16-bit floats agree") {
  const Tensor bits = arange(-32768, 32768, kInt16);
  for (const Dtype dtype : {kFloat16, kBFloat16}) {
    const Tensor every_value = from_blob(bits.data_ptr(), bits.sizes(), dtype);
    const Tensor wide = every_value.to(kFloat32);
    CHECK_CLOSE(wide, every_value, 0);
    // A conversion may change the payload of a NaN.
    CHECK_CLOSE(wide.to(dtype), every_value, 0);
    const Tensor halfway = wide.slice(0, 1) / 2 + wide.slice(0, 0, -1) / 2;
    CHECK_SAME(halfway.to(dtype),
               tabulate(halfway.sizes(), [&](const Shape& i) { return at(halfway, i); }, dtype));
  }
}

TEST_CASE("views share memory and have LibTorch's strides") {
  const Tensor x = arange(24).view({2, 3, 4});
  CHECK(x.permute({2, 0, 1}).strides() == Shape{1, 12, 4});
  CHECK(x.slice(2, 1, {}, 2).strides() == Shape{12, 4, 2});
  CHECK(x[1].narrow(0, -2, 2).storage_offset() == 16);
  CHECK(x.unsqueeze(1).expand({5, -1, 7, -1, -1}).strides() == Shape{0, 12, 0, 4, 1});
  CHECK(x.transpose(0, 1).view({3, 2, 2, 2}).strides() == Shape{4, 12, 2, 1});
  CHECK(x.view({1, 24, 1}).squeeze().sizes() == Shape{24});
  CHECK(x.flatten(1).is_alias_of(x));
  CHECK(!x.transpose(1, 2).flatten(1).is_alias_of(x));
  CHECK(x.chunk(3, 2).size() == 2);
  CHECK(x.split(3, -1)[1].sizes() == Shape{2, 3, 1});
  CHECK_VALUES(x.unbind(1)[2][1], {20, 21, 22, 23});
  CHECK(x.slice(0, 5, -9).numel() == 0);
  CHECK_THROWS_CONTAINING(x.transpose(0, 2).view(-1),
                          "view: strides [1, 4, 12] cannot be viewed as [-1]; use reshape");
  CHECK_THROWS_CONTAINING(x.view({5, -1}),
                          "view: shape [5, -1] is invalid for 24 elements: self is int64[2, 3, 4]");
  CHECK_THROWS_CONTAINING(x.as_strided({5, 5}, {5, 1}),
                          "out of bounds for a storage of 24 elements");
  CHECK_THROWS_CONTAINING(x.permute({0, 1, 1}), "must contain each dimension exactly once");
  CHECK_THROWS_CONTAINING(x.expand({3, 3, 4}), "only a size of 1 can be expanded");
  CHECK_THROWS_AS(x[2], IndexError);
  CHECK_THROWS_AS(x.size(3), IndexError);
}

TEST_CASE("reshape keeps the order of elements in any layout") {
  for (int seed = 0; seed < 300; ++seed) {
    Random random(seed);
    const Tensor x = random.make_noncontiguous(random.uniform(random.shape(4, 4)));
    Shape sizes;
    for (Index left = x.numel(); left > 1 || random.random_bool(); left /= sizes.back())
      sizes.push_back(std::gcd(left, random.between(1, 12)));
    CHECK(get_values(x.reshape(sizes)) == get_values(x));
  }
}

TEST_CASE("results have the memory format of their inputs") {
  const Tensor plain = ones({2, 8, 4, 4});
  const Tensor last = plain.to(MemoryFormat::ChannelsLast);
  const Shape last_strides = {128, 1, 32, 8};
  CHECK(last.strides() == last_strides);
  CHECK((last + plain).strides() == last_strides);
  CHECK((plain + last).is_contiguous());
  CHECK((ones({8, 1, 1}) * last).relu().clone().strides() == last_strides);
  CHECK(conv2d(last, ones({8, 8, 1, 1})).strides() == last_strides);
  CHECK(conv2d(plain, ones({8, 8, 1, 1})).is_contiguous());
  CHECK(max_pool2d(last, 1).strides() == last_strides);
  CHECK(max_pool2d(plain, 2).is_contiguous());
  CHECK(batch_norm(last, {}, {}, {}, {}, true).strides() == last_strides);
  CHECK(cat(last.split(1)).strides() == last_strides);
  CHECK(ones({2, 1, 4, 4}).to(MemoryFormat::ChannelsLast).strides() == Shape{16, 1, 4, 1});
  CHECK(ones({3, 5}).t().exp().strides() == Shape{1, 5});
}

TEST_CASE("assigning to a view writes, and overlapping operands are read first") {
  const Tensor batch = zeros({2, 2});
  batch[1] = tensor({3.0, 4.0});
  batch[0][0] = 1.0;
  CHECK_VALUES(batch, {{1, 0}, {3, 4}});
  CHECK(batch._version() == 3);

  const Tensor wide = tensor({{1, 2, 3}, {4, 5, 6}});
  wide.slice(1, 1) = wide.slice(1, 0, 2);
  CHECK_VALUES(wide, {{1, 1, 2}, {4, 4, 5}});
  const Tensor square = tensor({{1, 2}, {3, 4}});
  CHECK_VALUES(square.add_(square.t()), {{2, 5}, {5, 8}});
  CHECK_VALUES(square.sub_(square[0]), {{0, 0}, {3, 3}});

  std::vector<float> memory(100, 1);
  from_blob(&memory[1], 99).add_(from_blob(memory.data(), 99));
  CHECK(memory.back() == 2);
  CHECK_THROWS_CONTAINING(ones(1).expand(3).add_(1), "elements share memory");
  CHECK_THROWS_CONTAINING(ones(2).copy_(ones(3)), "copy: the source does not broadcast to [2]");
}

TEST_CASE("a temporary donates its buffer only if nothing else references it") {
  const Tensor a = ones(1000);
  Tensor product = a * 2;
  const void* memory = product.data_ptr();
  const Tensor result = (3 - (std::move(product) + a)).sigmoid();
  CHECK(result.data_ptr() == memory);
  CHECK_SAME(result, full(1000, 0.5));

  const Tensor shared = a.clone();
  (void)Tensor(shared).neg();
  (void)shared.view({10, 100}).neg();
  (void)shared.detach().neg();
  CHECK_SAME(shared, a);
  float borrowed = 1;
  (void)from_blob(&borrowed, 1).neg();
  CHECK(borrowed == 1);
}

TEST_CASE("borrowed memory is released once, after its last view") {
  int released = 0;
  float values[4] = {1, 2, 3, 4};
  Tensor view = from_blob(values, {2, 2}, [&](void*) { ++released; })[1];
  CHECK(released == 0);
  CHECK_VALUES(view, {3, 4});
  view = Tensor();
  CHECK(released == 1);
}

TEST_CASE("tensors concatenate and compare") {
  const Tensor a = tensor({{1, 2}});
  CHECK_VALUES(cat({a, tensor({{3.5}}), empty(0)}, -1), {{1.0, 2.0, 3.5}});
  CHECK_VALUES(stack({a[0], a[0] * 2}, 1), {{1, 2}, {2, 4}});
  CHECK_VALUES(embedding(arange(6.0).view({3, 2}), tensor({{2}, {0}})), {{{4, 5}}, {{0, 1}}});
  CHECK_THROWS_CONTAINING(cat({a, a.t()}), "tensor 1 is int64[2, 1]");
  CHECK_THROWS_CONTAINING(embedding(ones({3, 2}), tensor({0, 3})),
                          "index 3 at position 1 is out of range for a size of 3");
  CHECK(a.equal(a.clone()));
  CHECK(!a.equal(a + 1));
  CHECK(!a.equal(a.t()));
  CHECK(allclose(tensor({1.0, HUGE_VAL}), tensor({1.000001, HUGE_VAL})));
  CHECK(!allclose(tensor({1.0}), tensor({HUGE_VAL})));
  CHECK(!allclose(tensor(NAN), tensor(NAN)));
  CHECK(allclose(tensor(NAN), tensor(NAN), 0, 0, true));
}

TEST_CASE("tensors print with their shape and dtype") {
  CHECK(to_string(tensor({{1.5, -2.0}, {30.0, double{NAN}}})) ==
        "tensor([[ 1.5000, -2.0000],\n        [30.0000,     nan]], float32[2, 2])");
  CHECK(to_string(ones(2, requires_grad())) == "tensor([1., 1.], float32[2], requires_grad)");
  CHECK(to_string(tensor(1e-9)) == "tensor(1.0000e-09, float32[])");
  CHECK(to_string(arange(2000)) ==
        "tensor([   0,    1,    2, ..., 1997, 1998, 1999], int64[2000])");
  CHECK(to_string(ones({2, 1, 1}, kBool)) ==
        "tensor([[[true]],\n\n        [[true]]], bool[2, 1, 1])");
  CHECK(to_string(empty({0, 3})) == "tensor([], float32[0, 3])");
  CHECK(to_string(ones(1).expand(Shape(25, 4))).size() < 100'000);
}

TEST_CASE("random numbers depend only on the seed") {
  const auto generate_samples = [](int threads) {
    const ScopeExit restored = with_threads(threads);
    manual_seed(5);
    return cat({rand(100'001), randn(100'001), randint(-3, 7, 100'001), randperm(1000)});
  };
  const Tensor all = generate_samples(1);
  CHECK(all.equal(generate_samples(4)));
  CHECK(!rand(8).equal(rand(8)));

  const Tensors parts = all.split(100'001);
  CHECK_CLOSE(stack({parts[0].mean(), parts[0].square().mean()}), tensor({1 / 2.0, 1 / 3.0}), 3e-3);
  CHECK_CLOSE(stack({parts[1].mean(), parts[1].square().mean(), parts[1].square().square().mean()}),
              tensor({0, 1, 3}), 2e-2);
  CHECK_CLOSE(stack({parts[2].min(), parts[2].max(), parts[2].mean()}), tensor({-3.0, 6.0, 1.5}),
              1e-2);
  Values order = get_values(parts[3]);
  CHECK(!std::ranges::is_sorted(order));
  std::ranges::sort(order);
  CHECK(order == get_values(arange(1000)));
  CHECK(rand(20'000, kBFloat16).max().item<float>() < 1);
  CHECK_CLOSE(dropout(ones(100'000), 0.25, true).mean(), tensor(1), 5e-3);
  CHECK_THROWS_CONTAINING(randperm(300, kUInt8), "uint8 cannot hold every integer up to 299");
  CHECK_THROWS_CONTAINING(randint(3, 3, 1), "low must be less than high, got [3, 3)");
}

TEST_CASE("the generator is Philox4x32-10") {
  // The known-answer vector for a zero key and counter. Each float uses a word's top 24 bits.
  manual_seed(0);
  const Tensor expected = tensor({0x6627e8, 0xe169c5, 0xbc57ac, 0x9b00db}, kFloat64) / (1 << 24);
  CHECK_SAME(rand(4), expected.to(kFloat32));
}

TEST_CASE("an accessor follows strides, and checks the rank and the dtype") {
  const Tensor x = arange(6.0).view({2, 3}).t();
  const auto elements = x.accessor<float, 2>();
  elements[2][1] = 9;
  CHECK(elements.size(0) == 3);
  CHECK(elements[1][0] == 1);
  CHECK_VALUES(x[2], {2, 9});
  CHECK_THROWS_CONTAINING((x.accessor<float, 1>()), "expected a 1-dimensional CPU tensor");
  CHECK_THROWS_CONTAINING((x.accessor<double, 2>()), "requested float64");
  CHECK(scalar_tensor(2).spec() == TensorSpec(kFloat32, kCPU, {}));
}

TEST_CASE("a subscript with several indices selects along several dimensions") {
  const Tensor x = arange(24).view({2, 3, 4});
  CHECK_SAME((x[1, 2]), x[1][2]);
  x[0, 1, -1] = 100;
  CHECK_VALUES(x[0][1], {4, 5, 6, 100});
}

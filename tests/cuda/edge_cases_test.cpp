// Cases that the OpInfo samples miss: each variant of the generic kernels, and special values.
#include <limits>

#include "gpu.h"

using namespace rote;
using namespace rote::test;

namespace {

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

}  // namespace

TEST_SUITE("ops") {
  TEST_CASE("copies convert between all dtypes as on the CPU") {
    const Tensor values =
        tensor({0.0, 1.0, -1.5, 100.25, 300.0, 70000.0, -3e9, 1e30, HUGE_VAL, kNaN}, kFloat64);
    for (const Dtype from : {kBool, kU8, kI32, kI64, kF16, kBFloat16, kF32, kF64}) {
      for (const Dtype to : {kBool, kI8, kI16, kI64, kF16, kBFloat16, kF64}) {
        INFO(from, " to ", to);
        check_like_cpu([&](const Tensors& x) { return Tensors{x[0].to(to, false, true)}; },
                       {values.to(from)});
      }
    }
  }

  TEST_CASE("copies to and from the GPU convert and broadcast in any layout") {
    for (int seed = 0; seed < 20; ++seed) {
      Random random(seed);
      const Shape shape = random.shape(3, 5);
      const Tensor source = random.make_noncontiguous(random.uniform(
          seed % 2 == 0 ? shape : Shape(shape.begin() + std::ssize(shape) / 2, shape.end())));
      const Tensor expected = zeros(shape).copy_(source);
      const Tensor gpu_copy = on_gpu(random.make_noncontiguous(zeros(shape))).copy_(source);
      CHECK_SAME(random.make_noncontiguous(zeros(shape, kFloat64)).copy_(gpu_copy),
                 expected.to(kFloat64));
      CHECK_SAME(random.make_noncontiguous(zeros(shape)).copy_(on_gpu(source)), expected);
    }
    const Tensor large = arange(300'000);
    CHECK_SAME(large.cuda().cpu(), large);
  }

  TEST_CASE("vectorized elementwise kernels handle any tail, alignment and broadcast") {
    Random random(1);
    const Tensor flat = random.uniform({9000}).to(kFloat32);
    const Tensor matrix = random.uniform({90, 104}).to(kFloat32);
    check_like_cpu(
        [](const Tensors& x) {
          const Tensor half = x[1].to(kFloat16);
          Tensors results = {x[1] + x[1][3],
                             x[1] * x[1].narrow(1, 5, 1),
                             x[1].narrow(1, 4, 96) - 2,
                             x[1].narrow(1, 1, 96) - 2,
                             x[1].t() + x[1].t().contiguous(),
                             half + half[0],
                             where(x[1] > 0, half, x[1]),
                             x[1] + x[0][7]};
          for (const Index offset : {0, 1, 4}) {
            for (const Index length : {8192, 8195})
              results.push_back(x[0].narrow(0, offset, length) * x[0].narrow(0, 8, length));
          }
          return results;
        },
        {flat, matrix});
  }

  TEST_CASE("large dense operands move 16 bytes at a time" * emulator_only()) {
    const Tensor x = ones(1 << 14, kCUDA);
    CHECK(launches("Map_add_formula_float_int_1_4_2", [&] { (void)(x + x); }));
    CHECK(launches("Map_add_formula_float_int_4_1_4",
                   [&] { (void)(x.slice(0, 1) + x.slice(0, 1)); }));
    CHECK(launches("identity_formula_float_int_4_4_false", [&] { x.sum(); }));
    CHECK(launches("identity_formula_float_int_4_4_true", [&] { x.view({-1, 64}).sum(0); }));
  }

  TEST_CASE("reductions match the CPU for every work partition") {
    Random random(2);
    for (const Shape& shape :
         {Shape{70'000}, {3, 40'000}, {20'000, 4}, {9000, 3}, {300, 64}, {16, 12, 64}, {5, 3000}}) {
      INFO(to_string(IntArrayRef(shape)));
      check_like_cpu(
          [](const Tensors& x) {
            Tensors results = {x[0].sum(), x[0].argmax(),
                               x[0].dim() > 2 ? x[0].mean({0, 2}) : x[0].mean()};
            for (const Index axis : {0, -1})
              results.insert(results.end(), {x[0].sum(axis), x[0].amin(axis), x[0].argmax(axis)});
            return results;
          },
          {random.integers(shape, -50, 50).to(kFloat32)}, 1e-6);
    }
    CHECK(ones({8192, 2}, device(kCUDA).dtype(kFloat16)).sum(0)[1].item<double>() == 8192);
  }

  TEST_CASE("more dimensions than the unrolled kernels support") {
    const Tensor cube = Random(3).integers(Shape(12, 2), -9, 9);
    check_like_cpu(
        [](const Tensors& x) {
          return Tensors{x[0] + x[0].permute({11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0}),
                         x[0].sum({0, 2, 4, 6, 8, 10})};
        },
        {cube});
  }

  TEST_CASE("offsets past 2^31 elements") {
    constexpr Index kLargeOffset = (Index{1} << 31) + 1;
    const Tensor memory = empty(kLargeOffset + 1, device(kCUDA).dtype(kInt8));
    const Tensor ends = memory.as_strided(2, kLargeOffset).copy_(tensor({3, 4}));
    CHECK_VALUES((ends * ends).cpu(), {9, 16});
    CHECK(ends.sum().item<int>() == 7);
    CHECK_VALUES(memory.index_select(0, tensor({kLargeOffset}, kCUDA)).cpu(), {4});
  }

  TEST_CASE("kernels cover more than 2^31 elements" * doctest::skip(get_emulator() != nullptr)) {
    constexpr Index kLargeOffset = (Index{1} << 31) + 1;
    const Tensor memory = empty(kLargeOffset + 1, device(kCUDA).dtype(kInt8));
    CHECK(memory.fill_(1).add_(1).sum().item<Index>() == 2 * (kLargeOffset + 1));
    CHECK(memory[-1].add_(1).item<int>() == 3);
    CHECK(memory.argmax().item<Index>() == kLargeOffset);
  }

  TEST_CASE("NaN and infinity propagate as on the CPU") {
    const Tensor special = tensor({{1.0, kNaN, 3.0, kNaN},
                                   {-HUGE_VAL, 2.0, HUGE_VAL, HUGE_VAL},
                                   {-HUGE_VAL, -HUGE_VAL, -HUGE_VAL, -HUGE_VAL},
                                   {-HUGE_VAL, 0.0, 1.0, 1.0}});
    check_like_cpu(
        [](const Tensors& x) {
          const Tensor& v = x[0];
          return Tensors{v.amax(1),
                         v.amin(1),
                         v.argmax(1),
                         v.sum(1),
                         v.relu(),
                         v.sigmoid(),
                         v.tanh(),
                         v.exp(),
                         v.log(),
                         maximum(v, v.t()),
                         v.softmax(1),
                         v.log_softmax(1),
                         max_pool2d(v.view({1, 1, 4, 4}), 2)};
        },
        {special}, 1e-6);
  }

  TEST_CASE("rows that need a full thread block") {
    Random random(4);
    check_like_cpu(
        [](const Tensors& x) {
          const Tensor logits = x[0].requires_grad_();
          const Tensor normalized = layer_norm(logits + 1000, 2500);
          const Tensor loss =
              cross_entropy(normalized.log_softmax(1), x[1], {}, Reduction::Mean, -100, 0.1) +
              normalized.softmax(1).square().sum();
          loss.backward();
          return Tensors{normalized, loss, logits.grad()};
        },
        {random.uniform({3, 2500}), tensor({7, -100, 2499})}, 1e-9);
  }

  TEST_CASE("row lengths around the threads' register capacity") {
    Random random(4);
    for (const Index length : {33, 1024, 1025, 8192, 8193}) {
      INFO(length);
      check_like_cpu(
          [=](const Tensors& x) {
            const Tensor y = layer_norm(x[0].requires_grad_(), length).log_softmax(1);
            y.backward(x[1]);
            return Tensors{y, x[0].grad()};
          },
          {random.uniform({3, length}), random.uniform({3, length})}, 1e-9);
    }
  }

  TEST_CASE("cumsum and cumprod are exact, in chunks of any length") {
    Random random(8);
    for (const Shape& shape : {Shape{2, 31}, {3, 129}, {2, 2049}, {1, 40'000}, {1100, 33}}) {
      INFO(to_string(IntArrayRef(shape)));
      check_like_cpu(
          [](const Tensors& x) { return Tensors{x[0].cumsum(1), x[0].cumsum(0), x[0].cumprod(1)}; },
          {random.integers(shape, -(Index{1} << 60), Index{1} << 60) | 1});
    }
  }

  TEST_CASE("matmuls are exact on the tiled kernel and on cuBLASLt, in any layout and batch") {
    for (int seed = 0; seed < 24; ++seed) {
      INFO("seed ", seed);
      Random random(seed);
      const Index m = random.between(1, 35);
      const Index n = random.between(1, 35);
      const Index k = random.between(1, 270) + (seed % 2 == 0 ? 0 : kCublasInnerSize);
      const Shape batches[][2] = {{}, {{2}, {}}, {{2, 1}, {3}}, {{2, 1, 2}, {2, 1}}};
      const auto generate = [&](Shape shape, Index rows, Index cols) {
        shape.insert(shape.end(), {rows, cols});
        return random.make_noncontiguous(
            random.integers(shape, -3, 3).to(seed % 3 == 0 ? kFloat64 : kFloat32));
      };
      const auto& batch = batches[seed / 2 % 4];
      check_like_cpu(
          [&](const Tensors& x) {
            const Tensor weight = x[1].flatten(0, -2).narrow(0, 0, k).t();
            Tensor total = x[0].matmul(x[1]);
            call_into(find_op("matmul"), {x[0], x[1]}, Output(total, WriteRequest::Add));
            return Tensors{total, linear(x[0], weight, weight.select(1, 0))};
          },
          {generate(batch[0], m, k), generate(batch[1], k, n)});
    }
  }

  TEST_CASE("empty and 0-dim tensors, and host scalars") {
    check_like_cpu(
        [](const Tensors& x) {
          const Tensor no_rows = x[0].narrow(0, 0, 0).detach().requires_grad_();
          const Tensor w = x[0].detach().requires_grad_();
          const Tensor no_index = empty(0, x[0].options().dtype(kInt64));
          linear(no_rows, w, w[0]).sum().backward();
          const Tensor image = no_rows.view({0, 1, 3, 3});
          const Tensor no_keys = no_rows.view({1, 1, 0, 3});
          return Tensors{no_rows.sum(),
                         no_rows.mean(0),
                         no_rows + 1,
                         no_rows.t().matmul(no_rows),
                         w.grad(),
                         x[0].index_add(0, no_index, no_rows),
                         cross_entropy(no_rows, no_index),
                         conv2d(image, w.view({1, 1, 3, 3})),
                         layer_norm(no_rows, 3),
                         scaled_dot_product_attention(w.view({1, 1, 3, 3}), no_keys, no_keys),
                         x[1].softmax(0),
                         x[1].sum(),
                         x[1].argmax(),
                         x[1] * tensor(2.5),
                         x[0].index_select(1, tensor(2)),
                         x[1].to(kFloat16) == 0.1};
        },
        {Random(5).uniform({3, 3}).to(kFloat32), tensor(0.1)}, 1e-6);
  }

  TEST_CASE("a seed produces the same random values as on the CPU") {
    const auto generate = [](const Tensors& x) {
      manual_seed(11);
      const TensorOptions options = x[0].device();
      return Tensors{rand(1001, options),
                     rand(9, options.dtype(kBFloat16)),
                     rand(9, options.dtype(kFloat64)),
                     randint(-5, 1'000'000'000'000, 77, options),
                     randperm(50, options),
                     arange(3, 900, 7, options),
                     arange(0.5, 9, 0.25, options),
                     dropout(x[0], 0.5, true)};
    };
    check_like_cpu(generate, {ones(99)});
    check_like_cpu(
        [](const Tensors& x) {
          return manual_seed(11), Tensors{randn_like(x[0]), randn_like(x[0], kFloat64)};
        },
        {ones(1001)}, 1e-5);
  }

  TEST_CASE("repeated indices are added in the CPU's order") {
    Random random(6);
    check_like_cpu([](const Tensors& x) { return Tensors{x[0].index_add(0, x[1], x[2])}; },
                   {zeros({7, 5}), random.integers({600}, 0, 6),
                    random.uniform({600, 5}, -1e4, 1e4).to(kFloat32)});
  }

  TEST_CASE("Adam trains as on the CPU, with more parameters than one launch takes") {
    Random random(7);
    Tensors initial;
    for (Index i = 0; i < 60; ++i)
      initial.push_back(random.uniform({i % 20 == 3 ? 2500 : i % 5, 2}).to(kFloat32).t());
    check_like_cpu(
        [](const Tensors& parameters) {
          optim::Adam adam(parameters, {.lr = 0.1, .weight_decay = 0.01});
          for (int step = 0; step < 3; ++step) {
            adam.zero_grad();
            for (const Tensor& parameter : parameters)
              parameter.requires_grad_().square().sum().backward();
            adam.step();
          }
          return parameters;
        },
        initial, 1e-5);
  }
}

// Clipping, concatenation, scatter-add and selection, at the sizes where their kernels change.
#include "gpu.h"

using namespace rote;
using namespace rote::test;

namespace {

std::size_t count_launches(const std::function<void()>& action) {
  const long wait_count = get_emulator()->host_waits;
  const std::size_t launch_count = record_launches(action).size();
  CHECK(get_emulator()->host_waits == wait_count);
  return launch_count;
}

// About half of the indices equal `frequent`.
Tensor sample_skewed_indices(Random& random, Index count, Index size, Index frequent) {
  return where(random.integers({count}, 0, 1) == 0, random.integers({count}, 0, size - 1),
               frequent);
}

void check_topk(const Tensor& values, Index k) {
  INFO(to_string(values.spec()), ", k ", k);
  check_like_cpu(
      [=](const Tensors& x) {
        return Tensors{std::get<1>(x[0].topk(k, -1, true)), std::get<1>(x[0].topk(k, -1, false))};
      },
      {values});
}

}  // namespace

TEST_SUITE("ops") {
  TEST_CASE("gradients on several devices are clipped and unscaled together") {
    const Tensors parameters = {ones(1, kCUDA).requires_grad_(), ones(1).requires_grad_()};
    parameters[0].mutable_grad() = tensor({3.0F}, kCUDA);
    parameters[1].mutable_grad() = tensor({-4.0F});
    const Tensor norm = nn::utils::clip_grad_norm_(parameters, 2.5);
    CHECK(norm.is_cuda());
    CHECK_VALUES(norm.cpu(), 5);
    CHECK_VALUES(cat({parameters[0].grad().cpu(), parameters[1].grad()}), {1.5, -2.0});
    optim::SGD sgd(parameters, {.lr = 1});
    CHECK(GradScaler().step(sgd));
    parameters[1].grad().fill_(INFINITY);
    CHECK(!GradScaler().step(sgd));
  }

  TEST_CASE("cat and stack match the CPU's for many inputs, layouts and dtypes") {
    Random random(1);
    Tensors rows(200);
    for (Tensor& row : rows) row = random.uniform({2, 8}).to(kFloat32);
    check_like_cpu([](const Tensors& x) { return Tensors{stack(x), stack(x, 1), stack(x, 2)}; },
                   rows);
    check_like_cpu(
        [](const Tensors& x) {
          const Tensors halves = x[0].transpose(1, 2).chunk(2, 3);
          const Tensor channels_last = x[1].contiguous(MemoryFormat::ChannelsLast);
          return Tensors{cat({-halves[1], halves[0]}, 3), cat({x[0], x[1], x[2], empty(0)}, 3),
                         cat({channels_last, channels_last}, 1),
                         cat({x[3].permute({5, 3, 1, 4, 2, 0}), x[3]}, 2),
                         cat({x[1].flatten().slice(0, 1), x[1][0][0][0][0].expand(7)})};
        },
        {random.uniform({2, 50, 3, 64}).to(kBFloat16), random.uniform({2, 50, 3, 8}).to(kFloat32),
         random.integers({2, 50, 3, 4}, -9, 9), random.uniform({2, 2, 2, 2, 2, 2})});
  }

  TEST_CASE("cat reads an input whose offsets do not fit in 32 bits") {
    constexpr Index kStride = (Index{1} << 30) + 16;
    const Tensor rows =
        empty(2 * kStride + 16, dtype(kUInt8).device(kCUDA)).as_strided({3, 16}, {kStride, 1});
    const Tensor values = arange(48).view({3, 16}).to(kUInt8);
    rows.copy_(values);
    CHECK_SAME(cat({rows, rows}, 1).cpu(), cat({values, values}, 1));
  }

  TEST_CASE("index_add and scatter_add match the CPU's when one index is very frequent") {
    Random random(2);
    // Integer values make each sum exact in any order. The counts need 1 and 2 levels.
    for (const auto& [count, width] : {std::pair<Index, Index>(700, 8), {700, 3}, {20000, 1}}) {
      INFO("count ", count, ", width ", width);
      check_like_cpu(
          [](const Tensors& x) {
            return Tensors{x[0].index_add(1, x[1], x[2]),
                           x[0].scatter_add(1, x[1].unsqueeze(1).expand_as(x[2]), x[2])};
          },
          {ones({2, 9, width}), sample_skewed_indices(random, count, 9, 4),
           random.integers({2, count, width}, -9, 9).to(kFloat32)});
    }
  }

  TEST_CASE("an embedding's dense gradient equals the sparse one, also with tied weights") {
    Random random(3);
    const Tensor weight = random.uniform({20, 8}).to(kFloat32);
    const Tensor indices = sample_skewed_indices(random, 400, 20, 3).view({2, 200});
    for (const Index padding_idx : {-1, 3}) {
      for (const bool scale_grad_by_freq : {false, true}) {
        INFO("padding_idx ", padding_idx, ", scale_grad_by_freq ", scale_grad_by_freq);
        const auto compute_grads = [&](Device device, bool sparse) {
          const Tensor table = weight.clone().to(device).requires_grad_();
          const auto look_up = [&] {
            return embedding(table, indices.to(device), padding_idx, scale_grad_by_freq, sparse);
          };
          const Tensor untied = autograd::grad(look_up().sin().sum(), table)[0];
          const Tensor tied = autograd::grad(linear(look_up(), table).sin().sum(), table)[0];
          return stack({untied.to_dense().cpu(), tied.to_dense().cpu()});
        };
        const Tensor expected = compute_grads(kCPU, true);
        CHECK_CLOSE(compute_grads(kCUDA, false), expected, 2e-4);
        CHECK_CLOSE(compute_grads(kCPU, false), expected, 2e-4);
      }
    }
  }

  TEST_CASE("topk has the CPU's order for ties, NaN and signed zeros at every row length") {
    Random random(4);
    const Tensor special =
        tensor({double{NAN}, double{INFINITY}, -double{INFINITY}, 0.0, -0.0, 1.0});
    for (const auto& [row_count, length, k] : {std::array<Index, 3>{40, 8, 2},
                                               {9, 33, 33},
                                               {3, 500, 128},
                                               {2, 500, 129},
                                               {2, 4096, 1},
                                               {2, 8200, 50},
                                               {1, 17000, 1024},
                                               {2, 1100, 1025}}) {
      const Shape shape = {row_count, length};
      check_topk(random.uniform(shape).to(kFloat32), k);
      check_topk(special.take(random.integers(shape, 0, 5)).to(kFloat32), k);
    }
    for (const Dtype dtype : {kBFloat16, kFloat16, kFloat64})
      check_topk(cat({random.uniform({4500}), special}).to(dtype), 70);
    check_topk(random.integers({2, 200}, -3, 3).to(kInt8), 50);
    check_topk(random.integers({3, 1100}, -9, 9), 1100);
    check_topk(full({4100}, INT64_MAX, kInt64), 5);
  }
}

// Outside the suite "ops", which runs without the memory pool and so synchronizes at each
// deallocation.
TEST_CASE("list ops, embedding gradients and topk take few launches and never synchronize" *
          emulator_only()) {
  Tensors parameters(128);
  for (Tensor& parameter : parameters) {
    parameter = ones({4, 4}, kCUDA).requires_grad_();
    parameter.mutable_grad() = ones({4, 4}, kCUDA);
  }
  CHECK(count_launches([&] { nn::utils::clip_grad_norm_(parameters, 1); }) == 3);
  CHECK(count_launches([&] { nn::utils::clip_grad_value_(parameters, 1); }) == 1);
  CHECK(count_launches([&] { stack(parameters); }) == 1);

  const Tensor indices = zeros({200}, dtype(kInt64).device(kCUDA));
  const Tensor grad = ones({200, 4}, kCUDA);
  Tensor rows;
  CHECK(count_launches([&] { rows = embedding(parameters[0], indices, 1, true); }) == 1);
  CHECK(count_launches([&] { autograd::grad({rows}, {parameters[0]}, {grad}); }) == 5);
  // The multiplication's gradient comes first, and the embedding's is added to it without a zero
  // fill.
  const Tensors tied = {embedding(parameters[0], indices), parameters[0] * 2};
  CHECK(count_launches(
            [&] { autograd::grad(tied, {parameters[0]}, {grad, parameters[0].grad()}); }) == 5);
  CHECK(count_launches([&] { grad.view({2, 400}).topk(5); }) == 2);
}

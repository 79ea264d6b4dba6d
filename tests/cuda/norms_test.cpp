// The kernels that work on rows and on channels, at sizes that take each of their paths.
#include "gpu.h"

using namespace rote;
using namespace rote::test;

namespace {

// Compares the result of `function`, the gradients of the first `leaf_count` inputs, and the other
// inputs.
void check_with_gradients(const std::function<Tensor(const Tensors&)>& function,
                          const Tensors& inputs, std::size_t leaf_count, double tolerance) {
  check_like_cpu(
      [&](const Tensors& originals) {
        Tensors x;
        for (const Tensor& input : originals) x.push_back(input.clone());
        const Tensors leaves(x.begin(), x.begin() + leaf_count);
        for (const Tensor& leaf : leaves) leaf.requires_grad_();
        const Tensor out = function(x);
        const Tensor grad =
            empty_like(out).copy_(Random(5).uniform(out.sizes().vec()).to(out.dtype()));
        Tensors results = autograd::grad({out}, leaves, {grad});
        results.push_back(out);
        results.insert(results.end(), x.begin() + leaf_count, x.end());
        return results;
      },
      inputs, tolerance);
}

double get_tolerance(Dtype dtype) { return dtype == kFloat32 ? 2e-4 : 2e-2; }

}  // namespace

TEST_SUITE("norms") {
  TEST_CASE("row kernels match the CPU for short, long and ragged rows") {
    Random random(1);
    const std::pair<Index, Dtype> samples[] = {
        {48, kBFloat16}, {768, kFloat32}, {1001, kFloat32}, {8200, kFloat32}, {8211, kBFloat16}};
    for (const auto& [length, dtype] : samples) {
      INFO("length ", length);
      const Index rows = get_emulator() == nullptr ? 300 : length < 1000 ? 37 : 10;
      const Tensor x = random.uniform({rows, length}, -2, 4).to(dtype);
      const Tensor weight = random.uniform({length}, 0.5, 1.5).to(kFloat32);
      const double tolerance = get_tolerance(dtype);
      check_with_gradients([&](const Tensors& t) { return layer_norm(t[0], length, t[1], t[2]); },
                           {x, weight, weight}, 3, tolerance);
      // The second use adds to the gradients of the first.
      check_with_gradients(
          [&](const Tensors& t) {
            return rms_norm(t[0], length, t[1]) + rms_norm(t[0], length, t[1]);
          },
          {x, weight}, 2, tolerance);
      check_with_gradients([](const Tensors& t) { return t[0].log_softmax(1); }, {x}, 1, tolerance);
      const Tensor target = random.integers({rows}, 0, length - 1);
      target[1] = -100;
      for (const double smoothing : {0.0, 0.1}) {
        check_with_gradients(
            [&](const Tensors& t) {
              return cross_entropy(t[0], t[1], t[2], Reduction::None, -100, smoothing);
            },
            {x, target, weight}, 1, tolerance);
      }
    }
  }

  TEST_CASE("batch norm and group norm match the CPU in both layouts, with float32 parameters") {
    Random random(2);
    const Index scale = get_emulator() == nullptr ? 6 : 1;
    for (const Dtype dtype : {kFloat32, kBFloat16}) {
      for (const MemoryFormat format : {MemoryFormat::Contiguous, MemoryFormat::ChannelsLast}) {
        for (const Shape& shape : {Shape{3, 8, 16 * scale, 48}, Shape{2 * scale, 520, 2, 4}}) {
          INFO(dtype, " ", to_string(IntArrayRef(shape)));
          const Tensor x = random.uniform(shape, 9, 12).to(dtype).contiguous(format);
          const auto sample_vector = [&] {
            return random.uniform({shape[1]}, 0.5, 1.5).to(kFloat32);
          };
          const Tensors inputs = {x, sample_vector(), sample_vector(), sample_vector(),
                                  sample_vector()};
          for (const bool training : {true, false}) {
            check_with_gradients(
                [&](const Tensors& t) {
                  return batch_norm(t[0], t[1], t[2], t[3], t[4], training);
                },
                inputs, 3, 5 * get_tolerance(dtype));
          }
          check_with_gradients([](const Tensors& t) { return group_norm(t[0], 4, t[1], t[2]); },
                               inputs, 3, 5 * get_tolerance(dtype));
        }
      }
    }
  }

  TEST_CASE("batch norm's statistics stay accurate with an offset and an outlier") {
    const Tensor x = (Random(3).uniform({40000, 4}) + 3000).to(kFloat32);
    x[0] = -1e5;
    const Tensor mean = zeros(4, kCUDA), variance = zeros(4, kCUDA);
    batch_norm(x.cuda(), {}, {}, mean, variance, true, 1);
    CHECK_CLOSE(mean.cpu(), x.to(kFloat64).mean(0), 1e-6);
    CHECK_CLOSE(variance.cpu(), x.to(kFloat64).var(0), 1e-5);
  }

  TEST_CASE("each pass of a norm or of dropout is one launch" * emulator_only()) {
    const Tensor x = ones({2, 4, 8}, kCUDA).requires_grad_();
    const Tensor row = ones(8, kCUDA).requires_grad_(), channel = ones(4, kCUDA).requires_grad_();
    const Tensor running = ones(4, kCUDA);
    const std::function<Tensor()> functions[] = {
        [&] { return layer_norm(x, 8, row); },
        [&] { return rms_norm(x, 8, row); },
        [&] { return group_norm(x, 2, channel); },
        [&] { return batch_norm(x, channel, {}, {}, {}, true); },
        [&] { return batch_norm(x, channel, {}, running, running, false); },
        [&] { return dropout(x, 0.5, true); }};
    for (const auto& function : functions) {
      Tensor out;
      CHECK(record_launches([&] { out = function(); }).size() == 1);
      CHECK(record_launches([&] {
              autograd::grad({out}, {x, row, channel}, {x.detach()}, false, false, true);
            }).size() == 1);
    }
  }

  TEST_CASE("dropout keeps the elements that the CPU keeps") {
    Random random(4);
    for (const Dtype dtype : {kFloat32, kBFloat16}) {
      for (const Index offset : {0, 1}) {
        check_with_gradients(
            [&](const Tensors& t) {
              manual_seed(1);
              return dropout(t[0].narrow(0, offset, 2501), 0.3, true);
            },
            {random.uniform({2502}).to(dtype)}, 1, 0);
      }
    }
  }
}

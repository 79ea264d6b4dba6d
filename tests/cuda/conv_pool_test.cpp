// The variants of the pooling, resampling and convolution kernels that small samples do not reach.
#include <algorithm>

#include "gpu.h"

using namespace rote;
using namespace rote::test;

namespace {

using Function = std::function<Tensors(const Tensor&)>;

Tensor to_channels_last(const Tensor& images) {
  return images.to(images.dim() == 4 ? MemoryFormat::ChannelsLast : MemoryFormat::ChannelsLast3d);
}

// Returns the results of `function`, followed by the input gradient of the first result.
Tensors differentiate(const Function& function, const Tensor& input) {
  const Tensor leaf = input.detach().requires_grad_();
  Tensors results = function(leaf);
  const Tensor grad = Random(1).integers(results[0].sizes().vec(), -3, 3);
  results.push_back(autograd::grad(results[0], leaf, empty_like(results[0]).copy_(grad))[0]);
  return results;
}

// Compares with the CPU in both memory formats.
void check_function(const Function& function, const Tensor& input, double tolerance) {
  for (const Tensor& images : {input, to_channels_last(input)}) {
    INFO("strides ", to_string(images.strides()));
    check_like_cpu([&](const Tensors& x) { return differentiate(function, x[0]); }, {images},
                   tolerance);
  }
}

// Returns values with many ties, and some infinities and NaNs.
Tensor sample_tied_values(Random& random, const Shape& shape, Dtype dtype) {
  const Tensor codes = random.integers(shape, -40, 40);
  return (codes / 8.0)
      .floor()
      .masked_fill(codes < -10, -HUGE_VAL)
      .masked_fill(codes == 40, NAN)
      .to(dtype);
}

Tensors get_values_and_indices(const TensorPair& pair) {
  return {std::get<0>(pair), std::get<1>(pair).contiguous()};
}

std::size_t count_launches(const std::function<void()>& action) {
  return record_launches(action).size();
}

}  // namespace

TEST_SUITE("windows") {
  TEST_CASE("tiled max pooling selects the same maxima as the CPU") {
    Random random(1);
    for (int trial = 0; trial < 10; ++trial) {
      INFO("trial ", trial);
      Shape kernel = {3, 3}, stride = {2, 2}, padding = {1, 1}, dilation = {1, 1};
      for (std::size_t axis = 0; axis < 2 && trial > 0; ++axis) {
        dilation[axis] = random.between(1, 2);
        kernel[axis] = random.between(1, dilation[axis] == 1 ? 5 : 3);
        stride[axis] = random.between(1, 3);
        padding[axis] =
            trial % 2 == 0 ? (kernel[axis] - 1) / 2 : random.between(0, kernel[axis] / 2);
      }
      const bool ceil_mode = trial % 2 == 1;
      const Shape shape = {2, trial % 3 == 2 ? 7 : 8, random.between(13, 15), trial == 3 ? 47 : 48};
      const Dtype dtype = std::array{kBFloat16, kFloat32, kFloat16, kFloat64}[trial % 4];
      const Function pool = [&](const Tensor& x) {
        return Tensors{max_pool2d(x, kernel, stride, padding, dilation, ceil_mode)};
      };
      const Tensor input = sample_tied_values(random, shape, dtype);
      check_function(pool, input, 0);
      if (get_emulator() != nullptr) CHECK(launches("TiledMaxPool", [&] { pool(input.cuda()); }));
    }
  }

  TEST_CASE("max pooling over large, adaptive and 3-d windows selects the same maxima as the CPU") {
    Random random(2);
    const Tensor images = sample_tied_values(random, {2, 8, 19, 37}, kBFloat16);
    check_function(
        [](const Tensor& x) { return Tensors{max_pool2d(x, {3, 17}, {4, 2}, {1, 8}, {2, 1})}; },
        images, 0);
    for (const Shape& size : {Shape{1, 1}, Shape{4, 3}, Shape{25, 30}}) {
      check_function(
          [&](const Tensor& x) { return get_values_and_indices(adaptive_max_pool2d(x, size)); },
          images, 0);
    }
    check_function(
        [](const Tensor& x) {
          return get_values_and_indices(
              max_pool3d_with_indices(x, {2, 3, 2}, {1, 2, 1}, 1, {2, 1, 1}));
        },
        sample_tied_values(random, {2, 4, 9, 11, 13}, kFloat32), 0);
  }

  TEST_CASE("interpolation and its gradient match the CPU's at any ratio") {
    Random random(3);
    for (const std::string mode : {"nearest", "nearest-exact", "area", "bilinear", "bicubic"}) {
      for (int trial = 0; trial < 12; ++trial) {
        INFO(mode, ", trial ", trial);
        const Tensor input = random.uniform({1, 2, random.between(1, 12), random.between(1, 20)});
        const Shape size = {random.between(1, 12), random.between(1, 40)};
        const double factor = 1 + static_cast<double>(random.between(0, 30)) / 10;
        const bool align_corners = mode.starts_with("bi") && random.random_bool();
        check_function(
            [&](const Tensor& x) {
              return Tensors{trial % 3 == 0 ? interpolate(x, {}, factor, mode, align_corners)
                                            : interpolate(x, size, {}, mode, align_corners)};
            },
            input, 1e-12);
      }
    }
  }

  TEST_CASE("vectorized resampling reads 16-bit inputs and computes in float32") {
    Random random(4);
    const Tensor images = random.uniform({2, 8, 24, 26}).to(kBFloat16);
    const Tensor volumes = random.uniform({2, 4, 7, 12, 13}).to(kFloat32);
    const std::vector<std::pair<Tensor, std::function<Tensor(const Tensor&)>>> cases = {
        {images, [](const Tensor& x) { return avg_pool2d(x, 3, {1, 2}, 1, true, false); }},
        {images,
         [](const Tensor& x) { return avg_pool2d(x, {2, 12}, {3, 1}, 0, false, true, -3); }},
        {images, [](const Tensor& x) { return adaptive_avg_pool2d(x, {5, 2}); }},
        {images, [](const Tensor& x) { return interpolate(x, {31, 19}, {}, "bilinear"); }},
        {volumes, [](const Tensor& x) { return avg_pool3d(x, {2, 3, 3}, {2, 1, 2}, 1, true); }},
        {volumes, [](const Tensor& x) { return interpolate(x, {9, 8, 20}, {}, "trilinear"); }}};
    for (const auto& [input, function] : cases) {
      check_function([&](const Tensor& x) { return Tensors{function(x)}; }, input,
                     input.dtype() == kFloat32 ? 1e-5 : 4e-3);
    }
  }

  TEST_CASE("windows whose coordinates exceed 30 bits use 64-bit indices") {
    constexpr Index kStride = Index{1} << 30;
    const Tensor input = Random(7).uniform({2, 3, 5, 9});
    const std::vector<std::function<Tensor(const Tensor&)>> functions = {
        [](const Tensor& x) { return max_pool2d(x, 3, {kStride, 2}, 1); },
        [](const Tensor& x) { return avg_pool2d(x, 3, {kStride, 2}, 1); },
        [](const Tensor& x) { return conv2d(x, x.flip(0), {}, {kStride, 2}, 2); },
        [](const Tensor& x) {
          return call("resample", {x},
                      {{"dim", "3"},
                       {"from", "9"},
                       {"to", "4"},
                       {"method", "cubic"},
                       {"step", std::to_string(kStride)}})[0];
        }};
    for (const auto& function : functions)
      check_like_cpu(
          [&](const Tensors& x) {
            return differentiate([&](const Tensor& leaf) { return Tensors{function(leaf)}; }, x[0]);
          },
          {input}, 1e-12);
  }

  TEST_CASE("gradients accept a misaligned, expanded input of which they use only the shape") {
    Random random(8);
    const Tensor row = random.uniform({49}).to(kFloat32).slice(0, 1);
    check_like_cpu(
        [](const Tensors& x) {
          const auto expand = [](const Tensor& leaf) { return leaf.expand({2, 8, 12, 48}); };
          return differentiate(
              [&](const Tensor& leaf) {
                return Tensors{max_pool2d(expand(leaf), 3, 1, 1) + conv2d(expand(leaf), x[1])};
              },
              x[0]);
        },
        {row, random.uniform({8, 8, 1, 1}).to(kFloat32)}, 1e-4);
  }

  TEST_CASE(
      "pooling and interpolation take one launch each forward and backward, and can be captured" *
      emulator_only()) {
    const ScopeExit mode = with_cache_mode(CacheMode::On);
    const std::vector<std::function<Tensor(const Tensor&)>> functions = {
        [](const Tensor& x) { return avg_pool3d(x, 2, 1, 1, false, true, 3); },
        [](const Tensor& x) { return adaptive_avg_pool3d(x, {2, 3, 4}); },
        [](const Tensor& x) { return interpolate(x, {}, 1.5, "trilinear"); },
        [](const Tensor& x) { return max_pool3d(x, 2); },
        [](const Tensor& x) { return std::get<0>(adaptive_max_pool3d(x, {2, 3, 4})); }};
    const Tensor input = Random(5).uniform({1, 2, 3, 5, 6}).to(kFloat16).cuda();
    for (const auto& function : functions) {
      const Tensor leaf = input.detach().requires_grad_();
      Tensor output;
      CHECK(count_launches([&] { output = function(leaf); }) == 1);
      const Tensor grad = ones_like(output);
      CHECK(count_launches([&] { autograd::grad(output, leaf, grad); }) == 1);

      const auto captured = capture([&](const Tensor& x) { return function(x).neg(); });
      const long graph_launches = get_emulator()->graph_launches;
      for (int run = 0; run < 6; ++run)
        CHECK_SAME(captured(input).cpu(), output.detach().neg().cpu());
      CHECK(get_emulator()->graph_launches > graph_launches);
    }
  }

  TEST_CASE("conv3d and the transposed convolutions are one call of cuDNN" * emulator_only()) {
    const Tensor volumes = to_channels_last(ones({2, 4, 3, 4, 5}, kCUDA));
    const Tensor filters = to_channels_last(ones({4, 4, 2, 3, 3}, kCUDA));
    const Tensor images = ones({2, 4, 4, 5}, kCUDA);
    const Tensor image_filters = ones({4, 4, 3, 3}, kCUDA);
    for (const LaunchLog& launch_log :
         {record_launches([&] { conv3d(volumes, filters, {}, 1, 1); }),
          record_launches([&] { conv_transpose3d(volumes, filters, {}, 2); }),
          record_launches([&] { conv_transpose2d(images, image_filters, {}, 2); })}) {
      REQUIRE(launch_log.size() == 1);
      CHECK(launch_log[0].first.starts_with("cuDNN"));
    }
  }

  TEST_CASE("a float64 weight gradient over many positions is summed in chunks") {
    Random random(6);
    const Tensors inputs = {random.uniform({3, 4, 25, 43}), random.uniform({2, 2, 2, 3})};
    const auto compute = [](const Tensors& x) {
      return differentiate(
          [&](const Tensor& weight) {
            return Tensors{conv2d(x[0], weight, {}, {1, 2}, 1, {2, 1}, 2)};
          },
          x[1]);
    };
    check_like_cpu(compute, inputs, 1e-11);
    if (get_emulator() != nullptr) CHECK(launches("Reduce", [&] { compute(on_gpu(inputs)); }));
  }
}

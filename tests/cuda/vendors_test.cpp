// How Rote calls cuBLASLt and cuDNN.
#include "gpu.h"

using namespace rote;
using namespace rote::test;

namespace {

ScopeExit with_tf32(cuda::Tf32 ops) {
  cuda::allow_tf32(ops);
  return ScopeExit([] { cuda::allow_tf32({}); });
}

}  // namespace

TEST_SUITE("vendors") {
  TEST_CASE("float32 keeps full precision unless TF32 is enabled") {
    // TF32 reads this as 1.
    constexpr Index kDepth = kCublasInnerSize;
    const Tensor x = full({2, kDepth, 4, 4}, 1 + 0x1p-12, kCUDA).to(MemoryFormat::ChannelsLast);
    const Tensor matrix = x.permute({0, 2, 3, 1}).view({-1, kDepth});
    const Tensor weight = ones({64, kDepth, 1, 1}, kCUDA);
    const auto compute_excess = [&](bool convolves) {
      const Tensor sums = convolves ? conv2d(x, weight) : linear(matrix, weight.flatten(1));
      return sums.min().item<double>() - kDepth;
    };
    for (const bool convolves : {false, true}) {
      CHECK(compute_excess(convolves) == 0.5);
      {
        const ScopeExit restored = with_tf32({.matmul = convolves, .convolution = !convolves});
        CHECK(compute_excess(convolves) == 0.5);
      }
      const ScopeExit restored = with_tf32({.matmul = !convolves, .convolution = convolves});
      // A real library may still choose not to round.
      CHECK(compute_excess(convolves) <= (get_emulator() != nullptr ? 0 : 0.5));
    }
  }

  TEST_CASE("an algorithm is chosen once for each alignment") {
    const ScopeExit restored = with_cache_mode(CacheMode::On);
    const Tensor values = Random(1).uniform({5000}).to(kFloat32);
    const auto compute = [](const Tensors& x) {
      Tensors results;
      for (const Index offset : {0, 1, 2, 4}) {
        const Tensor segment = x[0].narrow(0, offset, 1024);
        const Tensor rows = x[0].narrow(0, offset, 2 * kCublasInnerSize).view({2, -1});
        results.push_back(linear(rows, rows, x[0].narrow(0, offset / 2, 2)));
        results.push_back(
            conv2d(segment.view({2, 8, 8, 8}), segment.narrow(0, 0, 288).view({4, 8, 3, 3})));
      }
      return results;
    };
    check_like_cpu(compute, {values}, 1e-4);
    if (get_emulator() == nullptr) return;
    const long queries = get_emulator()->heuristic_queries;
    compute({values.cuda()});
    CHECK(get_emulator()->heuristic_queries == queries);
  }

  TEST_CASE("the bias and gradient accumulation are fused into the GEMM" * emulator_only()) {
    for (const Index size : {Index{4}, kCublasInnerSize}) {
      const Tensor x = ones({size, size}, kCUDA);
      const Tensor w = ones({1, size}, device(kCUDA).requires_grad(true));
      const Tensor bias = ones(1, kCUDA);
      const LaunchLog forward = record_launches([&] { linear(x, w, bias); });
      REQUIRE(forward.size() == 1);
      CHECK(forward[0].first.starts_with(size == 4 ? "rote_Tiled" : "cublasLtMatmul with bias"));
      const Tensor twice = (linear(x, w) * linear(x, w)).sum();
      CHECK(!launches("add_formula", [&] { twice.backward(); }));
    }
  }

  TEST_CASE("cuDNN engine selection follows the dtype and deterministic mode" * emulator_only()) {
    const Tensor x = ones({2, 4, 5, 5}, kCUDA);
    const Tensor w = ones({4, 4, 3, 3}, kCUDA);
    CHECK(launches("cuDNN with atomics", [&] { conv2d(x, w); }));
    CHECK(launches("cuDNN with tensor cores", [&] { conv2d(x.to(kFloat16), w.to(kFloat16)); }));
    use_deterministic_algorithms(true);
    const ScopeExit restored([] { use_deterministic_algorithms(false); });
    CHECK(launches("cuDNN with plain", [&] { conv2d(x, w); }));
  }

  TEST_CASE("when an engine of cuDNN fails, the next runs, and then Rote's kernel" *
            emulator_only()) {
    const Tensor x = ones({1, 4, 6, 5}, device(kCUDA).dtype(kFloat16));
    const Tensor w = ones({4, 4, 3, 3}, x.options());
    const auto convolve = [&] { CHECK(conv2d(x, w).min().item<double>() == 36); };
    get_emulator()->vendor_failure_count = 1;
    CHECK(launches("cuDNN with atomics", convolve));
    get_emulator()->vendor_failure_count = 100;
    CHECK(!launches("cuDNN", convolve));
    get_emulator()->vendor_failure_count = 0;
  }
}

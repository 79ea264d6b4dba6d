// The fallbacks for a vendor library that declines or fails, and how a profile reports them.
#include <algorithm>
#include <sstream>

#include "gpu.h"

using namespace rote;
using namespace rote::test;

namespace {

// Small integers, so that every order of summation gives the same bits.
Tensor make_integers(Random& random, const Shape& sizes) {
  return (random.uniform(sizes) * 4).round().to(kFloat32);
}

struct LargeKMatmul {
  LargeKMatmul() { finalize(kCUDA); }
  ~LargeKMatmul() {  // NOLINT(bugprone-exception-escape)
    get_emulator()->vendor_failure_count = 0;
    get_emulator()->cublas_rejects_arguments = false;
    finalize(kCUDA);
  }
  LargeKMatmul(const LargeKMatmul&) = delete;
  LargeKMatmul& operator=(const LargeKMatmul&) = delete;

  /// Returns the name of the launched matmul kernel.
  std::string check_matmul() const {
    const Tensors operands = on_gpu({x, weight, bias});
    Tensor result;
    const LaunchLog launch_log =
        record_launches([&] { result = linear(operands[0], operands[1], operands[2]); });
    CHECK_SAME(result.cpu(), linear(x, weight, bias));
    REQUIRE(launch_log.size() == 1);
    return launch_log[0].first;
  }

  ScopeExit cache_mode = with_cache_mode(CacheMode::Verify);
  Random random{1};
  Tensor x = make_integers(random, {2, kCublasInnerSize});
  Tensor weight = make_integers(random, {3, kCublasInnerSize});
  Tensor bias = make_integers(random, {3});
};

void check_fallback(const Profiler& profiler, const std::string& reason, std::uint64_t calls) {
  const Profile profile = profiler.profile();
  REQUIRE(profile.fallbacks.size() == 1);
  CHECK(profile.fallbacks[0].op == "linear");
  CHECK(profile.fallbacks[0].signature == "cuBLASLt: " + reason);
  CHECK(profile.fallbacks[0].calls == calls);
  const std::string text = (std::ostringstream() << profile).str();
  CHECK(text.contains("Vendor fallbacks"));
  CHECK(text.contains("linear  cuBLASLt  " + reason));
  CHECK(text.contains("linear fell back from cuBLASLt"));
  CHECK(!text.contains("parse"));
}

}  // namespace

TEST_SUITE("fallbacks") {
  TEST_CASE("a small matmul and a matmul that runs on cuBLASLt are not fallbacks") {
    const Profiler profiler;
    for (const Index depth : {Index{4}, kCublasInnerSize})
      linear(ones({8, depth}, kCUDA), ones({8, depth}, kCUDA));
    CHECK(profiler.profile().fallbacks.empty());
  }

  TEST_CASE_FIXTURE(LargeKMatmul,
                    "the tiled kernel runs when cuBLASLt declines" * emulator_only()) {
    {
      const ScopeExit restored = without_vendors();
      const Profiler profiler;
      for (int call = 0; call < 3; ++call) CHECK(check_matmul().starts_with("rote_Tiled"));
      check_fallback(profiler, "the heuristic found no algorithm (CUBLAS_STATUS_NOT_SUPPORTED)", 3);
    }
    get_emulator()->cublas_rejects_arguments = true;
    const Profiler profiler;
    CHECK(check_matmul().starts_with("rote_Tiled"));
    check_fallback(profiler, "the heuristic found no algorithm (CUBLAS_STATUS_INVALID_VALUE)", 1);
  }

  TEST_CASE_FIXTURE(LargeKMatmul, "the next algorithm replaces one that fails" * emulator_only()) {
    const Profiler profiler;
    get_emulator()->vendor_failure_count = 2;
    for (int call = 0; call < 3; ++call) CHECK(check_matmul().ends_with("algorithm 2"));
    check_fallback(profiler, "an algorithm failed (CUBLAS_STATUS_NOT_SUPPORTED), so the next runs",
                   3);
  }

  TEST_CASE_FIXTURE(LargeKMatmul, "the tiled kernel replaces a library that fails, until finalize" *
                                      emulator_only()) {
    CHECK(check_matmul().starts_with("cublasLt"));
    const Profiler profiler;
    get_emulator()->vendor_failure_count = 100;
    for (int call = 0; call < 3; ++call) CHECK(check_matmul().starts_with("rote_Tiled"));
    CHECK(get_emulator()->vendor_failure_count == 97);
    check_fallback(profiler, "every algorithm failed (CUBLAS_STATUS_NOT_SUPPORTED)", 3);

    get_emulator()->vendor_failure_count = 0;
    CHECK(launches("cublasLt", [&] { linear(weight.cuda(), weight.cuda()); }));
    finalize(kCUDA);
    CHECK(check_matmul().starts_with("cublasLt"));
  }

  TEST_CASE_FIXTURE(LargeKMatmul, "failures leave sums and gradients exact" * emulator_only()) {
    const auto compute = [](const Tensors& operands) {
      const Tensor leaf = operands[0].detach().requires_grad_();
      Tensor sum = operands[1].repeat({2, 1});
      call_into(find_op("matmul"), {operands[0].narrow(0, 0, 2), operands[0].t()},
                Output(sum, WriteRequest::Add));
      const Tensor output = linear(leaf, leaf, operands[1]);
      output.backward(ones_like(output));
      return Tensors{sum, output.detach(), leaf.grad()};
    };
    for (const long failure_count : {1, 2, 3, 4, 6}) {
      INFO("failure_count ", failure_count);
      finalize(kCUDA);
      get_emulator()->vendor_failure_count = failure_count;
      check_like_cpu(compute, {weight, bias});
      CHECK(get_emulator()->vendor_failure_count == 0);
    }
  }

  TEST_CASE_FIXTURE(LargeKMatmul, "a step is captured while its library fails" * emulator_only()) {
    const ScopeExit mode = with_cache_mode(CacheMode::On);
    const Tensor gpu_weight = weight.cuda();
    const auto step = capture([&](const Tensor& input) { return linear(input, gpu_weight).neg(); });
    get_emulator()->vendor_failure_count = 1000;
    for (int call = 0; call < 6; ++call)
      CHECK_SAME(step((x + call).cuda()).cpu(), linear(x + call, weight).neg());
  }

  TEST_CASE("a batch of over 65,535 matmuls is split between calls of cuBLASLt") {
    Random random(2);
    for (const Index batch : {65535, 65536, 2 * 65535 + 3}) {
      const Tensors operands = {make_integers(random, {batch, 1, 3}),
                                make_integers(random, {batch, 3, 2})};
      const auto multiply = [](const Tensors& x) { return Tensors{matmul(x[0], x[1])}; };
      if (get_emulator() == nullptr) {
        check_like_cpu(multiply, operands);
        continue;
      }
      const LaunchLog launch_log = record_launches([&] { check_like_cpu(multiply, operands); });
      CHECK(std::ranges::count(launch_log, "cublasLtMatmul", &LaunchLog::value_type::first) ==
            (batch + 65534) / 65535);
    }
  }
}

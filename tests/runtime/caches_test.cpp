#include <algorithm>
#include <latch>
#include <thread>

#include "tests/support/support.h"

using namespace rote;
using namespace rote::test;

namespace {

// The change in one cache's counters since construction.
class CacheStatsDelta {
 public:
  explicit CacheStatsDelta(const std::string& cache) : start_(cache_stats(cache)) {}

  std::uint64_t hits() const { return get_current().hits - start_.hits; }
  std::uint64_t misses() const { return get_current().misses - start_.misses; }
  std::uint64_t evictions() const { return get_current().evictions - start_.evictions; }
  std::uint64_t invalidations() const { return get_current().invalidations - start_.invalidations; }

 private:
  CacheStats get_current() const { return cache_stats(start_.name); }

  CacheStats start_;
};

struct FreshCaches {
  FreshCaches() { finalize(kCPU); }

  ScopeExit mode = with_cache_mode(CacheMode::On);
};

Tensor add_with_stride(const Tensor& base, Index stride) {
  const Tensor x = base.as_strided({2, 2}, {stride, 1});
  return x + x;
}

}  // namespace

TEST_CASE_FIXTURE(FreshCaches, "a repeated call probes the plan cache once, and nothing else") {
  const Tensor a = ones(5);
  (void)(a + a);
  const CacheStatsDelta plan("plan");
  const CacheStatsDelta type("type");
  for (int i = 0; i < 10; ++i) (void)(a + a);
  CHECK(plan.hits() == 10);
  CHECK(plan.misses() == 0);
  CHECK(type.hits() + type.misses() == 0);
}

TEST_CASE_FIXTURE(FreshCaches,
                  "a new shape misses only the plan cache and hits every method cache") {
  const Tensor small = ones({2, 3}, requires_grad());
  const Tensor large = ones({4, 5, 6}, requires_grad());
  (void)small.sum(0);
  const CacheStatsDelta plan("plan");
  const std::vector<CacheStatsDelta> methods = {CacheStatsDelta("type"), CacheStatsDelta("storage"),
                                                CacheStatsDelta("kernel"),
                                                CacheStatsDelta("gradient")};
  (void)large.sum({1, 2}, true);
  CHECK(plan.misses() == 1);
  for (const CacheStatsDelta& method : methods) {
    CHECK(method.hits() == 1);
    CHECK(method.misses() == 0);
  }
}

TEST_CASE_FIXTURE(FreshCaches, "values and offsets are not keyed") {
  const Tensor x = arange(100, kFloat64);
  const Tensor row = x.narrow(0, 0, 4);
  (void)(row * 0.5);
  const CacheStatsDelta plan("plan");
  for (int i = 0; i < 96; ++i)
    CHECK((x.narrow(0, i, 4) * (i + 0.1)).data_ptr<double>()[1] == (i + 1) * (i + 0.1));
  for (int i = 0; i < 2; ++i) CHECK(std::isnan((row * NAN).data_ptr<double>()[0]));
  CHECK(plan.misses() == 0);
}

TEST_CASE("calls that differ in one field do not share a plan") {
  const Tensor m = tensor({{1, 2}, {3, 4}});
  const std::vector<std::function<void()>> checks = {
      [&] { CHECK_VALUES(m.sum(0), {4, 6}); },
      [&] { CHECK_VALUES(m.sum(1), {3, 7}); },
      [&] { CHECK_VALUES(m.sum(1, true), {{3}, {7}}); },
      [&] { CHECK_VALUES(m.t().sum(1), {4, 6}); },
      [&] { CHECK(m.sum(1, false, kFloat64).dtype() == kFloat64); },
      [&] { CHECK_VALUES(tensor({3, 4}, kInt8).to(kFloat32), {3, 4}); },
      [&] { CHECK_VALUES(tensor({300, 400}, kInt16).to(kFloat32), {300, 400}); },
      [&] { CHECK((ones(2) + tensor(1.0, kFloat64)).dtype() == kFloat32); },
      [&] { CHECK((ones(2) + tensor({1.0}, kFloat64)).dtype() == kFloat64); },
      [&] { CHECK((tensor(1.0, kFloat16) + tensor(1.0, kFloat64)).dtype() == kFloat64); },
      [&] { CHECK((tensor(1.0, kFloat16) + 1.0).dtype() == kFloat16); },
      [&] { CHECK((ones(2, requires_grad()) * 2).requires_grad()); },
      [&] { CHECK(!(ones(2) * 2).requires_grad()); },
  };
  for (const auto& first : checks) {
    finalize(kCPU);
    first();
    for (const auto& second : checks) second();
  }
}

TEST_CASE_FIXTURE(FreshCaches, "the plan cache respects its limits and retains hot entries") {
  const Tensor base = arange(2000.0);
  const bool by_bytes = GENERATE(false, true);
  const CacheLimits limits = {.entries = by_bytes ? 1000U : 20U,
                              .bytes = by_bytes ? 20'000U : 1U << 30};
  const ScopeExit restored = with_cache_limits("plan", limits);
  (void)base.neg();
  const CacheStatsDelta plan("plan");
  for (Index stride = 1; stride <= 500; ++stride) {
    CHECK(add_with_stride(base, stride).data_ptr<float>()[3] == 2 * (stride + 1));
    (void)base.neg();
  }
  CHECK(plan.hits() == 500);
  CHECK(plan.evictions() > 450);
  CHECK(cache_stats("plan").entries <= limits.entries);
  CHECK(cache_stats("plan").bytes <= limits.bytes);
}

TEST_CASE_FIXTURE(FreshCaches, "results are correct with a cache capacity of 0 or 1") {
  const std::size_t entries = GENERATE(0, 1);
  const ScopeExit plans = with_cache_limits("plan", {.entries = entries});
  const ScopeExit types = with_cache_limits("type", {.entries = entries});
  const Tensor x = tensor({{1.0, 2.0}, {3.0, 5.0}}, dtype(kFloat16).requires_grad(true));
  x.softmax(0).sum(1).square().sum().backward();  // Staging makes calls within calls.
  CHECK_CLOSE(x.grad(), tensor({{-0.35, -0.1506}, {0.35, 0.1506}}), 5e-3);
}

TEST_CASE_FIXTURE(FreshCaches,
                  "an idle thread's entries are evicted, and finalize drops the rest") {
  const Tensor base = arange(2000.0);
  const ScopeExit restored = with_cache_limits("plan", {.entries = 40});
  std::latch filled(1);
  std::latch done(1);
  const std::jthread idle([&] {
    for (Index stride = 1; stride <= 100; ++stride) add_with_stride(base, stride);
    filled.count_down();
    done.wait();
  });
  filled.wait();
  const CacheStatsDelta plan("plan");
  for (int round = 0; round < 3; ++round) {
    for (Index stride = 1; stride <= 10; ++stride) add_with_stride(base, stride);
  }
  CHECK(plan.misses() == 10);
  CHECK(cache_stats("plan").entries == 40);

  finalize(kCPU);
  CHECK(plan.invalidations() == 40);
  for (const char* cache : {"plan", "type", "storage", "kernel", "gradient"}) {
    CHECK(cache_stats(cache).entries == 0);
    CHECK(cache_stats(cache).bytes == 0);
  }
  CHECK(memory_stats().pooled_bytes == 0);
  CHECK_VALUES(add_with_stride(base, 5), {{0, 2}, {10, 12}});
  done.count_down();
}

TEST_CASE_FIXTURE(FreshCaches, "counters include finished threads, whose entries are freed") {
  const Tensor a = ones(3);
  const std::size_t entries = cache_stats("plan").entries;
  const CacheStatsDelta plan("plan");
  std::thread([&] {
    for (int i = 0; i < 5; ++i) (void)(a * a);
  }).join();
  CHECK(plan.hits() == 4);
  CHECK(plan.misses() == 1);
  CHECK(cache_stats("plan").entries == entries);
}

TEST_CASE_FIXTURE(FreshCaches,
                  "a failed call caches no plan, nor does any call with the caches off") {
  const Tensor a = empty({3, 4});
  CHECK(capture_error_message([&] { matmul(a, empty({5, 6})); }) ==
        "matmul: inner sizes differ: a is float32[3, 4], b is float32[5, 6]");
  CHECK(cache_stats("plan").entries == 0);
  set_cache_mode(CacheMode::Off);
  const CacheStatsDelta plan("plan");
  for (int i = 0; i < 3; ++i) a.zero_();
  CHECK(plan.misses() == 3);
  CHECK(cache_stats("plan").entries == 0);
}

TEST_CASE_FIXTURE(FreshCaches,
                  "verify mode catches a rule that depends on something outside its key") {
  static Index length = 2;
  static const Op& op =
      define_op("test_impure", "Depends on a global.")
          .input("x", "Any.")
          .shape([](const ShapeInference& shapes) { shapes.output().set({length}); })
          .kernel({.run = [](const KernelArgs& args) { args.output().zero_(); }});
  set_cache_mode(CacheMode::Verify);
  for (int i = 0; i < 2; ++i) CHECK(call(op, {ones(1)}).numel() == length);
  ++length;
  CHECK_THROWS_CONTAINING(call(op, {ones(1)}),
                          "test_impure: the 'plan' cache holds a result that differs");
}

TEST_CASE_FIXTURE(FreshCaches,
                  "a user's cached method is keyed on the signature and on its extras") {
  static int computed = 0;
  static const OpTable<double> weights("test_weight");
  static const CachedMethod<std::string, std::string, double, Device> label(
      "test_label", [](const Signature& call, const std::string& prefix, double factor, Device) {
        ++computed;
        return prefix + to_string(call.inputs()[0].dtype) +
               to_string(Scalar(factor * call.op().find_or(weights, 1)));
      });
  Op& op = find_op("tanh");
  const Tensor x = ones(2);
  CHECK(label(Signature(op, {x}), "a ", 2, kCPU) == "a float322");
  CHECK(label(Signature(op, {ones({7, 7})}), "a ", 2, kCPU) == "a float322");
  CHECK(computed == 1);
  CHECK(label(Signature(op, {x}), "b ", 2, kCPU) == "b float322");
  CHECK(label(Signature(op, {x}), "a ", 0.0, kCPU) == "a float320");
  CHECK(label(Signature(op, {x}), "a ", -0.0, kCPU) == "a float32-0");
  CHECK(label(Signature(op, {x.to(kInt8)}), "a ", 2, kCPU) == "a int82");
  CHECK(cache_stats("test_label").misses == 5);
  CHECK(cache_stats("test_label").hits == 1);

  op.set(weights, 4);
  CHECK(label(Signature(op, {x}), "a ", 2, kCPU) == "a float328");
  finalize(kCPU);
  CHECK(cache_stats("test_label").entries == 0);
  CHECK_THROWS_CONTAINING(cache_stats("no such"), "there is no cache named 'no such'");
}

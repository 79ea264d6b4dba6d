#include <rote/rote.h>

#include <algorithm>
#include <map>
#include <sstream>
#include <thread>

#include "tests/support/support.h"

using namespace rote;
using namespace rote::test;

namespace {

// Profiles `action`, starting from empty caches.
Profile run_profiled(const std::function<void()>& action, Spans spans = Spans::Without) {
  const ScopeExit mode = with_cache_mode(CacheMode::On);
  finalize(kCPU);
  const Profiler profiler;
  action();
  return profiler.profile(spans);
}

OpProfile find_op_profile(const Profile& profile, std::string_view op) {
  REQUIRE(std::ranges::count(profile.ops, op, &OpProfile::op) == 1);
  return *std::ranges::find(profile.ops, op, &OpProfile::op);
}

using Causes = std::map<std::string, std::uint64_t>;

Causes get_miss_causes(const Profile& profile, std::string_view op,
                       std::string_view cache = "plan") {
  Causes causes;
  for (const MissCause& cause : profile.causes) {
    if (cause.op == op && cause.cache == cache)
      causes[cause.field.empty() ? cause.cause : cause.text()] = cause.misses;
  }
  return causes;
}

bool has_finding(const Profile& profile, std::string_view problem, std::string_view remedy) {
  return std::ranges::any_of(profile.findings, [&](const Finding& finding) {
    return finding.problem.contains(problem) && finding.remedy.contains(remedy);
  });
}

}  // namespace

TEST_CASE("a profile's counts are exact and include finished threads") {
  const Tensor x = ones(4);
  std::vector<CacheStats> before;
  const Profile profile = run_profiled([&] {
    before = cache_stats();
    for (int i = 0; i < 10; ++i) x + x;
    std::vector<std::jthread> threads;
    threads.reserve(3);
    for (int t = 0; t < 3; ++t) {
      threads.emplace_back([&] {
        for (int i = 0; i < 1000; ++i) x + x;
      });
    }
  });
  CHECK(find_op_profile(profile, "add").calls == 3010);
  CHECK(find_op_profile(profile, "add").kernel == "vector");
  CHECK(profile.cache("plan").hits == 3006);
  CHECK(profile.cache("plan").miss_seconds > 0);
  CHECK(get_miss_causes(profile, "add") == Causes{{"first use", 1}, {"new thread", 3}});
  for (const CacheStats& earlier : before) {
    INFO(earlier.name);
    const CacheStats now = cache_stats(earlier.name);
    const LookupProfile seen = profile.cache(earlier.name);
    CHECK(seen.hits == now.hits - earlier.hits);
    CHECK(seen.misses == now.misses - earlier.misses);
    CHECK(seen.entries == now.entries);
    CHECK(seen.bytes == now.bytes);
  }
}

TEST_CASE("a profile names the field that keeps changing") {
  const nn::Sequential net(nn::Linear(6, 300), nn::ReLU(), nn::Linear(300, 2));
  const Profile batches = run_profiled([&] {
    for (Index batch = 2; batch < 189; ++batch) net(zeros({batch, 6})).sum().backward();
  });
  CHECK(get_miss_causes(batches, "linear").at("linear: input 0, extent 0 took 187 values") ==
        2 * 186);
  CHECK(has_finding(batches, "extent", "pad batches"));

  const Tensor x = ones({2, 2, 2});
  const Profile others = run_profiled([&] {
    for (const Index axis : {0, 1, 2}) x.sum(axis);
    for (const Dtype dtype : {kFloat32, kFloat64}) x.to(dtype).exp();
    for (const Tensor& view : {x, x.transpose(0, 1)}) view.sin();
    for (const Tensor& view : {x, x[0]}) view.cos();
    x.tanh();
    const ScopeExit threads = with_threads(get_num_threads() + 1);
    x.tanh();
  });
  CHECK(get_miss_causes(others, "sum").at("sum: attribute 'dim' took 3 values") == 2);
  CHECK(get_miss_causes(others, "exp").contains("exp: input 0, dtype took 2 values"));
  CHECK(get_miss_causes(others, "exp", "type").contains("exp: input 0, dtype took 2 values"));
  CHECK(get_miss_causes(others, "sin").contains("sin: input 0, stride 0 took 2 values"));
  CHECK(get_miss_causes(others, "cos").contains("cos: input 0, rank took 2 values"));
  CHECK(get_miss_causes(others, "tanh").contains("tanh: thread count took 2 values"));
  CHECK(others.findings.empty());
}

TEST_CASE("a profile attributes misses to eviction, finalize and disabled caches") {
  const Tensor x = ones(4);
  const auto repeat = [&](const std::function<void()>& between) {
    for (int i = 0; i < 20; ++i) x.exp(), x.sin(), between();
  };
  const Profile small = run_profiled([&] {
    const ScopeExit limits = with_cache_limits("plan", {.entries = 1});
    repeat([] {});
  });
  CHECK(get_miss_causes(small, "exp") == Causes{{"first use", 1}, {"eviction", 19}});
  CHECK(small.cache("plan").evictions == 39);
  CHECK(has_finding(small, "evicted", "set_cache_limits(\"plan\""));

  const Profile finalized = run_profiled([&] { repeat([] { finalize(kCPU); }); });
  CHECK(get_miss_causes(finalized, "exp") == Causes{{"first use", 1}, {"finalize", 19}});
  CHECK(finalized.cache("plan").invalidations == 40);
  CHECK(has_finding(finalized, "38 misses", "finalize once"));

  const Profile off = run_profiled([&] {
    const ScopeExit mode = with_cache_mode(CacheMode::Off);
    repeat([] {});
  });
  CHECK(get_miss_causes(off, "exp") == Causes{{"cache off", 20}});
}

TEST_CASE(
    "a profile shows fallbacks, layout copies, threads and failures, and counts each call once") {
  const Tensor sparse = eye(3).to_sparse_csr();
  const Tensor x = ones({5, 4});
  const Tensor large = ones(1 << 23);
  const Profile profile = run_profiled([&] {
    for (int i = 0; i < 3; ++i) sparse.softmax(1);
    x.t().cumsum(0);
    const ScopeExit threads = with_threads(2);
    large.neg();
    CHECK_THROWS_CONTAINING(x / ones(3), "div");
    const AutocastGuard narrow(kBFloat16);
    matmul(x, x.t());
  });
  CHECK(find_op_profile(profile, "softmax").calls == 3);
  CHECK(find_op_profile(profile, "softmax").kernel == "dense fallback");
  CHECK(has_finding(profile, "so 3 calls fell back", "to_dense"));
  CHECK(find_op_profile(profile, "cumsum").layout_copies > 0);
  CHECK(find_op_profile(profile, "cumsum").parallel_calls == 0);
  CHECK(find_op_profile(profile, "neg").parallel_calls == 1);
  CHECK(find_op_profile(profile, "neg").kernel_seconds > 0);
  CHECK(find_op_profile(profile, "div").kernel == "(failed)");
  CHECK(find_op_profile(profile, "matmul").calls == 1);
  CHECK(profile.memory.at(0).peak_bytes >= 2 * large.nbytes());
  CHECK(profile.memory.at(0).live_bytes >= large.nbytes());
}

TEST_CASE("sparse and vendor fallbacks have separate tables") {
  Profile profile;
  profile.fallbacks = {{"softmax", "csr float32", 3}, {"conv2d", "cuDNN: no engine: status 9", 2}};
  const std::vector<ProfileTable> tables = make_tables(profile);
  using Rows = std::vector<std::vector<std::string>>;
  REQUIRE(tables.size() == 2);
  CHECK(tables[0].title == "Sparse fallbacks");
  CHECK(tables[0].rows == Rows{{"softmax", "csr float32", "3"}});
  CHECK(tables[1].title == "Vendor fallbacks");
  CHECK(tables[1].rows == Rows{{"conv2d", "cuDNN", "no engine: status 9", "2"}});
}

TEST_CASE("scopes count the calls inside them, and their names are escaped") {
  const Tensor x = ones(4);
  const std::string name = "a\033[2J\n\xff \"é\"";
  const Profile profile = run_profiled(
      [&] {
        const ProfileScope outer(name);
        for (int i = 0; i < 3; ++i) {
          const ProfileScope inner("inner");
          x.exp();
        }
        x.sin();
      },
      Spans::With);
  REQUIRE(profile.scopes.size() == 2);
  const auto get_metrics = [](const ScopeProfile& scope) {
    return std::tuple(scope.name, scope.runs, scope.calls, scope.misses);
  };
  CHECK(get_metrics(profile.scopes[0]) == std::tuple(name, 1U, 4U, 2U));
  CHECK(get_metrics(profile.scopes[1]) == std::tuple("inner", 3U, 3U, 1U));
  CHECK(profile.spans.size() == 8);
  CHECK((std::ostringstream() << profile).str().find("a\\x1b[2J\\n\\xff \"é\"") !=
        std::string::npos);
}

TEST_CASE("a profile stays bounded, and loses no count") {
  const Tensor x = ones(4);
  const Profile profile = run_profiled(
      [&] {
        for (int i = 0; i < 70'000; ++i) {
          const ProfileScope scope("step " + std::to_string(i));
          x.neg();
        }
      },
      Spans::With);
  CHECK(profile.scopes.size() == 1025);
  CHECK(profile.scopes[0].name == "(others)");
  CHECK(profile.scopes[0].runs == 70'000 - 1024);
  CHECK(find_op_profile(profile, "neg").calls == 70'000);
  CHECK(profile.spans.size() == 1 << 17);
  CHECK(profile.timeline.size() <= 1024);
}

TEST_CASE("an interrupt stops the next call, once") {
  const Tensor x = ones(2);
  interrupt();
  std::thread([&] { x.exp(); }).join();
  CHECK_THROWS_AS(x.add_(1), Interrupted);
  CHECK_VALUES(x.add_(1), {2, 2});
  interrupt();
  CHECK(cancel_interrupt());
  CHECK(!cancel_interrupt());
}

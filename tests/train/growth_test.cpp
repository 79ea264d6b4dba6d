// Bookkeeping takes time that is linear in the number of tensors or modules.
#include <algorithm>
#include <ctime>
#include <thread>

#include "tests/support/support.h"

using namespace rote;
using namespace rote::test;

namespace {

// At 32 times the size, linear growth gives a ratio of 32 and quadratic growth one of 1,024.
void check_linear_growth(const std::function<void(int count)>& action) {
  const ScopeExit mode = with_cache_mode(CacheMode::On);
  const auto measure_cpu_time = [&](int count) {
    std::clock_t shortest = std::numeric_limits<std::clock_t>::max();
    for (int repetition = 0; repetition < 3; ++repetition) {
      const std::clock_t start = std::clock();
      action(count);
      shortest = std::min(shortest, std::clock() - start);
    }
    return std::max<std::clock_t>(shortest, 1);
  };
  CHECK(measure_cpu_time(32'000) < 250 * measure_cpu_time(1000));
}

NamedTensors make_numbered_tensors(int count) {
  NamedTensors tensors;
  for (int i = 0; i < count; ++i) tensors.emplace_back(std::to_string(i), tensor(i));
  return tensors;
}

int count_wrong_lookups(const NamedTensors& tensors) {
  return static_cast<int>(std::ranges::count_if(
      tensors, [&](const auto& entry) { return &tensors.at(entry.first) != &entry.second; }));
}

}  // namespace

TEST_CASE("looking up every name takes linear time") {
  check_linear_growth(
      [](int count) { CHECK(count_wrong_lookups(make_numbered_tensors(count)) == 0); });
}

TEST_CASE("lookups by name follow changes to the list, and may run concurrently") {
  NamedTensors tensors = make_numbered_tensors(100);
  const std::vector<std::function<void()>> changes = {
      [] {},
      [&] { tensors.emplace_back("appended", ones(1)); },
      [&] { std::ranges::reverse(tensors); },
      [&] { tensors[5].first = "renamed"; },
      [&] { tensors.erase(tensors.begin(), tensors.begin() + 50); },
      [&] { tensors = make_numbered_tensors(30); }};
  for (const auto& change : changes) {
    change();
    int concurrent_count = -1;
    std::jthread reader([&] { concurrent_count = count_wrong_lookups(tensors); });
    CHECK(count_wrong_lookups(tensors) == 0);
    reader.join();
    CHECK(concurrent_count == 0);
  }
  CHECK(!tensors.contains("40"));
  CHECK_THROWS_CONTAINING(tensors.at("appended"), "no tensor named 'appended'");
}

TEST_CASE("autograd::grad takes time that is linear in the number of inputs") {
  check_linear_growth([](int count) {
    Tensors inputs;
    Tensor sum = zeros({});
    while (std::ssize(inputs) < count) sum = sum + inputs.emplace_back(ones({})).requires_grad_();
    CHECK_VALUES(autograd::grad(sum, inputs).front(), 1);
  });
}

TEST_CASE("module containers take time that is linear in their size") {
  check_linear_growth([](int count) {
    const nn::ModuleList<nn::PReLU> list(count);
    nn::ModuleDict<nn::PReLU> dict;
    for (int i = 0; i < count; ++i) dict.insert(std::to_string(i), list[i]);
    for (int i = 0; i < count; ++i) dict[std::to_string(i)].eval();
    list.train();
    CHECK(list.load_state_dict(dict.state_dict()).missing_keys.empty());
  });
}

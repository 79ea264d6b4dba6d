#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <thread>

#include "tests/support/support.h"

using namespace rote;
using namespace rote::test;

namespace {

struct Tuning {
  const std::string path =
      std::filesystem::temp_directory_path() / ("rote-costs-" + std::to_string(getpid()));
  const ScopeExit threads = with_threads(2);
  const ScopeExit settings{[this] {
    set_parallelism(Parallelism::Auto);
    set_cost_measuring(true);
    std::filesystem::remove(path);
  }};

  void load(const std::string& text) const {
    std::ofstream(path + ".given") << text;
    const ScopeExit removed([&] { std::filesystem::remove(path + ".given"); });
    load_kernel_costs(path + ".given");
  }
};

int count_chunks(Cost& cost, Index items) {
  std::atomic<int> chunk_count = 0;
  parallel_for(cost, items, 1, [&](Index, Index) { ++chunk_count; });
  return chunk_count;
}

bool is_listed(const std::string& kernel) {
  return std::ranges::contains(kernel_costs(), kernel, &KernelCost::kernel);
}

}  // namespace

TEST_CASE_FIXTURE(Tuning, "the parallelism mode applies globally or to one dtype") {
  static Cost float32_cost("chosen", kFloat32);
  static Cost float64_cost("chosen", kFloat64);
  set_parallelism(Parallelism::Never);
  set_parallelism(Parallelism::Always, kFloat64);
  CHECK(count_chunks(float32_cost, 1 << 24) == 1);
  CHECK(count_chunks(float64_cost, 4096) == 2);
}

TEST_CASE_FIXTURE(Tuning, "costs are measured on use, unless measuring is off") {
  static Cost cost("measured", kFloat32);
  set_cost_measuring(false);
  CHECK(count_chunks(cost, 4096) == 1);
  CHECK(count_chunks(cost, 1 << 20) == 2);
  CHECK(!is_listed("measured"));
  set_cost_measuring(true);
  count_chunks(cost, 4096);
  CHECK(is_listed("measured"));
}

TEST_CASE_FIXTURE(Tuning, "slow warm-up runs do not determine a cost") {
  static Cost cost("warming up", kFloat32);
  for (int run = 0; run < 300; ++run) {
    parallel_for(cost, 4096, 1, [&](Index, Index) {
      if (run < 10) std::this_thread::sleep_for(std::chrono::milliseconds(20));
    });
  }
  CHECK(cost.nanoseconds_per_unit() * 4096 < 2e7);
}

TEST_CASE_FIXTURE(Tuning,
                  "a loaded cost table controls splitting, and round-trips through a file") {
  static Cost slow("slow", kFloat32);
  static Cost quick("quick", kFloat32);
  load(
      "\xEF\xBB\xBFkernel\tdtype\tns per unit\r\nslow\tfloat32\t100\r\n\r\nquick\tfloat32\t0.0001");
  CHECK(count_chunks(slow, 4096) == 2);
  CHECK(count_chunks(quick, 1 << 20) == 1);
  const std::string printed = (std::ostringstream() << kernel_costs()).str();
  save_kernel_costs(path);
  load("kernel\tdtype\tns per unit\nslow\tfloat32\t5\n");
  load_kernel_costs(path);
  CHECK((std::ostringstream() << kernel_costs()).str() == printed);
  const std::vector<KernelCost> costs = kernel_costs();
  CHECK_THROWS_CONTAINING(load("kernel\tdtype\tns per unit\nslow\tfloat32\t1\nquick\tfloat33\t1\n"),
                          "line 3");
  CHECK_THROWS_CONTAINING(load_kernel_costs(path + "/missing"), "cannot read");
  CHECK(kernel_costs() == costs);
}

TEST_CASE_FIXTURE(Tuning, "threads that share a target write repeated indices in order") {
  const ScopeExit three = with_threads(3);
  manual_seed(11);
  for (const Index width : {1, 31, 32, 300, 700}) {
    for (const Index slices : {1, 5, 130}) {
      CAPTURE(width);
      CAPTURE(slices);
      const Tensor target = randn({2, slices, width});
      const Tensor source = randn({2, 200, width});
      const Tensor index = randint(slices, {200});
      const Tensor sums = target.clone();
      const Tensor latest = target.clone();
      for (Index i = 0; i < 200; ++i) {
        sums.select(1, index[i].item<Index>()).add_(source.select(1, i));
        latest.select(1, index[i].item<Index>()).copy_(source.select(1, i));
      }
      set_parallelism(Parallelism::Always);
      CHECK(target.index_add(1, index, source).equal(sums));
      CHECK(target.index_copy(1, index, source).equal(latest));
      CHECK(target.scatter_add(1, index.view({200, 1}).expand_as(source), source).equal(sums));
    }
  }
}

TEST_CASE_FIXTURE(Tuning, "loops whose forks are timed cover their range, and stay split") {
  static Cost cost("timed forks", kFloat32);
  for (int run = 0; run < 2000; ++run) {
    std::atomic<Index> covered = 0;
    parallel_for(cost, 1 << 28, 1, [&](Index begin, Index end) { covered += end - begin; });
    REQUIRE(covered == 1 << 28);
  }
  CHECK(count_chunks(cost, 1 << 28) == 2);
}

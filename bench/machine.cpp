// Measures this machine's peak throughput, the CPU use of Rote's idle workers, and the profiler's
// overhead.
#include <algorithm>
#include <ctime>
#include <thread>

#include "examples/stopwatch.h"
#include "steps.h"

using namespace compat;

namespace {

// Returns the time of the fastest of several runs of `work` on all cores at once.
double best_seconds(const std::function<void(int thread)>& work) {
  double best = HUGE_VAL;
  for (int round = 0; round < 15; ++round) {
    const Stopwatch watch;
    {
      std::vector<std::jthread> threads;
      threads.reserve(tx::get_num_threads());
      for (int t = 0; t < tx::get_num_threads(); ++t) threads.emplace_back(work, t);
    }
    best = std::min(best, watch.seconds());
  }
  return best;
}

constexpr int kChains = 12;
constexpr int kIterations = 10'000'000;

// NOLINTBEGIN(bugprone-macro-parentheses)
#define MULTIPLY_ADD(isa, lanes, name)                                                          \
  [[gnu::target(isa)]] void name(int) {                                                         \
    using Vector = float __attribute__((vector_size(4 * (lanes))));                             \
    Vector sums[kChains] = {};                                                                  \
    const Vector factor = sums[0] + 0.5F;                                                       \
    for (int i = 0; i < kIterations; ++i) {                                                     \
      _Pragma("GCC unroll 12") for (Vector& sum : sums) asm volatile("vfmadd231ps %1, %1, %0" : \
                                                                     "+v"(sum) : "v"(factor));  \
    }                                                                                           \
  }
// NOLINTEND(bugprone-macro-parentheses)
MULTIPLY_ADD("avx512f", 16, multiply_add_16)
MULTIPLY_ADD("avx2,fma", 8, multiply_add_8)

double measure_peak_flops() {
  const bool is_wide = __builtin_cpu_supports("avx512f");
  return 2.0 * (is_wide ? 16 : 8) * kChains * kIterations * tx::get_num_threads() /
         best_seconds(is_wide ? multiply_add_16 : multiply_add_8);
}

double measure_copy_bandwidth() {
  constexpr int64_t kBytesPerThread = 1 << 27;
  const Tensor from = tx::ones({tx::get_num_threads(), kBytesPerThread}, tx::kUInt8),
               to = from.clone();
  return 2.0 * static_cast<double>(from.numel()) / best_seconds([&](int t) {
           std::copy_n(from.data_ptr<uint8_t>() + t * kBytesPerThread, kBytesPerThread,
                       to.data_ptr<uint8_t>() + t * kBytesPerThread);
         });
}

double measure_idle_cpu_use(const Step& step) {
  step();
  const std::clock_t start = std::clock();
  std::this_thread::sleep_for(std::chrono::milliseconds(500));
  return 2.0 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

// The median of many short pairs of runs, so that the machine's drift cancels.
double measure_profiling_overhead(const Step& step) {
  const auto seconds = [&] {
    for (int i = 0; i < 20; ++i) step();
    const Stopwatch watch;
    for (int i = 0; i < 100; ++i) step();
    return watch.seconds();
  };
  std::vector<double> ratios;
  for (int pair = 0; pair < 31; ++pair) {
    const double plain = seconds();
    const tx::Profiler profiler;
    ratios.push_back(seconds() / plain);
  }
  std::ranges::sort(ratios);
  return ratios[ratios.size() / 2] - 1;
}

}  // namespace

int main() {
  std::printf("float32 FMA peak           %6.0f GFLOP/s\n", measure_peak_flops() / 1e9);
  std::printf("memory, read and written   %6.1f GB/s\n", measure_copy_bandwidth() / 1e9);
  const Step mlp = mlp_step(128, 784, 256);
  const double overhead = measure_profiling_overhead(mlp), busy = measure_idle_cpu_use(mlp);
  std::printf("profiling step/mlp adds    %6.1f%%; the target is under 5%%\n", 100 * overhead);
  std::printf("idle workers take          %6.2f%% of a core; the target is under 1%%\n",
              100 * busy);
  return overhead < 0.05 && busy < 0.01 ? 0 : 1;
}

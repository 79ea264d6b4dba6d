#include <fmt/format.h>

#include "tools/shell/prelude.h"

namespace rote_shell {
namespace {

constexpr double kBudgetSeconds = 0.5;
// Long enough to make the clock's overhead negligible.
constexpr double kBatchSeconds = 0.002;

std::string format_duration(double seconds) {
  if (seconds >= 0.9995) return fmt::format("{:.2f} s", seconds);
  if (seconds >= 0.9995e-3) return fmt::format("{:.3g} ms", seconds * 1e3);
  if (seconds >= 0.9995e-6) return fmt::format("{:.3g} µs", seconds * 1e6);
  return fmt::format("{:.3g} ns", seconds * 1e9);
}

}  // namespace

void time_runs(void (*code)()) {
  const int gpu_count = rote::cuda::device_count();
  const auto now = [gpu_count] {
    for (int gpu = 0; gpu < gpu_count; ++gpu)
      rote::cuda::synchronize(rote::Device(rote::kCUDA, gpu));
    return std::chrono::steady_clock::now();
  };
  const auto measure_seconds = [&](int64_t runs) {
    const auto start = now();
    for (int64_t run = 0; run < runs; ++run) code();
    return std::chrono::duration<double>(now() - start).count();
  };

  // The first run fills the caches, so it is reported separately.
  const double first = measure_seconds(1);
  std::vector<double> seconds_per_run;
  int64_t batch = 1;
  int64_t runs = 0;
  for (double elapsed = first; elapsed < kBudgetSeconds;) {
    const double seconds = measure_seconds(batch);
    elapsed += seconds;
    runs += batch;
    if (seconds < kBatchSeconds) batch *= 2;
    else seconds_per_run.push_back(seconds / batch);
  }
  if (seconds_per_run.empty()) {
    std::cout << format_duration(first) << " (one run)\n";
    return;
  }
  std::ranges::sort(seconds_per_run);
  std::cout << fmt::format("{} per run (median of {} runs; the first took {})\n",
                           format_duration(seconds_per_run[seconds_per_run.size() / 2]), runs,
                           format_duration(first));
}

}  // namespace rote_shell

// Times every call at one size and at ten times that size, and lists those whose time grows faster
// than their job. Arguments are prefixes of the calls' names.
#include <chrono>
#include <cmath>
#include <print>

#include "growth_cases.h"
#include "harness.h"

using namespace compat;

namespace {

constexpr int64_t kSize = 4;
// Allows for operands that leave the caches. Quadratic growth gives 10.
constexpr double kMaxExcessGrowth = 5;

// The minimum of several runs, which a noisy host affects least.
double measure_seconds(const std::function<void()>& run) {
  using Clock = std::chrono::steady_clock;
  run();
  double seconds = HUGE_VAL;
  const Clock::time_point deadline = Clock::now() + std::chrono::milliseconds(30);
  for (int count = 0; count < 5 || Clock::now() < deadline; ++count) {
    const Clock::time_point start = Clock::now();
    run();
    if (get_device().is_cuda()) tx::cuda::synchronize();
    seconds = std::min(seconds, std::chrono::duration<double>(Clock::now() - start).count());
  }
  return seconds;
}

}  // namespace

int main(int argc, char** argv) try {
  const Harness harness(argc, argv);
  // With more threads, only the larger size would be parallel, which hides growth.
  tx::set_num_threads(1);
  int call_count = 0;
  int failure_count = 0;
  const auto check_growth = [&](const GrowthCase& growth_case, bool is_one_row) {
    if (!harness.selected(growth_case.name)) return;
    const auto measure_at_size = [&](int64_t size) {
      Operands operands = growth_case.make_operands(size);
      for (Tensor& operand : operands) operand = operand.to(get_device());
      Tensor result;
      const double seconds = measure_seconds([&] {
        result = is_one_row ? growth_case.run(operands) : run_with_gradient(growth_case, operands);
      });
      return std::pair(seconds, std::max<int64_t>(result.numel(), 1));
    };
    const auto [small_seconds, small_numel] = measure_at_size(kSize);
    const auto [large_seconds, large_numel] = measure_at_size(10 * kSize);
    // A result such as a square matrix grows faster than the operands.
    const double job_growth =
        is_one_row ? 1 : std::max(10.0, static_cast<double>(large_numel) / small_numel);
    ++call_count;
    if (large_seconds <= small_seconds * job_growth * kMaxExcessGrowth) return;
    ++failure_count;
    std::println("{}: {} to {}, for {} times the job", growth_case.name,
                 tx::seconds_text(small_seconds), tx::seconds_text(large_seconds), job_growth);
  };
  for (const Call& call : all_calls()) check_growth(make_growth_case(call), false);
  for (const GrowthCase& growth_case : get_long_window_cases()) check_growth(growth_case, false);
  for (const GrowthCase& growth_case : get_broadcast_batch_cases())
    check_growth(growth_case, false);
  for (const GrowthCase& growth_case : get_one_row_cases()) check_growth(growth_case, true);
  std::println("{} of {} calls grow over {} times as fast as their job.", failure_count, call_count,
               kMaxExcessGrowth);
  return failure_count > 0 ? 1 : 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

// Chooses between serial and parallel execution from measured times.
#include <algorithm>
#include <bit>
#include <chrono>
#include <thread>

#include "backends/cpu/runtime/arena.h"
#include "backends/cpu/runtime/cost_table.h"
#include "base/fail.h"
#include "base/log.h"

namespace rote {
namespace {

// Roughly the cost of an in-cache addition, and of a fork-join with warm workers.
constexpr double kDefaultNanosecondsPerUnit = 0.15;
constexpr double kDefaultForkAndJoin = 2000;
constexpr std::int64_t kUnitsPerSample = 1 << 15;
constexpr std::int64_t kAlwaysParallel = 1 << 21;

using Clock = std::chrono::steady_clock;

double nanoseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::nano>(Clock::now() - start).count();
}

// Estimates the fork-join overhead as twice the median latency until a worker starts on a real
// loop. It is tracked continuously, since it doubles when threads migrate to cores that share no
// cache.
class ForkAndJoin {
 public:
  static double nanoseconds() { return estimate_.load(std::memory_order_relaxed); }

  static void run_parallel_chunks(std::int64_t items, int chunk_count, RangeBody body) {
    static constinit thread_local unsigned loop_count = 0;
    // The period is prime, so that every loop of a repeated training step gets sampled.
    const bool is_due = ++loop_count % 17 == 0;
    if (is_due && chunk_count > 1) return run_timed(items, chunk_count, body);
    // Serial runs yield no measurements, so a high estimate must decay by itself.
    if (is_due && nanoseconds() > kDefaultForkAndJoin) scale(0.9998);
    cpu::run_parallel_chunks(items, chunk_count, body);
  }

 private:
  static void run_timed(std::int64_t items, int chunk_count, RangeBody body) {
    const std::thread::id caller = std::this_thread::get_id();
    const Clock::time_point start = Clock::now();
    std::atomic<double> first_latency = 0;
    const auto timed = [&](std::int64_t begin, std::int64_t end) {
      double none = 0;
      if (std::this_thread::get_id() != caller)
        first_latency.compare_exchange_strong(none, nanoseconds_since(start));
      body(begin, end);
    };
    cpu::run_parallel_chunks(items, chunk_count, RangeBody(timed));
    if (first_latency > 0) scale(2 * first_latency > nanoseconds() ? 1.05 : 1 / 1.05);
  }

  static void scale(double factor) {
    estimate_.store(std::clamp(nanoseconds() * factor, 1500.0, 8000.0), std::memory_order_relaxed);
  }

  alignas(64) static inline constinit std::atomic<double> estimate_{kDefaultForkAndJoin};
};

}  // namespace

// Samples with exponential backoff, and the minimum time is kept. The first runs alone would
// mislead: throughout the first training step they are dominated by page faults.
bool Cost::is_due_for_sample() {
  const int done = runs_.load(std::memory_order_relaxed);
  if (done >= CostTable::kLastTimedRun) return false;
  runs_.store(done + 1, std::memory_order_relaxed);
  return done < 4 || std::has_single_bit(static_cast<unsigned>(done + 1));
}

// Times the first items of the real work, and returns the number of items processed.
std::int64_t Cost::sample(std::int64_t items, std::int64_t units_per_item, RangeBody body) {
  const std::int64_t count = std::min(items, ceil_div(kUnitsPerSample, units_per_item));
  const Clock::time_point start = Clock::now();
  cpu::run_parallel_chunks(count, 1, body);
  const double per_unit = nanoseconds_since(start) / static_cast<double>(count * units_per_item);
  const double best = nanoseconds_per_unit();
  if (best == 0 || per_unit < best) nanoseconds_ = per_unit;
  if ((best == 0 || per_unit < best / 2) && logging::enabled(logging::Level::Info)) {
    logging::write(logging::Level::Info,
                   formatted("tuned {} on {}: {:.3f} ns per unit", kernel_, dtype_, per_unit));
  }
  return count;
}

void Cost::run(std::int64_t items, std::int64_t units_per_item, RangeBody body) {
  const int threads = cpu::get_available_threads();
  const Parallelism choice = CostTable::parallelism(dtype_);
  if (threads == 1 || choice == Parallelism::Never) {
    body(0, items);
    return;
  }
  if (choice == Parallelism::Always) {
    cpu::run_parallel_chunks(items, static_cast<int>(std::min<std::int64_t>(items, threads)), body);
    return;
  }
  if (!is_registered_.load(std::memory_order_relaxed)) CostTable::register_cost(*this);
  const bool is_huge = items * units_per_item >= kAlwaysParallel;
  const bool measures = CostTable::measures();
  const std::int64_t done =
      !is_huge && measures && is_due_for_sample() ? sample(items, units_per_item, body) : 0;
  const std::int64_t remaining = items - done;
  if (remaining == 0) return;
  // With p chunks the time is overhead + total / p; each extra chunk must save more than it costs.
  const double total =
      static_cast<double>(remaining * units_per_item) *
      (nanoseconds_per_unit() > 0 ? nanoseconds_per_unit() : kDefaultNanosecondsPerUnit);
  const double useful_threads = std::min<double>(
      threads, total / (measures ? ForkAndJoin::nanoseconds() : kDefaultForkAndJoin));
  const auto chunk_count =
      static_cast<int>(std::min(remaining, static_cast<std::int64_t>(useful_threads)));
  const auto run_remaining = [&](std::int64_t begin, std::int64_t end) {
    body(done + begin, done + end);
  };
  (measures ? ForkAndJoin::run_parallel_chunks : cpu::run_parallel_chunks)(
      remaining, chunk_count, RangeBody(run_remaining));
}

}  // namespace rote

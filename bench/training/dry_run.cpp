// usage: dry_run eager|captured BOUNDS.tsv [MODEL...]
// Counts the work of one steady-state training step on CUDA, and fails if it exceeds a bound.
#include <rote/extend.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <format>
#include <fstream>
#include <map>
#include <sstream>

#include "bench/training/emulated_models.h"

using namespace rote;
using namespace training;

namespace {

using Clock = std::chrono::steady_clock;
using Milliseconds = std::chrono::duration<double, std::milli>;

constexpr int kCompileSteps = 3;

constexpr const char* kLegend =
    R"(These are counts from the CUDA emulator, not GPU times: no kernel ran. For one step:
  launches  kernels, vendor calls and copies; a vendor call may run several kernels
  GB        each kernel's operands, counted once each, and twice for an output that is added to
  syncs     waits of the host for the GPU
  peak MiB  the most memory in tensors and workspaces; `pool MiB` includes the pool's free blocks
  host ms   this CPU's time in Rote and the emulator, without a real driver's cost; by op, it
            includes the time since the previous kernel
)";

struct Counts {
  long calls = 0;
  long launches = 0;
  double gigabytes = 0;
  long synchronizations = 0;
  std::size_t peak_bytes = 0;
  Milliseconds host_time = {};

  void add(const Counts& other) {
    calls += other.calls;
    launches += other.launches;
    gigabytes += other.gigabytes;
    synchronizations += other.synchronizations;
    peak_bytes = std::max(peak_bytes, other.peak_bytes);
    host_time += other.host_time;
  }
};

// An expanded operand has fewer elements in memory than in its shape.
double count_bytes(const Tensor& operand) {
  if (!operand.defined() || !operand.is_cuda()) return 0;
  std::size_t bytes = operand.element_size();
  for (int64_t axis = 0; axis < operand.dim(); ++axis) {
    if (operand.stride(axis) != 0) bytes *= operand.size(axis);
  }
  return static_cast<double>(bytes);
}

double count_operand_bytes(const KernelArgs& args) {
  double bytes = 0;
  for (std::size_t i = 0; i < args.input_count(); ++i) bytes += count_bytes(args.input(i));
  for (std::size_t o = 0; o < args.output_count(); ++o) {
    if (args.request(o) != WriteRequest::Skip)
      bytes += count_bytes(args.output(o)) * (args.adds(o) ? 2 : 1);
  }
  return bytes;
}

// Splits the increments of the emulator's counters between a step's ops.
class StepCounter final : public DispatchMode {
 public:
  explicit StepCounter(const cuda_emulator::Control& emulator) : emulator_(emulator) {}

  /// By op and kernel.
  std::map<std::string, Counts> count_step(const Step& step) {
    take_increments();
    const DispatchModeGuard mode_guard(*this);
    step();
    by_op_["(outside kernels)"].add(take_increments());
    return std::move(by_op_);
  }

 private:
  bool allows_deferral() const override { return true; }

  Counts take_increments() {
    const Clock::time_point now = Clock::now();
    return {
        .launches = emulator_.launches - std::exchange(launch_count_, emulator_.launches),
        .synchronizations = emulator_.host_waits - std::exchange(wait_count_, emulator_.host_waits),
        .host_time = now - std::exchange(time_, now)};
  }

  // A kernel that only calls other ops has no traffic of its own.
  void run_kernel(const KernelCall& launch, const std::function<void()>& redispatch) override {
    Counts counts = {.calls = 1};
    Counts earlier = take_increments();
    counts.host_time = std::exchange(earlier.host_time, {});
    (enclosing_ != nullptr ? *enclosing_ : by_op_["(outside kernels)"]).add(earlier);
    counts.peak_bytes = memory_stats(kCUDA).live_bytes;

    Counts* const enclosing = std::exchange(enclosing_, &counts);
    time_ = Clock::now();
    redispatch();
    counts.add(take_increments());
    enclosing_ = enclosing;

    if (counts.launches > 0) counts.gigabytes = count_operand_bytes(launch.args) / 1e9;
    by_op_[launch.op.name() + " [" + (launch.device.is_cpu() ? "on the CPU" : launch.kernel.name) +
           "]"]
        .add(counts);
    time_ = Clock::now();
  }

  const cuda_emulator::Control& emulator_;
  std::map<std::string, Counts> by_op_;
  Counts* enclosing_ = nullptr;
  long launch_count_ = 0;
  long wait_count_ = 0;
  Clock::time_point time_;
};

void print_header(const char* title) {
  std::printf("\n%-44s %6s %9s %9s %6s %9s %8s", title, "calls", "launches", "GB", "syncs",
              "peak MiB", "host ms");
}

void print_row(const std::string& name, const Counts& counts) {
  std::printf("\n  %-42s %6ld %9ld %9.3f %6ld %9zu %8.2f", name.c_str(), counts.calls,
              counts.launches, counts.gigabytes, counts.synchronizations, counts.peak_bytes >> 20,
              counts.host_time.count());
}

/// Returns the sum over all ops.
Counts print_ops(const std::string& model, const std::map<std::string, Counts>& by_op) {
  std::vector<std::pair<std::string, Counts>> rows(by_op.begin(), by_op.end());
  std::ranges::stable_sort(rows, std::greater(),
                           [](const auto& row) { return row.second.gigabytes; });
  print_header(model.c_str());
  Counts total;
  for (const auto& [op, counts] : rows) {
    if (counts.calls + counts.launches + counts.synchronizations > 0) print_row(op, counts);
    total.add(counts);
  }
  print_row("total", total);
  std::printf("\n");
  return total;
}

struct Bounds {
  double launches;
  double gigabytes;
  double synchronizations;
};

Bounds read_bounds(const std::string& path, const std::string& model) {
  std::ifstream file(path);
  if (!file) throw Error("cannot read the bounds file '" + path + "'");
  for (std::string line; std::getline(file, line);) {
    std::istringstream fields(line);
    std::string field;
    if (!(fields >> field) || field != model) continue;
    const auto read_bound = [&] {
      if (fields >> field && field == "-") return HUGE_VAL;
      char* end = nullptr;
      const double bound = std::strtod(field.c_str(), &end);
      if (!fields || *end != '\0' || !(bound >= 0))
        throw Error(std::format("{}: expected a model and three non-negative bounds, got '{}'",
                                path, line));
      return bound;
    };
    return {read_bound(), read_bound(), read_bound()};
  }
  throw Error(path + " has no bounds for the model '" + model + "'");
}

struct ModelResult {
  std::string model;
  Bounds bounds;
  Counts total = {};
  std::size_t pool_bytes = 0;
};

/// Returns whether all of the model's bounds hold.
bool print_summary(const ModelResult& result) {
  const auto& [model, bounds, total, pool_bytes] = result;
  print_row(model, total);
  std::printf(" %9zu", pool_bytes >> 20);
  bool is_within_bounds = true;
  const auto check_bound = [&](double count, double bound, const char* unit) {
    if (count <= bound) return;
    std::printf("  EXCEEDS %g %s", bound, unit);
    is_within_bounds = false;
  };
  check_bound(static_cast<double>(total.launches), bounds.launches, "launches");
  check_bound(total.gigabytes, bounds.gigabytes, "GB");
  check_bound(static_cast<double>(total.synchronizations), bounds.synchronizations, "syncs");
  return is_within_bounds;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string mode = argc > 2 ? argv[1] : "";
  if (mode != "eager" && mode != "captured")
    throw Error("usage: dry_run eager|captured BOUNDS.tsv [MODEL...]");
  std::vector<ModelResult> results;
  for (const std::string& model : select_models({argv + 3, argv + argc}))
    results.push_back({model, read_bounds(argv[2], model)});
  const cuda_emulator::Control& emulator = start_dry_run();
  std::fputs(kLegend, stdout);
  for (ModelResult& result : results) {
    Step step = make_warm_model(result.model);
    if (mode == "captured") {
      step = capture(step);
      for (int i = 0; i < kCompileSteps; ++i) step();
    }
    result.total = print_ops(result.model, StepCounter(emulator).count_step(step));
    const MemoryStats memory = memory_stats(kCUDA);
    result.pool_bytes = memory.live_bytes + memory.pooled_bytes;
  }
  print_header("counts per step, not GPU times");
  std::printf(" %9s", "pool MiB");
  bool has_passed = emulator.violations.empty();
  for (const ModelResult& result : results) has_passed &= print_summary(result);
  std::printf("\n");
  for (const std::string& violation : emulator.violations)
    std::printf("violation: %s\n", violation.c_str());
  return has_passed ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  for (const std::string& violation : emulator_control()->violations)
    std::fprintf(stderr, "violation: %s\n", violation.c_str());
  return 1;
}

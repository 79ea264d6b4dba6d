#include "backends/cpu/runtime/cost_table.h"

#include <unistd.h>

#include <array>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>

#include "base/fail.h"
#include "base/threads.h"
#include "runtime/registry/attribute_text.h"

namespace rote {
namespace {

constexpr std::string_view kHeaderLine = "kernel\tdtype\tns per unit";

constinit std::array<std::atomic<Parallelism>, kDtypeCount> choices = {};
constinit std::atomic<bool> measuring{true};

struct Entry {
  std::vector<Cost*> costs;
  double loaded = 0;
};

struct Entries {
  std::mutex mutex;
  std::map<std::pair<std::string, Dtype>, Entry> by_kernel;
};

Entries& entries() {
  static auto* const instance = new Entries;
  return *instance;
}

std::optional<KernelCost> parse_line(std::string_view line) {
  const std::size_t first = line.find('\t');
  const std::size_t second = line.rfind('\t');
  std::optional<Dtype> dtype;
  double nanoseconds = 0;
  if (first == second ||
      !detail::Text<std::optional<Dtype>>::read(
          detail::trim_whitespace(line.substr(first, second - first)), {}, dtype) ||
      !dtype ||
      !detail::Text<double>::read(detail::trim_whitespace(line.substr(second)), {}, nanoseconds) ||
      nanoseconds <= 0 || !std::isfinite(nanoseconds))
    return std::nullopt;
  return KernelCost{std::string(detail::trim_whitespace(line.substr(0, first))), *dtype,
                    nanoseconds};
}

}  // namespace

Parallelism CostTable::parallelism(Dtype dtype) {
  return choices[static_cast<std::size_t>(dtype)].load(std::memory_order_relaxed);
}

bool CostTable::measures() { return measuring.load(std::memory_order_relaxed); }

void CostTable::freeze_cost(Cost& cost, double nanoseconds) {
  cost.nanoseconds_ = nanoseconds;
  cost.runs_ = kLastTimedRun;
}

void CostTable::register_cost(Cost& cost) {
  const detail::InlineCallScope call_scope;
  const std::scoped_lock lock(entries().mutex);
  if (cost.is_registered_.exchange(true)) return;
  Entry& entry = entries().by_kernel[{std::string(cost.kernel_), cost.dtype_}];
  entry.costs.push_back(&cost);
  if (entry.loaded > 0) freeze_cost(cost, entry.loaded);
}

std::vector<KernelCost> CostTable::get_known_costs() {
  const detail::InlineCallScope call_scope;
  const std::scoped_lock lock(entries().mutex);
  std::vector<KernelCost> costs;
  for (const auto& [name, entry] : entries().by_kernel) {
    double nanoseconds = entry.loaded;
    for (const Cost* cost : entry.costs)
      nanoseconds = std::max(nanoseconds, cost->nanoseconds_per_unit());
    if (nanoseconds > 0) costs.push_back({name.first, name.second, nanoseconds});
  }
  return costs;
}

void CostTable::assign(const std::vector<KernelCost>& costs) {
  const detail::InlineCallScope call_scope;
  const std::scoped_lock lock(entries().mutex);
  for (const auto& [kernel, dtype, nanoseconds] : costs) {
    Entry& entry = entries().by_kernel[{kernel, dtype}];
    entry.loaded = nanoseconds;
    for (Cost* cost : entry.costs) freeze_cost(*cost, nanoseconds);
  }
}

void set_parallelism(Parallelism choice, std::optional<Dtype> dtype) {
  for (std::size_t i = 0; i < kDtypeCount; ++i) {
    if (!dtype || *dtype == static_cast<Dtype>(i)) choices[i] = choice;
  }
}

void set_cost_measuring(bool on) { measuring = on; }

std::vector<KernelCost> kernel_costs() { return CostTable::get_known_costs(); }

std::ostream& operator<<(std::ostream& out, const std::vector<KernelCost>& costs) {
  out << kHeaderLine << '\n';
  for (const auto& [kernel, dtype, nanoseconds] : costs)
    out << formatted("{}\t{}\t{:.4g}\n", kernel, dtype, nanoseconds);
  return out;
}

void save_kernel_costs(const std::string& path) {
  const std::string temp_path = formatted("{}.{}.part", path, getpid());
  std::ofstream file(temp_path);
  file << kernel_costs();
  file.close();
  std::error_code error;
  if (file) std::filesystem::rename(temp_path, path, error);
  if (file && !error) return;
  std::filesystem::remove(temp_path, error);
  fail("save_kernel_costs: cannot write '{}'", path);
}

void load_kernel_costs(const std::string& path) {
  constexpr std::uintmax_t kMaxBytes = 1 << 20;
  std::error_code error;
  const std::uintmax_t bytes = std::filesystem::file_size(path, error);
  std::ifstream file(path);
  if (error || !file) fail("load_kernel_costs: cannot read '{}'", path);
  std::string line;
  // The header line may follow a byte-order mark.
  if (bytes > kMaxBytes || !std::getline(file, line) ||
      !detail::trim_whitespace(line).ends_with(kHeaderLine))
    fail("load_kernel_costs: '{}' is not a table of kernel costs of at most 1 MiB", path);
  std::vector<KernelCost> costs;
  for (int line_number = 2; std::getline(file, line); ++line_number) {
    if (detail::trim_whitespace(line).empty()) continue;
    const std::optional<KernelCost> cost = parse_line(detail::trim_whitespace(line));
    if (!cost)
      fail(
          "load_kernel_costs: line {} of '{}' must have three tab-separated fields: a kernel, "
          "a dtype and a positive number",
          line_number, path);
    costs.push_back(*cost);
  }
  CostTable::assign(costs);
}

}  // namespace rote

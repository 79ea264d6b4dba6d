#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <ostream>

#include "reports.h"

namespace cache_stats {
namespace {

using rote::Profile;
using rote::ProfileTable;
using rote::seconds_text;

constexpr std::size_t kMaxRows = 12;

struct Cost {
  std::uint64_t count = 0;
  double seconds = 0;
};
using Costs = std::map<std::string, Cost>;

std::string format_change(double before, double after) {
  if (before == after) return "0%";
  return before == 0 ? "new" : fmt::format("{:+.0f}%", 100 * (after / before - 1));
}

ProfileTable compare_totals(const Profile& before, const Profile& after) {
  ProfileTable table = {"Whole run", 1, {"", "before", "after", "change"}};
  const auto add = [&](std::string name, const auto& get_metric, const auto& format_metric) {
    table.rows.push_back({std::move(name), format_metric(get_metric(before)),
                          format_metric(get_metric(after)),
                          format_change(static_cast<double>(get_metric(before)),
                                        static_cast<double>(get_metric(after)))});
  };
  const auto count = [](std::uint64_t number) { return std::to_string(number); };
  add("time", [](const Profile& run) { return run.seconds; }, seconds_text);
  add(
      "plan hit rate", [](const Profile& run) { return run.cache("plan").hit_rate(); },
      [](double rate) { return fmt::format("{:.2f}%", 100 * rate); });
  add("plan misses", [](const Profile& run) { return run.cache("plan").misses; }, count);
  add("miss time", [](const Profile& run) { return run.cache("plan").miss_seconds; }, seconds_text);
  add(
      "peak memory",
      [](const Profile& run) {
        std::uint64_t bytes = 0;
        for (const rote::MemoryProfile& device : run.memory) bytes += device.peak_bytes;
        return bytes;
      },
      rote::bytes_text);
  return table;
}

// Rows are sorted by the absolute change in time, largest first.
template <class GetCosts>
ProfileTable compare_costs(std::string title, const std::string& count_label, const Profile& before,
                           const Profile& after, const GetCosts& get_costs) {
  std::map<std::string, std::array<Cost, 2>> costs_by_name;
  for (const auto& [name, cost] : get_costs(before)) costs_by_name[name][0] = cost;
  for (const auto& [name, cost] : get_costs(after)) costs_by_name[name][1] = cost;
  std::vector<std::pair<std::string, std::array<Cost, 2>>> rows(costs_by_name.begin(),
                                                                costs_by_name.end());
  std::ranges::stable_sort(rows, std::greater(), [](const auto& row) {
    return std::abs(row.second[1].seconds - row.second[0].seconds);
  });
  ProfileTable table = {std::move(title),
                        1,
                        {"", count_label + " before", "after", "time before", "after", "change"}};
  for (const auto& [name, costs] : rows) {
    if (table.rows.size() == kMaxRows) break;
    table.rows.push_back({name, std::to_string(costs[0].count), std::to_string(costs[1].count),
                          seconds_text(costs[0].seconds), seconds_text(costs[1].seconds),
                          format_change(costs[0].seconds, costs[1].seconds)});
  }
  table.omitted_rows = rows.size() - table.rows.size();
  return table;
}

void add(Cost& total, std::uint64_t count, double seconds) {
  total = {total.count + count, total.seconds + seconds};
}

}  // namespace

void print_comparison(std::ostream& out, const Profile& before, const Profile& after) {
  out << compare_totals(before, after);
  const ProfileTable tables[] = {
      compare_costs("Ops", "calls", before, after,
                    [](const Profile& run) {
                      Costs costs;
                      for (const rote::OpProfile& op : run.ops)
                        add(costs[op.op], op.calls, op.dispatch_seconds + op.kernel_seconds);
                      return costs;
                    }),
      compare_costs("Misses", "misses", before, after,
                    [](const Profile& run) {
                      Costs costs;
                      for (const rote::MissCause& cause : run.causes)
                        add(costs[fmt::format("{}, {}: {}", cause.cache, cause.op,
                                              cause.field.empty() ? cause.cause : cause.field)],
                            cause.misses, cause.seconds);
                      return costs;
                    }),
      compare_costs("Scopes", "runs", before, after, [](const Profile& run) {
        Costs costs;
        for (const rote::ScopeProfile& scope : run.scopes)
          add(costs[scope.name], scope.runs, scope.seconds);
        return costs;
      })};
  for (const ProfileTable& table : tables) {
    if (!table.rows.empty()) out << '\n' << table;
  }
}

}  // namespace cache_stats

// Formats a profile as text tables.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ostream>

#include "base/fail.h"
#include "cache/fallbacks.h"
#include "rote/profile.h"

namespace rote {
namespace {

using Cells = std::vector<std::string>;
using std::to_string;

// Escapes control characters and invalid UTF-8, so that a name cannot inject terminal sequences.
std::string escape_text(std::string_view text) {
  std::string escaped = fmt::format("{:?}", text);
  std::string plain;
  for (std::size_t i = 1; i + 1 < escaped.size(); ++i) {
    if (escaped[i] == '\\' && (escaped[i + 1] == '"' || escaped[i + 1] == '\\')) ++i;
    plain += escaped[i];
  }
  return plain;
}

std::size_t get_display_width(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; });
}

Cells lookup_cells(Cells cells, const LookupProfile& row) {
  cells.insert(cells.end(),
               {row.hits + row.misses == 0 ? "-" : formatted("{:.2f}%", 100 * row.hit_rate()),
                to_string(row.hits), to_string(row.misses), to_string(row.evictions),
                to_string(row.invalidations), to_string(row.entries), bytes_text(row.bytes),
                seconds_text(row.miss_seconds)});
  return cells;
}

Cells lookup_header(Cells cells) {
  cells.insert(cells.end(), {"hit rate", "hits", "misses", "evicted", "invalidated", "entries",
                             "bytes", "miss time"});
  return cells;
}

std::string threads_text(const OpProfile& op) {
  if (op.device != "cpu") return "-";
  if (op.parallel_calls == 0) return "serial";
  if (op.parallel_calls == op.calls) return "parallel";
  return formatted("{}% parallel", 100 * op.parallel_calls / op.calls);
}

}  // namespace

std::string seconds_text(double seconds) {
  constexpr const char* kUnits[] = {"s", "ms", "µs", "ns"};
  std::size_t unit = 0;
  for (; std::abs(seconds) < 0.9995 && seconds != 0 && unit < 3; ++unit) seconds *= 1000;
  return formatted("{:.{}f} {}", seconds,
                   std::abs(seconds) < 9.995   ? 2
                   : std::abs(seconds) < 99.95 ? 1
                                               : 0,
                   kUnits[unit]);
}

std::string bytes_text(std::uint64_t bytes) {
  constexpr const char* kUnits[] = {"B", "KiB", "MiB", "GiB", "TiB"};
  auto amount = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; amount >= 1024 && unit < 4; ++unit) amount /= 1024;
  return formatted("{:.{}f} {}", amount, unit > 0 && amount < 100 ? 1 : 0, kUnits[unit]);
}

std::vector<ProfileTable> make_tables(const Profile& profile, std::size_t max_rows) {
  std::vector<ProfileTable> tables;
  const auto add = [&](ProfileTable table, const auto& list, const auto& format_row) {
    for (const auto& row : list) {
      if (table.rows.size() < max_rows) table.rows.push_back(format_row(row));
      else ++table.omitted_rows;
    }
    if (!table.rows.empty()) tables.push_back(std::move(table));
  };
  std::vector<LookupProfile> used = profile.caches;
  std::erase_if(used, [](const LookupProfile& cache) { return cache.hits + cache.misses == 0; });
  add({"Caches", 1, lookup_header({"cache"})}, used,
      [](const LookupProfile& row) { return lookup_cells({row.name}, row); });
  add({"Lookups by op", 2, lookup_header({"op", "cache"})}, profile.lookups,
      [](const LookupProfile& row) { return lookup_cells({row.op, row.name}, row); });
  add({"Miss causes", 2, {"cause", "cache", "misses", "time"}}, profile.causes,
      [](const MissCause& row) -> Cells {
        return {row.text(), row.cache, to_string(row.misses), seconds_text(row.seconds)};
      });
  add({"Ops",
       4,
       {"op", "kernel", "device", "threads", "calls", "in dispatch", "in kernel", "layout copies"}},
      profile.ops, [](const OpProfile& row) -> Cells {
        return {row.op,
                row.kernel,
                row.device,
                threads_text(row),
                to_string(row.calls),
                seconds_text(row.dispatch_seconds),
                seconds_text(row.kernel_seconds),
                to_string(row.layout_copies)};
      });
  std::vector<Cells> sparse_fallbacks;
  std::vector<Cells> vendor_fallbacks;
  for (const auto& [op, signature, calls] : profile.fallbacks) {
    if (const auto cause = detail::parse_vendor_cause(signature))
      vendor_fallbacks.push_back({op, cause->library, cause->reason, to_string(calls)});
    else sparse_fallbacks.push_back({op, signature, to_string(calls)});
  }
  add({"Sparse fallbacks", 2, {"op", "operands", "calls"}}, sparse_fallbacks, std::identity());
  add({"Vendor fallbacks", 3, {"op", "library", "reason", "calls"}}, vendor_fallbacks,
      std::identity());
  add({"Scopes", 1, {"scope", "runs", "time", "calls", "plan misses"}}, profile.scopes,
      [](const ScopeProfile& row) -> Cells {
        return {row.name, to_string(row.runs), seconds_text(row.seconds), to_string(row.calls),
                to_string(row.misses)};
      });
  add({"Traces",
       3,
       {"starts at", "ends at", "device", "runs", "kernels per run", "after compiling",
        "compilations", "compile time"}},
      profile.traces, [](const TraceProfile& row) -> Cells {
        const auto format_mean = [&](std::uint64_t count) {
          return formatted("{:.1f}", static_cast<double>(count) / static_cast<double>(row.runs));
        };
        return {row.first_op,
                row.end,
                row.device,
                to_string(row.runs),
                format_mean(row.recorded_kernels),
                format_mean(row.launched_kernels),
                to_string(row.compilations),
                seconds_text(row.compile_seconds)};
      });
  add({"Memory", 1, {"device", "live", "pooled", "peak"}}, profile.memory,
      [](const MemoryProfile& row) -> Cells {
        return {row.device, bytes_text(row.live_bytes), bytes_text(row.pooled_bytes),
                bytes_text(row.peak_bytes)};
      });
  return tables;
}

std::ostream& operator<<(std::ostream& out, const ProfileTable& table) {
  std::vector<Cells> lines = {table.header};
  lines.insert(lines.end(), table.rows.begin(), table.rows.end());
  std::vector<std::size_t> widths;
  for (Cells& line : lines) {
    widths.resize(std::max(widths.size(), line.size()));
    for (std::size_t i = 0; i < line.size(); ++i) {
      line[i] = escape_text(line[i]);
      widths[i] = std::max(widths[i], get_display_width(line[i]));
    }
  }
  out << escape_text(table.title) << '\n';
  for (const Cells& line : lines) {
    for (std::size_t i = 0; i < line.size(); ++i) {
      const std::string padding(widths[i] - get_display_width(line[i]), ' ');
      out << "  " << (i < table.name_columns ? line[i] + padding : padding + line[i]);
    }
    out << '\n';
  }
  if (table.omitted_rows > 0) out << "  and " << table.omitted_rows << " more\n";
  return out;
}

std::ostream& operator<<(std::ostream& out, const Profile& profile) {
  constexpr std::size_t kMaxRows = 8;
  for (const ProfileTable& table : make_tables(profile, kMaxRows)) out << table << '\n';
  out << "Findings, in a run of " << seconds_text(profile.seconds) << '\n';
  if (profile.findings.empty()) out << "  None.\n";
  for (std::size_t i = 0; i < profile.findings.size(); ++i) {
    const auto& [problem, remedy, seconds] = profile.findings[i];
    out << formatted("  {}. [{}] {}\n     {}\n", i + 1, seconds_text(seconds), escape_text(problem),
                     escape_text(remedy));
  }
  return out;
}

}  // namespace rote

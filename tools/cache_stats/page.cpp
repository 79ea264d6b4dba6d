#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <functional>

#include "reports.h"

namespace cache_stats {
namespace {

using fmt::format;
using rote::ProfileSample;

constexpr std::size_t kMaxRows = 200;
constexpr std::size_t kMaxPoints = 128;

constexpr std::string_view kStyle = R"(
:root { color-scheme: light dark; --ink: #1c2330; --faint: #5d6778; --rule: #dde1e8; --card: #f5f6f9; --first: #2563c9; --second: #c96a12; }
@media (prefers-color-scheme: dark) { :root { --ink: #e4e8ef; --faint: #9aa4b5; --rule: #353c49; --card: #1e232c; --first: #6ea3fb; --second: #f0a352; } }
body { font: 15px/1.45 system-ui, sans-serif; color: var(--ink); max-width: 68rem; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.3rem; margin: 0; overflow-wrap: anywhere; }
h2 { font-size: 1.05rem; margin: 1.8rem 0 .5rem; }
p, li small { color: var(--faint); margin: .2rem 0; }
ol { padding-left: 1.4rem; margin: 0; }
li { margin: .5rem 0; overflow-wrap: anywhere; }
li small { display: block; font-size: inherit; }
.charts { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(22rem, 100%), 1fr)); gap: 0 2rem; }
svg { width: 100%; background: var(--card); border-radius: 6px; }
svg text { fill: var(--faint); font-size: 12px; }
svg line { stroke: var(--rule); }
svg polyline { fill: none; stroke: currentColor; stroke-width: 2; stroke-linejoin: round; }
.series0 { color: var(--first); } .series1 { color: var(--second); }
h2 span { font-weight: normal; margin-left: .8rem; }
.table { overflow: auto; max-height: 26rem; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { text-align: left; padding: .25rem .6rem; border-bottom: 1px solid var(--rule); }
th { position: sticky; top: 0; background: var(--card); white-space: nowrap; }
.number { text-align: right; white-space: nowrap; }
)";

std::string escape_html(std::string_view text) {
  std::string safe;
  for (const char c : text) {
    const bool is_special = std::string_view("<>&\"'").contains(c);
    if (is_special) safe += format("&#{};", static_cast<int>(c));
    else if (c >= 0 && c < ' ') safe += format("&#{};", 0x2400 + c);  // Control Pictures block.
    else safe += c;
  }
  return safe;
}

struct Series {
  std::string name;
  std::vector<std::pair<double, double>> points = {};
};

std::string render_chart(std::string_view title, const std::vector<Series>& series, double seconds,
                         double y_max, const std::function<std::string(double)>& label) {
  constexpr double kLeft = 72, kRight = 490, kTop = 16, kBottom = 176;
  std::string legend;
  std::string svg;
  for (int tick = 0; tick <= 4; ++tick) {
    const double y = std::lerp(kBottom, kTop, tick / 4.0);
    svg += format(
        R"(<line x1="{}" x2="{}" y1="{}" y2="{}"/><text x="{}" y="{}" text-anchor="end">{}</text>)",
        kLeft, kRight, y, y, kLeft - 8, y + 4, label(y_max * tick / 4));
    svg += format(R"(<text x="{}" y="{}" text-anchor="middle">{}</text>)",
                  std::lerp(kLeft, kRight, tick / 4.0), kBottom + 20,
                  tick == 0 ? "0" : rote::seconds_text(seconds * tick / 4));
  }
  for (std::size_t s = 0; s < series.size(); ++s) {
    if (series.size() > 1)
      legend += format(R"(<span class="series{}">{}</span>)", s, series[s].name);
    svg += format(R"(<polyline class="series{}" points=")", s);
    for (const auto& [time, value] : series[s].points)
      svg += format("{:.1f},{:.1f} ", std::lerp(kLeft, kRight, time / seconds),
                    std::lerp(kBottom, kTop, value / y_max));
    svg += "\"/>";
  }
  return format(
      R"(<section><h2>{0}{1}</h2><svg viewBox="0 0 520 208" role="img" aria-label="{0} over time">{2}</svg></section>)",
      title, legend, svg);
}

std::string render_charts(const rote::Profile& profile) {
  const std::vector<ProfileSample>& timeline = profile.timeline;
  if (timeline.size() < 2) return "<p>The run was too short for charts.</p>";
  Series rate = {"hit rate"};
  Series live = {"live"};
  Series reserved = {"live and pooled"};
  std::uint64_t max_bytes = 4;
  ProfileSample previous;
  for (std::size_t i = 0; i < timeline.size(); ++i) {
    const ProfileSample& sample = timeline[i];
    live.points.emplace_back(sample.seconds, sample.live_bytes);
    reserved.points.emplace_back(sample.seconds, sample.live_bytes + sample.pooled_bytes);
    max_bytes = std::max(max_bytes, sample.live_bytes + sample.pooled_bytes);
    // The hit rate is computed over intervals long enough to contain many calls.
    const std::uint64_t hits = sample.hits - previous.hits;
    const std::uint64_t lookups = hits + sample.misses - previous.misses;
    if (lookups == 0 || (i % (1 + timeline.size() / kMaxPoints) != 0 && i + 1 < timeline.size()))
      continue;
    rate.points.emplace_back(sample.seconds,
                             static_cast<double>(hits) / static_cast<double>(lookups));
    previous = sample;
  }
  return R"(<div class="charts">)" +
         render_chart("Hit rate of the plan cache", {rate}, profile.seconds, 1,
                      [](double fraction) { return format("{:.0f}%", 100 * fraction); }) +
         render_chart(
             "Memory", {live, reserved}, profile.seconds,
             static_cast<double>(std::bit_ceil(max_bytes)),
             [](double bytes) { return rote::bytes_text(static_cast<std::uint64_t>(bytes)); }) +
         "</div>";
}

std::string render_table(const rote::ProfileTable& table) {
  const auto render_row = [&](const std::vector<std::string>& cells, std::string_view tag) {
    std::string row = "<tr>";
    for (std::size_t i = 0; i < cells.size(); ++i)
      row += format("<{0}{1}>{2}</{0}>", tag, i < table.name_columns ? "" : R"( class="number")",
                    escape_html(cells[i]));
    return row + "</tr>\n";
  };
  std::string html = format(R"(<h2>{}</h2><div class="table" tabindex="0"><table>{})",
                            escape_html(table.title), render_row(table.header, "th"));
  for (const auto& cells : table.rows) html += render_row(cells, "td");
  return html + "</table></div>" +
         (table.omitted_rows > 0 ? format("<p>And {} more.</p>", table.omitted_rows) : "");
}

}  // namespace

std::string format_html_page(const Run& run) {
  const rote::Profile& profile = run.profile;
  const rote::LookupProfile plans = profile.cache("plan");
  std::string html = format(R"(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>cache-stats: {0}</title><style>{1}</style>
<h1>{0}</h1><p>Ran for {2} and ended with status {3}. {4:.2f}% of {5} calls found their plan.</p>
<h2>Findings</h2>)",
                            escape_html(format("{}", fmt::join(run.command, " "))), kStyle,
                            rote::seconds_text(profile.seconds), run.exit_status,
                            100 * plans.hit_rate(), plans.hits + plans.misses);
  html += profile.findings.empty() ? "<p>None.</p><ol>" : "<ol>";
  for (const auto& [problem, remedy, seconds] : profile.findings)
    html += format("<li><b>{}</b> {}<small>{}</small></li>\n", rote::seconds_text(seconds),
                   escape_html(problem), escape_html(remedy));
  html += "</ol>" + render_charts(profile);
  for (const rote::ProfileTable& table : rote::make_tables(profile, kMaxRows))
    html += render_table(table);
  return html + "</html>\n";
}

}  // namespace cache_stats

#include "live_view.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <sstream>

namespace cache_stats {
namespace {

constexpr int kRows = 12;
constexpr std::size_t kMaxOps = 5;

std::vector<std::string> format_details(const rote::Profile& profile) {
  std::stringstream text;
  for (const rote::ProfileTable& table : rote::make_tables(profile, kMaxOps)) {
    if (table.title == "Ops") text << table;
  }
  if (!profile.findings.empty())
    text << rote::ProfileTable{
        "Worst finding", 1, {profile.findings[0].problem}, {{profile.findings[0].remedy}}};
  std::vector<std::string> lines;
  for (std::string line; std::getline(text, line);) lines.push_back(line);
  return lines;
}

}  // namespace

std::string LiveView::format_summary(const rote::Profile& profile) {
  const rote::LookupProfile plans = profile.cache("plan");
  const auto hits = static_cast<double>(plans.hits - plans_.hits);
  const double calls = hits + static_cast<double>(plans.misses - plans_.misses);
  std::uint64_t bytes = 0;
  for (const rote::MemoryProfile& device : profile.memory) bytes += device.live_bytes;
  const std::string recent_activity =
      calls == 0 ? "no calls"
                 : fmt::format("{:.0f} calls/s, hit rate {:.2f}%",
                               calls / (profile.seconds - seconds_), 100 * hits / calls);
  plans_ = plans;
  seconds_ = profile.seconds;
  return fmt::format("cache-stats at {}: {}, {} live", rote::seconds_text(profile.seconds),
                     recent_activity, rote::bytes_text(bytes));
}

void LiveView::show(const rote::Profile& profile) {
  winsize size = {};
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_row < 4) {
    std::cerr << format_summary(profile) + '\n';
    return;
  }
  std::string out;
  if (size.ws_row != terminal_rows_) {
    terminal_rows_ = size.ws_row;
    reserved_rows_ = std::min(kRows, terminal_rows_ / 2);
    // Reserves rows below the cursor, and limits the scroll region to the rows above them.
    for (int row = 0; row < reserved_rows_; ++row) out += "\033D";
    out += fmt::format("\033[{}A\0337\033[1;{}r\0338", reserved_rows_,
                       terminal_rows_ - reserved_rows_);
  }
  std::vector<std::string> lines = format_details(profile);
  lines.insert(lines.begin(), "\033[7m " + format_summary(profile) + " \033[m");
  lines.resize(reserved_rows_);
  out += "\0337\033[?7l";
  for (int row = 0; row < reserved_rows_; ++row)
    out +=
        fmt::format("\033[{};1H\033[2K{}", terminal_rows_ - reserved_rows_ + 1 + row, lines[row]);
  std::cerr << out + "\033[?7h\0338";
}

LiveView::~LiveView() {
  if (reserved_rows_ > 0)
    std::cerr << "\0337\033[r\033[" << terminal_rows_ - reserved_rows_ + 1 << ";1H\033[J\0338";
}

}  // namespace cache_stats

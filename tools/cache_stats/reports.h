// The output formats of a profile.
#pragma once

#include <rote/profile.h>

#include <string>
#include <vector>

namespace cache_stats {

struct Run {
  std::vector<std::string> command;
  int exit_status = 0;
  rote::Profile profile = {};
};

std::string format_json(const Run& run);
Run read_run_json(const std::string& path);
/// In the Trace Event format, which Perfetto opens.
std::string format_trace(const Run& run);
/// A self-contained HTML page without scripts.
std::string format_html_page(const Run& run);

void print_comparison(std::ostream& out, const rote::Profile& before, const rote::Profile& after);

}  // namespace cache_stats

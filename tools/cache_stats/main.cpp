// cache-stats: runs a program that uses Rote, and reports its time per op and its cache misses.
#include <fmt/format.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <iostream>

#include "child.h"
#include "live_view.h"
#include "reports.h"

namespace cache_stats {
namespace {

namespace fs = std::filesystem;

// The exit codes that `env` and `timeout` use.
constexpr int kInternalError = 125;
constexpr int kCannotRun = 126;
constexpr int kNotFound = 127;

struct Options {
  std::vector<std::string> command;
  std::string json;
  std::string trace;
  std::string html;
  std::vector<std::string> compared;
  std::string fail_under;
  bool is_live = false;
  bool is_quiet = false;
};

class TempDirectory {
 public:
  TempDirectory() {
    if (mkdtemp(path_.data()) == nullptr)
      throw std::system_error(errno, std::generic_category(), "cannot create " + path_);
  }
  ~TempDirectory() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }
  TempDirectory(const TempDirectory&) = delete;
  TempDirectory& operator=(const TempDirectory&) = delete;

  const std::string& path() const { return path_; }

 private:
  std::string path_ = fs::absolute(fs::temp_directory_path() / "cache-stats-XXXXXX");
};

[[noreturn]] void fail_to_write(const std::string& path) {
  throw std::system_error(errno, std::generic_category(), "cannot write '" + path + "'");
}

// Called before the program starts, since it may run for hours.
void require_writable(const std::string& path) {
  if (fs::is_directory(path))
    throw std::runtime_error("cannot write '" + path + "': the path is a directory");
  const fs::path existing = fs::exists(path) ? fs::path(path) : fs::absolute(path).parent_path();
  if (access(existing.c_str(), W_OK) != 0) fail_to_write(path);
}

void write_file(const std::string& path, const std::string& text) {
  if (!(std::ofstream(path) << text << std::flush)) fail_to_write(path);
}

double parse_rate(std::string text) {
  const bool has_percent = text.ends_with('%');
  if (has_percent) text.pop_back();
  double number = 0;
  if (!CLI::detail::lexical_cast(text, number) || std::isnan(number) || number < 0 || number > 100)
    throw std::runtime_error("--fail-under needs a rate such as 0.99 or 99%, not '" + text + "'");
  return has_percent || number > 1 ? number / 100 : number;
}

Run run_program(const Options& options) {
  const TempDirectory directory;
  Run run = {options.command};
  {
    LiveView view;
    run.exit_status =
        run_profiled(options.command, directory.path(), std::chrono::milliseconds(500), [&] {
          if (options.is_live) view.show(rote::read_profile(directory.path()));
        });
  }
  run.profile = rote::read_profile(
      directory.path(), options.trace.empty() ? rote::Spans::Without : rote::Spans::With);
  return run;
}

int profile(const Options& options) {
  const double min_hit_rate = options.fail_under.empty() ? 0 : parse_rate(options.fail_under);
  for (const std::string& path : {options.json, options.trace, options.html}) {
    if (!path.empty()) require_writable(path);
  }
  const Run run = run_program(options);
  const rote::LookupProfile plans = run.profile.cache("plan");
  if (plans.hits + plans.misses == 0)
    std::cerr << "cache-stats: the program made no call of Rote's\n";
  else if (!options.is_quiet) std::cerr << '\n' << run.profile;
  if (!options.json.empty()) write_file(options.json, format_json(run));
  if (!options.trace.empty()) write_file(options.trace, format_trace(run));
  if (!options.html.empty()) write_file(options.html, format_html_page(run));
  if (plans.hit_rate() >= min_hit_rate) return run.exit_status;
  std::cerr << fmt::format(
      "cache-stats: the plan cache's hit rate is {:.4g}%, which is under {:.4g}%\n",
      100 * plans.hit_rate(), 100 * min_hit_rate);
  return run.exit_status != 0 ? run.exit_status : 1;
}

}  // namespace
}  // namespace cache_stats

int main(int argc, char** argv) try {
  using namespace cache_stats;
  Options options;
  CLI::App app(
      "Runs a program that uses Rote, and reports on standard error where its time went and why "
      "caches missed.",
      "cache-stats");
  app.usage(
      "usage: cache-stats [OPTION...] -- PROGRAM [ARGUMENT...]\n       cache-stats --compare "
      "BEFORE.json AFTER.json");
  app.positionals_at_end();
  app.add_option("--json", options.json, "Save all metrics")->type_name("FILE");
  app.add_option("--trace", options.trace, "Save the latest calls for Perfetto")->type_name("FILE");
  app.add_option("--html", options.html, "Save a page with charts")->type_name("FILE");
  app.add_option("--fail-under", options.fail_under,
                 "Exit with 1 if the plan cache's hit rate is lower, such as 0.99 or 99%")
      ->type_name("RATE");
  app.add_flag("--live", options.is_live, "Show metrics while the program runs");
  app.add_flag("--quiet", options.is_quiet, "Print no tables");
  auto* compare = app.add_option("--compare", options.compared, "Show how two saved runs differ")
                      ->expected(2)
                      ->type_name("FILE");
  app.add_option("program", options.command)->group("")->excludes(compare);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kInternalError;
  }
  if (!options.compared.empty()) {
    print_comparison(std::cout, read_run_json(options.compared[0]).profile,
                     read_run_json(options.compared[1]).profile);
    return 0;
  }
  if (options.command.empty())
    throw std::runtime_error("name a program, as in: cache-stats -- ./train");
  return profile(options);
} catch (const cache_stats::SpawnError& error) {
  std::cerr << "cache-stats: " << error.what() << '\n';
  return error.code() == std::errc::no_such_file_or_directory ? cache_stats::kNotFound
                                                              : cache_stats::kCannotRun;
} catch (const std::exception& error) {
  std::cerr << "cache-stats: " << error.what() << '\n';
  return cache_stats::kInternalError;
}

#include <fmt/format.h>

#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>

#include "reports.h"

using Json = nlohmann::ordered_json;

namespace rote {

// A member that a file lacks keeps its default, so old files still load after members are added.
#define ROTE_JSON NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT
ROTE_JSON(CacheLimits, entries, bytes)
ROTE_JSON(LookupProfile, name, op, hits, misses, evictions, invalidations, entries, bytes,
          miss_seconds, limits)
ROTE_JSON(MissCause, cache, op, cause, field, values, misses, seconds)
ROTE_JSON(OpProfile, op, kernel, device, calls, parallel_calls, layout_copies, dispatch_seconds,
          kernel_seconds, copy_seconds)
ROTE_JSON(FallbackStats, op, signature, calls)
ROTE_JSON(ScopeProfile, name, runs, calls, misses, seconds)
ROTE_JSON(TraceProfile, first_op, end, device, runs, recorded_kernels, launched_kernels,
          compilations, compile_seconds)
ROTE_JSON(MemoryProfile, device, live_bytes, pooled_bytes, peak_bytes)
ROTE_JSON(ProfileSample, seconds, hits, misses, live_bytes, pooled_bytes)
ROTE_JSON(Finding, problem, remedy, seconds)
ROTE_JSON(Profile, seconds, findings, caches, lookups, causes, ops, fallbacks, scopes, traces,
          memory, timeline)
#undef ROTE_JSON

}  // namespace rote

namespace cache_stats {
namespace {

constexpr int kFormatVersion = 1;
constexpr int kMaxDepth = 16;

// Bytes in a name that are not UTF-8 become U+FFFD.
std::string dump_json(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

std::string format_json(const Run& run) {
  Json json = {
      {"format", kFormatVersion}, {"command", run.command}, {"exit_status", run.exit_status}};
  json.update(run.profile);
  for (std::size_t i = 0; i < run.profile.caches.size(); ++i) {
    json["caches"][i].erase("op");
    json["caches"][i]["hit_rate"] = run.profile.caches[i].hit_rate();
  }
  for (std::size_t i = 0; i < run.profile.lookups.size(); ++i) {
    json["lookups"][i].erase("limits");
    json["lookups"][i]["hit_rate"] = run.profile.lookups[i].hit_rate();
  }
  for (std::size_t i = 0; i < run.profile.causes.size(); ++i)
    json["causes"][i]["text"] = run.profile.causes[i].text();
  return dump_json(json, 2) + '\n';
}

Run read_run_json(const std::string& path) try {
  std::ifstream file(path);
  if (!file) throw std::runtime_error(std::strerror(errno));
  const Json json = Json::parse(file, [](int depth, Json::parse_event_t, Json&) {
    if (depth > kMaxDepth)
      throw std::runtime_error("the JSON is nested too deeply to be a profile");
    return true;
  });
  if (!json.contains("format") || !json.contains("caches"))
    throw std::runtime_error("the file is not from cache-stats --json");
  if (json["format"] != kFormatVersion)
    throw std::runtime_error("the file is from a later version of cache-stats");
  return {json.value("command", std::vector<std::string>()), json.value("exit_status", 0), json};
} catch (const std::exception& error) {
  throw std::runtime_error(fmt::format("cannot read '{}': {}", path, error.what()));
}

std::string format_trace(const Run& run) {
  std::string text = R"({"displayTimeUnit":"ns","traceEvents":[)";
  const char* separator = "\n";
  const auto add = [&](const Json& event) {
    text.append(std::exchange(separator, ",\n")).append(dump_json(event, -1));
  };
  for (const rote::ProfileSpan& span : run.profile.spans) {
    Json event = {{"name", span.name},
                  {"cat", span.kernel.empty() ? "scope" : "op"},
                  {"ph", "X"},
                  {"pid", span.process},
                  {"tid", span.thread},
                  {"ts", 1e6 * span.start_seconds},
                  {"dur", 1e6 * span.seconds}};
    if (!span.kernel.empty())
      event["args"] = {{"kernel", span.kernel}, {"plan", span.missed ? "miss" : "hit"}};
    add(event);
  }
  const std::int64_t process = run.profile.spans.empty() ? 0 : run.profile.spans[0].process;
  for (const rote::ProfileSample& sample : run.profile.timeline) {
    const auto add_counter = [&](const char* name, const Json& values) {
      add({{"name", name},
           {"ph", "C"},
           {"pid", process},
           {"ts", 1e6 * sample.seconds},
           {"args", values}});
    };
    add_counter("memory",
                {{"live bytes", sample.live_bytes}, {"pooled bytes", sample.pooled_bytes}});
    add_counter("plan cache", {{"hits", sample.hits}, {"misses", sample.misses}});
  }
  return text + "\n]}\n";
}

}  // namespace cache_stats

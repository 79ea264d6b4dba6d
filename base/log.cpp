#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>

#include <cstdlib>
#include <memory>

#include "base/fail.h"

namespace rote::logging {
namespace {

spdlog::level::level_enum level_from_environment() {
  const char* name = std::getenv("ROTE_LOG");
  if (name == nullptr || *name == '\0') return spdlog::level::warn;
  const auto level = spdlog::level::from_str(name);
  if (level == spdlog::level::off && std::string_view(name) != "off") {
    fail("ROTE_LOG is '{}', but must be trace, debug, info, warn, error or off", name);
  }
  return level;
}

// Kept out of spdlog's registry, so the host program's loggers are untouched.
spdlog::logger& get_logger() {
  static auto* const instance = [] {
    const auto level = level_from_environment();
    auto* result =
        new spdlog::logger("rote", std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
    result->set_level(level);
    return result;
  }();
  return *instance;
}

spdlog::level::level_enum to_spdlog(Level level) {
  return level == Level::Debug  ? spdlog::level::debug
         : level == Level::Info ? spdlog::level::info
                                : spdlog::level::warn;
}

}  // namespace

bool enabled(Level level) { return get_logger().should_log(to_spdlog(level)); }

void write(Level level, std::string_view message) { get_logger().log(to_spdlog(level), message); }

}  // namespace rote::logging

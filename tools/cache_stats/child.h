#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <system_error>
#include <vector>

namespace cache_stats {

class SpawnError : public std::system_error {
 public:
  using std::system_error::system_error;
};

/// Runs `command` with ROTE_PROFILE=`directory`, and returns its exit status as a shell would.
/// Termination signals are forwarded to the child. Calls `on_interval` every `interval`.
int run_profiled(std::vector<std::string> command, const std::string& directory,
                 std::chrono::milliseconds interval, const std::function<void()>& on_interval);

}  // namespace cache_stats

// Ending a job whose communication has failed or timed out.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <string>

#include "base/fail.h"

namespace rote::distributed {

/// Returns ROTE_DISTRIBUTED_TIMEOUT, in seconds.
inline double read_timeout() {
  const char* text = std::getenv("ROTE_DISTRIBUTED_TIMEOUT");
  if (text == nullptr) return 1800;
  char* end = nullptr;
  const double seconds = std::strtod(text, &end);
  if (*end != '\0' || !(seconds > 0))
    fail("ROTE_DISTRIBUTED_TIMEOUT is '{}', but must be a positive number of seconds", text);
  return seconds;
}

/// `mpirun` ends the other ranks when one fails.
[[noreturn]] inline void end_job(const std::string& reason) {
  std::fputs(formatted("rote: {}\n", reason).c_str(), stderr);
  std::fflush(nullptr);
  std::_Exit(EXIT_FAILURE);
}

}  // namespace rote::distributed

#pragma once

#include <rote/rote.h>

#include <cstdlib>

#include "tests/support/support.h"

namespace rote::test {

/// ROTE_STRESS=full selects the sizes that `./dev stress` uses.
inline bool is_full_run() {
  const char* setting = std::getenv("ROTE_STRESS");
  return setting != nullptr && std::string_view(setting) == "full";
}

inline Index select_size(Index quick, Index full) { return is_full_run() ? full : quick; }

/// Returns the bytes allocated through malloc, including Rote's pool.
std::size_t get_heap_bytes();

}  // namespace rote::test

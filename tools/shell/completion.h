#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tools/shell/scopes.h"

namespace rote_shell {

struct Completions {
  std::string prefix;                ///< The end of the line, which each choice starts with.
  std::vector<std::string> choices;  ///< Sorted.
};

/// Completes a command, path, name or member at the end of `line`. Runs no user code.
Completions complete(std::string_view line, const Scopes& scopes);

}  // namespace rote_shell

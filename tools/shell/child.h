#pragma once

#include <functional>
#include <string>

namespace rote_shell {

struct ChildResult {
  bool succeeded;
  std::string output;  ///< The child's standard output and standard error.
};

/// Runs `work` in a forked child, which isolates its side effects and crashes. Ctrl-C terminates
/// the child.
ChildResult run_in_child(const std::function<bool()>& work);

}  // namespace rote_shell

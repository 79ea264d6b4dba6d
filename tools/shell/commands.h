// Shell commands: the lines that start with a colon.
#pragma once

#include <string>
#include <vector>

#include "tools/shell/session.h"

namespace rote_shell {

void run_command(Session& session, const Code& line);

/// Handles commands from other REPLs, such as `help`, `exit` or `.q`. Returns false for any other
/// code.
bool run_bare_command(Session& session, const Code& code);

/// Replaces a leading "~/".
std::filesystem::path expand_home(std::string_view path);

/// The names include the leading colon.
std::vector<std::string> get_command_names();

}  // namespace rote_shell

#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace rote_shell {

/// The function's overloads and the op's entry in the registry. Throws if there is neither.
std::string format_help(std::string_view name);

/// Every function, op and alias.
std::vector<std::string> get_documented_names();

}  // namespace rote_shell

// The names in Rote's headers that ROOT cannot list, for completion.
#pragma once

#include <map>
#include <set>
#include <string>

namespace rote_shell {

struct HeaderIndex {
  /// Types and namespaces, by the namespace that they are in.
  std::map<std::string, std::set<std::string>> types;
  /// Names followed by "(": a superset of the function templates.
  std::set<std::string> called_names;
};

/// Built on first use.
const HeaderIndex& get_header_index();

}  // namespace rote_shell

// The namespaces that hold the user's names. A redefinition goes into a new nested namespace and so
// shadows the previous definition, just as the user's names shadow Rote's and the C library's.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "tools/shell/declarations.h"

namespace rote_shell {

class Scopes {
 public:
  /// Code that opens the outermost scope.
  static std::string start();
  /// Removes the scopes' names from a message.
  static std::string strip_scope_names(const std::string& message);

  /// Wraps `code` in the innermost scope, where every name is visible.
  std::string enclose(std::string_view code) const;

  /// Qualifies `name` with the innermost scope.
  std::string qualified(std::string_view name) const;

  /// Whether the innermost scope already uses a name of `declaration` for something that C++ cannot
  /// overload or complete. Only the compiler can detect the other conflicts.
  bool conflicts_with(const Declaration& declaration) const;
  /// Wraps `code` in the namespace for `declaration`, or in a new scope if `is_nested`. With
  /// `keeps_overloads`, a function overloads those of the same name in outer scopes.
  std::string wrap_in_scope(const Declaration& declaration, std::string_view code, bool is_nested,
                            bool keeps_overloads = false) const;
  /// Call this after code from `wrap_in_scope` has been compiled.
  void record(const Declaration& declaration, bool is_nested);

  bool is_variable(std::string_view name) const;
  std::vector<std::string> names() const;

 private:
  struct Entry {
    Declaration::Kind kind;
    int depth;
  };

  const Entry* find(std::string_view name) const;
  std::string wrap_extension(const std::string& name, std::string_view code) const;

  std::map<std::string, Entry, std::less<>> entries_;
  int depth_ = 1;  // Depth 0 is reserved for the shell.
};

}  // namespace rote_shell

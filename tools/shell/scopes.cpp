#include "tools/shell/scopes.h"

#include <fmt/format.h>

#include <algorithm>
#include <regex>

namespace rote_shell {
namespace {

using Kind = Declaration::Kind;

// Functions get a separate namespace from types, or ADL would find redefined functions.
constexpr std::string_view kScopePreamble =
    "namespace shell_functions {} using namespace shell_functions;\n";

// One character per level, since the demangler fails on long names.
std::string get_scope_name(int depth) {
  std::string name = "$";
  for (int level = 0; level < depth; ++level) name += "::$";
  return name;
}

std::string wrap_in_namespace(std::string_view name, std::string_view code) {
  return fmt::format("namespace {} {{\n{}\n}}\n", name, code);
}

}  // namespace

std::string Scopes::start() {
  // Resolves ambiguities: ROOT declares a global function Error, and has `using namespace std`,
  // which supplies the other names.
  std::string using_declarations;
  for (const char* name : {"Error", "any",         "clamp",       "empty",
                           "equal", "gcd",         "invoke",      "is_floating_point",
                           "lcm",   "logical_and", "logical_not", "logical_or",
                           "max",   "min",         "norm",        "slice",
                           "sort",  "stack",       "to_string",   "unique"})
    using_declarations += fmt::format("using rote::{};\n", name);
  return wrap_in_namespace(get_scope_name(0), using_declarations) +
         wrap_in_namespace(get_scope_name(1), kScopePreamble);
}

std::string Scopes::strip_scope_names(const std::string& message) {
  static const std::regex kScope(R"(\$::|\bshell_(functions|run_\d+\(\)|make_\d+\(\))::)");
  return std::regex_replace(message, kScope, "");
}

std::string Scopes::enclose(std::string_view code) const {
  return wrap_in_namespace(get_scope_name(depth_), code);
}

std::string Scopes::qualified(std::string_view name) const {
  return fmt::format("{}::{}", get_scope_name(depth_), name);
}

bool Scopes::conflicts_with(const Declaration& declaration) const {
  if (declaration.kind == Kind::Extension) return false;
  return std::ranges::any_of(declaration.names, [&](const std::string& name) {
    const Entry* entry = find(name);
    return entry != nullptr && entry->depth == depth_ &&
           (entry->kind != declaration.kind || entry->kind == Kind::Variables);
  });
}

std::string Scopes::wrap_in_scope(const Declaration& declaration, std::string_view code,
                                  bool is_nested, bool keeps_overloads) const {
  if (declaration.kind == Kind::Extension && !is_nested)
    return wrap_extension(declaration.names[0], code);
  const int depth = depth_ + (is_nested ? 1 : 0);
  std::string body(code);
  if (declaration.kind == Kind::Function) {
    const std::string& name = declaration.names[0];
    const Entry* previous = find(name);
    if (keeps_overloads && previous != nullptr && previous->kind == Kind::Function &&
        previous->depth != depth) {
      body.insert(0, fmt::format("using ::{}::shell_functions::{};\n",
                                 get_scope_name(previous->depth), name));
    }
    body = wrap_in_namespace("shell_functions", body);
  }
  if (is_nested) body.insert(0, kScopePreamble);
  return wrap_in_namespace(get_scope_name(depth), body);
}

std::string Scopes::wrap_extension(const std::string& name, std::string_view code) const {
  if (const Entry* entry = find(name)) {
    const std::string owner_scope = get_scope_name(entry->depth);
    return wrap_in_namespace(
        entry->kind == Kind::Function ? owner_scope + "::shell_functions" : owner_scope, code);
  }
  if (name != "std" && name != "rote") return enclose(code);
  // Only the global scope can add to these, and there the user's types need their full names.
  std::string result;
  const char* copied = code.data();
  Token before;
  for (const Token& token : tokenize(code)) {
    const Entry* entry = find(token.text);
    if (entry != nullptr && entry->kind == Kind::Type && !before.is_any({"::", ".", "->"})) {
      result.append(copied, token.begin()).append(" ::" + get_scope_name(entry->depth) + "::");
      copied = token.begin();
    }
    before = token;
  }
  return result.append(copied, code.end());
}

void Scopes::record(const Declaration& declaration, bool is_nested) {
  if (is_nested) ++depth_;
  for (const std::string& name : declaration.names) {
    const bool exists_already = declaration.kind == Kind::Extension && !is_nested &&
                                (find(name) != nullptr || name == "std" || name == "rote");
    if (!exists_already) entries_.insert_or_assign(name, Entry{declaration.kind, depth_});
  }
}

bool Scopes::is_variable(std::string_view name) const {
  const Entry* entry = find(name);
  return entry != nullptr && (entry->kind == Kind::Variables || entry->kind == Kind::Constants);
}

std::vector<std::string> Scopes::names() const {
  std::vector<std::string> names;
  names.reserve(entries_.size());
  for (const auto& [name, entry] : entries_) names.push_back(name);
  return names;
}

const Scopes::Entry* Scopes::find(std::string_view name) const {
  const auto found = entries_.find(name);
  return found == entries_.end() ? nullptr : &found->second;
}

}  // namespace rote_shell

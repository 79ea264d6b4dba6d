#include "tools/shell/completion.h"

#include <TDictionary.h>
#include <TInterpreter.h>
#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <iostream>
#include <sstream>

#include "tools/shell/commands.h"
#include "tools/shell/compiler.h"
#include "tools/shell/header_index.h"
#include "tools/shell/help.h"

namespace rote_shell {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

// Runs in a short-lived child process, so ROOT's allocations are not freed.
void print_members(ClassInfo_t* scope, std::string_view prefix) {
  TInterpreter& cling = *gInterpreter;
  const auto is_public = [](Long_t flags) { return (flags & (kIsPrivate | kIsProtected)) == 0; };
  for (auto* method = cling.MethodInfo_Factory(scope); cling.MethodInfo_Next(method) != 0;) {
    if (is_public(cling.MethodInfo_Property(method)) &&
        (cling.MethodInfo_ExtraProperty(method) & (kIsConstructor | kIsOperator | kIsConversion)) ==
            0) {
      std::cout << cling.MethodInfo_Name(method) << '\n';
    }
  }
  for (auto* member =
           cling.DataMemberInfo_Factory(scope, TDictionary::EMemberSelection::kAlsoUsingDecls);
       cling.DataMemberInfo_Next(member) != 0;) {
    if (is_public(cling.DataMemberInfo_Property(member)))
      std::cout << cling.DataMemberInfo_Name(member) << '\n';
  }
  for (const std::string& word : get_header_index().called_names) {
    const auto* function =
        word.starts_with(prefix) ? cling.GetFunctionTemplate(scope, word.c_str()) : nullptr;
    if (function != nullptr &&
        is_public(cling.FuncTempInfo_Property(cling.FuncTempInfo_Factory(function))))
      std::cout << word << '\n';
  }
  const auto types = get_header_index().types.find(cling.ClassInfo_FullName(scope));
  if (types != get_header_index().types.end()) {
    for (const std::string& type : types->second) std::cout << type << '\n';
  }
  for (auto* base = cling.BaseClassInfo_Factory(scope); cling.BaseClassInfo_Next(base, 1) != 0;) {
    if (is_public(cling.BaseClassInfo_Property(base)))
      print_members(cling.BaseClassInfo_ClassInfo(base), prefix);
  }
}

ClassInfo_t* find_scope(const std::string& name) {
  ClassInfo_t* scope = gInterpreter->ClassInfo_Factory(name.c_str());
  return gInterpreter->ClassInfo_IsValid(scope) ? scope : nullptr;
}

ClassInfo_t* find_class(std::string_view type, const Scopes& scopes) {
  const std::string alias = scopes.enclose(fmt::format("using shell_type = {};", type));
  return gInterpreter->Declare(alias.c_str()) ? find_scope(scopes.qualified("shell_type"))
                                              : nullptr;
}

Names list_members(const std::function<ClassInfo_t*()>& find, std::string_view prefix) {
  get_header_index();  // Build the index once, rather than in every child.
  const ChildResult listing = run_in_child([&] {
    ClassInfo_t* scope = find();
    if (scope != nullptr) print_members(scope, prefix);
    return scope != nullptr;
  });
  Names names;
  std::istringstream lines(listing.succeeded ? listing.output : "");
  for (std::string name; std::getline(lines, name);) {
    const bool is_internal = name.starts_with('_') || name == "detail";
    if (!is_internal && std::ranges::all_of(name, is_word_character)) names.push_back(name);
  }
  return names;
}

Names list_names_in_scope(std::string_view name, std::string_view prefix, const Scopes& scopes) {
  const auto find = [&] {
    // ROOT exits on some failed lookups, so only known namespaces are passed to it.
    const auto& namespaces = get_header_index().types;
    for (const std::string& qualified_name : {std::string(name), "rote::" + std::string(name)}) {
      if (namespaces.contains(qualified_name) || qualified_name == "std")
        return find_scope(qualified_name);
    }
    return find_class(name, scopes);
  };
  return list_members(find, prefix);
}

// The chain of names, calls and subscripts that the tokens end with, such as `net.out(x)[0]`.
std::string_view find_last_operand(const Tokens& tokens) {
  std::size_t start = tokens.size();
  int depth = 0;
  for (; start > 0; --start) {
    const Token& token = tokens[start - 1];
    const bool follows_word = start < tokens.size() && tokens[start].is_word();
    if (depth == 0 && !token.is_any({".", "->", "::"}) &&
        (follows_word || !(token.is_word() || token.closes()))) {
      break;
    }
    depth += token.closes() ? 1 : token.opens() ? -1 : 0;
  }
  if (start == tokens.size()) return {};
  return {tokens[start].begin(), tokens.back().end()};
}

Names list_candidates(std::string_view code, std::string_view prefix, const Scopes& scopes) {
  Tokens tokens = tokenize(code);
  if (tokens.empty() || !tokens.back().is_any({".", "->", "::"})) {
    if (prefix.empty()) return {};
    Names names = list_names_in_scope("rote", prefix, scopes);
    std::ranges::move(scopes.names(), std::back_inserter(names));
    return names;
  }
  const Token access = tokens.back();
  tokens.pop_back();
  const std::string_view operand = find_last_operand(tokens);
  if (operand.empty()) return {};
  if (access.is("::")) return list_names_in_scope(operand, prefix, scopes);
  const std::string type =
      fmt::format("std::remove_cvref_t<decltype({}({}))>", access.is("->") ? "*" : "", operand);
  return list_members([&] { return find_class(type, scopes); }, prefix);
}

Completions filter_by_prefix(std::string_view prefix, Names names) {
  std::erase_if(names, [&](const std::string& name) { return !name.starts_with(prefix); });
  std::ranges::sort(names);
  names.erase(std::ranges::unique(names).begin(), names.end());
  return {std::string(prefix), std::move(names)};
}

Completions complete_path(std::string_view argument) {
  if (argument.starts_with('"') || argument.starts_with('\'')) argument.remove_prefix(1);
  const fs::path path = expand_home(argument);
  const std::string prefix = path.filename();
  Names names;
  std::error_code ignored;
  for (const auto& entry :
       fs::directory_iterator(path.has_parent_path() ? path.parent_path() : ".", ignored)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with('.') || prefix.starts_with('.'))
      names.push_back(entry.is_directory(ignored) ? name + '/' : name);
  }
  return filter_by_prefix(prefix, std::move(names));
}

}  // namespace

Completions complete(std::string_view line, const Scopes& scopes) {
  line.remove_prefix(line.rfind('\n') + 1);
  line.remove_prefix(std::min(line.find_first_not_of(' '), line.size()));
  std::size_t word_start = line.size();
  while (word_start > 0 && is_word_character(line[word_start - 1])) --word_start;
  const std::string_view word = line.substr(word_start);

  if (!line.starts_with(':') || line.starts_with("::"))
    return filter_by_prefix(word, list_candidates(line.substr(0, word_start), word, scopes));
  const std::size_t space = line.find(' ');
  if (space == std::string_view::npos) return filter_by_prefix(line, get_command_names());
  const std::string_view command = line.substr(0, space);
  const std::string_view argument = line.substr(space + 1);
  if (command == ":help") return filter_by_prefix(word, get_documented_names());
  if (command == ":load") return complete_path(argument);
  if (command == ":image") {
    Completions files = complete_path(argument);
    if (!files.choices.empty()) return files;
  }
  return filter_by_prefix(word,
                          list_candidates(line.substr(space, word_start - space), word, scopes));
}

}  // namespace rote_shell

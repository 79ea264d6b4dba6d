#include "tools/shell/help.h"

#include <fmt/format.h>
#include <rote/extend.h>

#include <algorithm>
#include <stdexcept>

#include "tools/shell/diagnostics.h"
#include "tools/shell/lexer.h"

namespace rote_shell {
namespace {

std::string describe(const rote::FunctionSchema& function) {
  std::string forms;
  if (function.is_method) forms += fmt::format(" self.{}(...)", function.name);
  if (function.has_in_place) forms += fmt::format(" self.{}_(...)", function.name);
  if (function.has_out) forms += fmt::format(" {}_out(out, ...)", function.name);
  return fmt::format("{}{}\n  {}\n{}", function.name, function.declaration, function.description,
                     forms.empty() ? "" : "  Also:" + forms + '\n');
}

bool is_named(const rote::Op& op, std::string_view name) {
  return op.name() == name || std::ranges::contains(op.aliases(), name);
}

}  // namespace

std::string format_help(std::string_view name) {
  if (name.starts_with("rote::")) name.remove_prefix(name.find(':') + 2);
  std::string text;
  for (const rote::FunctionSchema& function : rote::all_functions()) {
    if (function.name == name || (function.has_in_place && function.name + '_' == name))
      text += describe(function);
  }
  for (const rote::Op* op : rote::all_ops()) {
    if (!op->is_composite() && is_named(*op, name))
      text += fmt::format("{}op {}\n", text.empty() ? "" : "\n", trim_whitespace(op->help()));
  }
  if (text.empty()) {
    throw std::runtime_error(fmt::format("there is no function or op named '{}'{}", name,
                                         format_suggestion(name, get_documented_names())));
  }
  return text;
}

std::vector<std::string> get_documented_names() {
  std::vector<std::string> names;
  for (const rote::FunctionSchema& function : rote::all_functions()) names.push_back(function.name);
  for (const rote::Op* op : rote::all_ops()) {
    names.push_back(op->name());
    names.insert(names.end(), op->aliases().begin(), op->aliases().end());
  }
  return names;
}

}  // namespace rote_shell

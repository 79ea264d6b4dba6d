#include "tools/shell/commands.h"

#include <fmt/format.h>
#include <rote/interrupt.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>
#include <iostream>

#include "tools/shell/compiler.h"
#include "tools/shell/diagnostics.h"
#include "tools/shell/help.h"
#include "tools/shell/prelude.h"
#include "tools/shell/signals.h"

namespace rote_shell {
namespace {

namespace fs = std::filesystem;

struct Command {
  std::string_view name;
  std::string_view argument;  // In square brackets if optional.
  std::string_view description;
  void (*run)(Session&, const Code& argument);
};

// Uses the entire argument as the path, without any surrounding quotes.
fs::path parse_path(std::string_view text) {
  if (text.size() > 1 && (text[0] == '"' || text[0] == '\'') && text.back() == text[0])
    text = text.substr(1, text.size() - 2);
  return expand_home(text);
}

bool has_extension(const fs::path& path, std::initializer_list<std::string_view> extensions) {
  std::string extension = path.extension();
  for (char& c : extension) c = std::tolower(static_cast<unsigned char>(c));
  return std::ranges::contains(extensions, extension);
}

bool is_image(const fs::path& path) { return has_extension(path, {".png", ".jpg", ".jpeg"}); }

Code strip_semicolon(Code code) {
  const Tokens tokens = tokenize(code.text);
  if (!tokens.empty() && tokens.back().is(";"))
    code.text = {tokens.front().begin(), tokens.back().begin()};
  return code;
}

std::string make_variable_name(const fs::path& path) {
  const std::string file = path.filename();
  std::string name = file.substr(0, file.find('.'));
  std::ranges::replace_if(name, [](unsigned char c) { return c >= 0x80 || !std::isalnum(c); }, '_');
  const bool is_usable =
      !name.empty() && !std::isdigit(name[0]) &&
      try_compiling("void shell_f(int& " + name + ") { &" + name + "; }").succeeded;
  return is_usable ? name : "file_" + name;
}

void load_file(Session& session, const Code& argument) {
  const fs::path path = parse_path(argument.text);
  std::string value;
  if (is_image(path)) {
    value = "rote::data::read_image({})";
  } else if (has_extension(path, {".npy"})) {
    value = "rote::Tensor(rote::load({}).front().second)";
  } else if (has_extension(path, {".safetensors", ".json", ".npz", ".pt", ".pth", ".bin", ".ckpt",
                                  ".checkpoint"})) {
    value = "rote::load({})";
  } else {
    if (session.run_file(path, Session::OnFailure::Stop)) return;
    if (was_ctrl_c_pressed()) throw rote::Interrupted("interrupted");
    throw std::runtime_error("stopped loading " + path.string());
  }
  const std::string name = make_variable_name(path);
  const std::string declaration = fmt::format(
      "auto {} = {};", name, fmt::format(fmt::runtime(value), make_string_literal(path.native())));
  session.evaluator().evaluate({declaration, argument.file, argument.line});
  session.evaluator().run(fmt::format("rote_shell::list_contents(\"{}\", ", name),
                          {name, argument.file, argument.line}, ");");
}

void image(Session& session, const Code& argument) {
  const fs::path path = parse_path(argument.text);
  if (is_image(path)) show_image(rote::data::read_image(path));
  else session.evaluator().run("rote_shell::show_image(", strip_semicolon(argument), ");");
}

void help(Session& session, const Code& argument);

constexpr std::array<Command, 7> kCommands = {{
    {":help", "[NAME]", "lists the commands, or describes a function or an op", help},
    {":caches", "", "shows each cache's hits, misses and size",
     [](Session&, const Code&) {
       std::cout << trim_whitespace(streamed(rote::cache_stats())) << '\n';
     }},
    {":time", "CODE", "runs an expression or a statement over and over, and times it",
     [](Session& session, const Code& code) {
       session.evaluator().run("rote_shell::time_runs([] {", code, "; });");
     }},
    {":load", "FILE", "runs source code, or reads tensors or an image into a variable", load_file},
    {":plot", "[X,] Y", "draws a curve from tensors or vectors",
     [](Session& session, const Code& code) {
       session.evaluator().run("rote_shell::plot(", strip_semicolon(code), ");");
     }},
    {":image", "TENSOR|FILE", "shows an image", image},
    {":quit", "", "leaves, as Ctrl-D does", [](Session& session, const Code&) { session.quit(); }},
}};

void help(Session& /*session*/, const Code& argument) {
  if (!argument.text.empty()) {
    std::cout << format_help(strip_semicolon(argument).text);
    return;
  }
  std::cout << "Type C++. An expression without a semicolon prints its value.\n\n";
  for (const Command& command : kCommands) {
    std::cout << fmt::format("  {:<20}{}\n", fmt::format("{} {}", command.name, command.argument),
                             command.description);
  }
  std::cout << "\nTab completes a name, Ctrl-R searches the history, and Ctrl-C stops a loop.\n";
}

}  // namespace

void run_command(Session& session, const Code& line) {
  const std::string_view name = line.text.substr(0, line.text.find_first_of(" \t"));
  const std::string_view argument = trim_whitespace(line.text.substr(name.size()));
  const auto* command =
      std::ranges::find_if(kCommands, [&](const Command& c) { return c.name.starts_with(name); });
  if (name.size() < 2 || command == kCommands.end()) {
    const std::string hint = format_suggestion(name, get_command_names());
    throw std::runtime_error(fmt::format("there is no command '{}'{}", name,
                                         hint.empty() ? "; :help lists them" : hint));
  }
  const bool is_optional = command->argument.ends_with(']');
  if (!is_optional && argument.empty() != command->argument.empty()) {
    throw std::runtime_error(std::string(
        trim_whitespace(fmt::format("usage: {} {}", command->name, command->argument))));
  }
  command->run(session, {argument, line.file, line.line});
}

bool run_bare_command(Session& session, const Code& code) {
  if (session.evaluator().scopes().is_variable(code.text)) return false;
  const Token token = {.text = code.text};
  if (token.is_any({"exit", "exit()", "quit", "quit()", ".q"})) session.quit();
  else if (token.is_any({"help", ".help"})) help(session, {});
  else return false;
  return true;
}

fs::path expand_home(std::string_view path) {
  const char* home = std::getenv("HOME");
  return path.starts_with("~/") && home != nullptr ? fs::path(home) / path.substr(2) : path;
}

std::vector<std::string> get_command_names() {
  std::vector<std::string> names;
  names.reserve(kCommands.size());
  for (const Command& command : kCommands) names.emplace_back(command.name);
  return names;
}

}  // namespace rote_shell

// rote-shell: a C++ prompt with Rote loaded.
#include <rote/extend/interactive.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <iostream>
#include <sstream>

#include "tools/shell/compiler.h"
#include "tools/shell/diagnostics.h"
#include "tools/shell/editor.h"
#include "tools/shell/session.h"
#include "tools/shell/signals.h"

using namespace rote_shell;

namespace {

constexpr int kInterruptedStatus = 130;

bool report_ctrl_c() {
  if (!was_ctrl_c_pressed()) return false;
  // A terminal has echoed "^C".
  std::cerr << (isatty(STDERR_FILENO) != 0 ? "\n" : "") << "interrupted\n";
  reset_ctrl_c();
  return true;
}

void run_repl(Session& session) {
  Editor editor(
      [&](std::string_view line) { return complete(line, session.evaluator().scopes()); });
  std::cerr << "Rote " ROTE_VERSION ". Type C++, or :help.\n";
  while (!session.has_quit()) {
    const std::optional<std::string> input = editor.read_input();
    if (!input) break;
    session.run(*input, kPromptFile, Session::OnFailure::Stop);
    report_ctrl_c();
  }
}

int run(const std::string& script, bool is_interactive) {
  const bool has_terminal = isatty(STDIN_FILENO) != 0;
  if (is_interactive && !has_terminal) throw std::runtime_error("--interactive needs a terminal");
  const bool is_piped = script == "-" || (script.empty() && !has_terminal);
  // Read first, while Ctrl-C still ends the program.
  const std::string piped = is_piped ? (std::ostringstream() << std::cin.rdbuf()).str() : "";

  rote::allow_redefining_ops();
  start_compiler();
  add_include_directory(".");
  install_signal_handlers();
  Session session;
  if (is_piped || !script.empty()) {
    const bool succeeded = is_piped ? session.run(piped, "<stdin>", Session::OnFailure::Continue)
                                    : session.run_file(script, Session::OnFailure::Continue);
    const bool was_interrupted = report_ctrl_c();
    if (!is_interactive) {
      if (!std::cout.flush()) throw std::runtime_error("cannot write the output");
      return was_interrupted ? kInterruptedStatus : succeeded ? 0 : 1;
    }
  }
  run_repl(session);
  return 0;
}

}  // namespace

int main(int argc, char** argv) try {
  std::string script;
  bool is_interactive = false;
  bool compiles_module = false;
  CLI::App app("A C++ prompt with Rote loaded. It runs piped input as a script.", "rote-shell");
  app.add_option("script", script, "A file to run; the exit status is 1 if anything in it fails");
  app.add_flag("-i,--interactive", is_interactive, "Open the prompt after the script");
  app.add_flag("--compile-module", compiles_module, "A step of the build")->group("");
  app.set_version_flag("--version", ROTE_VERSION);
  CLI11_PARSE(app, argc, argv);
  if (!compiles_module) return run(script, is_interactive);
  compile_module();
  return 0;
} catch (const std::exception& error) {
  std::cerr << "rote-shell: " << error.what() << '\n';
  return 1;
}

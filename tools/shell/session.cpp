#include "tools/shell/session.h"

#include <cxxabi.h>
#include <fmt/format.h>
#include <rote/interrupt.h>

#include <algorithm>
#include <fstream>
#include <iostream>
#include <sstream>
#include <system_error>

#include "tools/shell/commands.h"
#include "tools/shell/compiler.h"
#include "tools/shell/diagnostics.h"
#include "tools/shell/prelude.h"
#include "tools/shell/signals.h"

namespace rote_shell {
namespace {

namespace fs = std::filesystem;

// Removes a byte order mark and a "#!" line, and converts line endings to LF.
std::string normalize_source(std::string_view source, std::string_view file) {
  if (source.contains('\0')) throw std::runtime_error(fmt::format("{} is not UTF-8 text", file));
  if (source.starts_with("\xEF\xBB\xBF")) source.remove_prefix(3);
  if (source.starts_with("#!")) source.remove_prefix(std::min(source.find('\n'), source.size()));
  std::string text;
  for (std::size_t i = 0; i < source.size(); ++i) {
    if (!source.substr(i).starts_with("\r\n")) text += source[i] == '\r' ? '\n' : source[i];
  }
  return text;
}

std::string read_file(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file || fs::is_directory(path)) {
    throw std::system_error(file ? EISDIR : errno, std::generic_category(),
                            "cannot read " + path.string());
  }
  return (std::ostringstream() << file.rdbuf()).str();
}

}  // namespace

bool Session::run(std::string_view source, std::string_view file, OnFailure on_failure) {
  const std::string text = normalize_source(source, file);
  bool succeeded = true;
  for (const Statement& statement : split_statements(text)) {
    succeeded &= execute_and_report(statement, file);
    if (has_quit_ || was_ctrl_c_pressed()) break;
    if (!succeeded && on_failure == OnFailure::Stop) break;
  }
  return succeeded;
}

bool Session::run_file(const fs::path& path, OnFailure on_failure) {
  const std::string source = read_file(path);
  const fs::path absolute = fs::absolute(path).lexically_normal();
  if (std::ranges::contains(open_files_, absolute))
    throw std::runtime_error(path.string() + " loads itself");
  const std::string text = normalize_source(source, path.native());
  add_include_directory(absolute.parent_path());
  open_files_.push_back(absolute);
  const bool succeeded = run(text, path.native(), on_failure);
  open_files_.pop_back();
  return succeeded;
}

void Session::execute(const Statement& statement, const Code& code) {
  switch (statement.kind) {
    case Statement::Kind::Code:
      if (!run_bare_command(*this, code)) evaluator_.evaluate(code);
      break;
    case Statement::Kind::Directive: evaluator_.preprocess(code); break;
    case Statement::Kind::Command: run_command(*this, code); break;
    case Statement::Kind::Unfinished:
      throw std::runtime_error("the input ends in the middle of this statement");
    case Statement::Kind::Unmatched:
      throw std::runtime_error("a bracket is closed that was not opened");
  }
}

bool Session::execute_and_report(const Statement& statement, std::string_view file) {
  const auto error = [&](std::string_view message) {
    return fmt::format("{}error: {}\n", format_location(file, statement.line), message);
  };
  std::string report;
  try {
    execute(statement, {statement.text, file, statement.line});
  } catch (const CompileError& failure) {
    report = failure.what();
    if (report.starts_with("error: ")) report.insert(0, format_location(file, statement.line));
  } catch (const rote::Interrupted& failure) {
    if (was_ctrl_c_pressed()) return false;
    report = error(failure.what());
  } catch (const std::exception& failure) {
    report = error(failure.what());
  } catch (const char* text) {
    report = error(text);
  } catch (...) {
    report =
        error("uncaught exception of type " +
              Scopes::strip_scope_names(demangled(abi::__cxa_current_exception_type()->name())));
  }
  std::cout.flush();
  std::cerr << report;
  return report.empty();
}

}  // namespace rote_shell

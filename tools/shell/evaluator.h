// Compiles and runs one statement at a time. One that fails defines nothing.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

#include "tools/shell/child.h"
#include "tools/shell/scopes.h"

namespace rote_shell {

struct Code {
  std::string_view text;
  std::string_view file;
  int line;
};

/// The message consists of complete lines, ready to print.
class CompileError : public std::runtime_error {
 public:
  using runtime_error::runtime_error;
};

class Evaluator {
 public:
  Evaluator();

  /// An expression or a variable with no semicolon after it is printed.
  void evaluate(const Code& code);
  /// Runs `code` between the generated text `before` and `after`.
  void run(std::string_view before, const Code& code, std::string_view after);
  void preprocess(const Code& directive);

  const Scopes& scopes() const { return scopes_; }

 private:
  void define(const Declaration& declaration, const Code& code);
  void define_variables(const Declaration& declaration, const Code& code, const Tokens& tokens);
  void show_variables(const Declaration& declaration, const Code& code);
  void run_main(const Code& code, const Tokens& tokens);
  /// Compiles `source` in this process, or throws if `dry_run` shows a compile error or a crash.
  void check_and_declare(const std::string& source, const ChildResult& dry_run) const;
  void declare_and_call(const std::string& source, const ChildResult& dry_run,
                        const std::string& function) const;

  Scopes scopes_;
  int function_count_ = 0;
};

}  // namespace rote_shell

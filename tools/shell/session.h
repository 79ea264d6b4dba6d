// Runs input, which is code and commands, and reports what fails.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "tools/shell/evaluator.h"
#include "tools/shell/statements.h"

namespace rote_shell {

class Session {
 public:
  enum class OnFailure { Continue, Stop };

  /// Returns early at Ctrl-C or `:quit`. False if a statement failed.
  bool run(std::string_view source, std::string_view file, OnFailure on_failure);
  /// Throws if the file cannot be read.
  bool run_file(const std::filesystem::path& path, OnFailure on_failure);

  void quit() { has_quit_ = true; }
  bool has_quit() const { return has_quit_; }
  Evaluator& evaluator() { return evaluator_; }

 private:
  void execute(const Statement& statement, const Code& code);
  bool execute_and_report(const Statement& statement, std::string_view file);

  Evaluator evaluator_;
  std::vector<std::filesystem::path> open_files_;
  bool has_quit_ = false;
};

}  // namespace rote_shell

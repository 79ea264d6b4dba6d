// Reads from a terminal with libedit.
#pragma once

#include <histedit.h>

#include <cstdio>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "tools/shell/completion.h"

namespace rote_shell {

class Editor {
 public:
  using Completer = std::function<Completions(std::string_view line)>;

  explicit Editor(Completer completer);

  /// Reads lines until they form complete statements. Ctrl-C discards them; Ctrl-D returns nullopt.
  std::optional<std::string> read_input();

 private:
  static Editor& get_editor(EditLine* line);

  std::optional<std::string> read_line(const char* prompt);
  bool has_buffered_continuation();
  void add_to_history(const std::string& input);
  void write(std::string_view text) const;

  /// Appends terminal input to `input_buffer_`. Returns false if there is none, or on Ctrl-C.
  bool fill_input_buffer(bool is_blocking);
  int read_character(wchar_t& character);
  unsigned char complete();
  unsigned char paste();
  void print_choices(const std::vector<std::string>& choices) const;

  Completer completer_;
  std::FILE* output_;
  std::filesystem::path history_file_;
  std::unique_ptr<History, decltype(&history_end)> history_;
  std::unique_ptr<EditLine, decltype(&el_end)> line_;
  std::string prompt_;
  std::string input_buffer_;  // Read from the terminal, and not yet by libedit.
};

}  // namespace rote_shell

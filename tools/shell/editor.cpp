#include "tools/shell/editor.h"

#include <fmt/format.h>
#include <langinfo.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <clocale>
#include <cstdlib>
#include <cwchar>

#include "tools/shell/signals.h"
#include "tools/shell/statements.h"
#include "tools/shell/terminal.h"

namespace rote_shell {
namespace {

namespace fs = std::filesystem;

constexpr int kHistorySize = 2000;
constexpr std::size_t kMaxListed = 120;
// In bracketed paste mode, a terminal marks both ends of pasted text.
constexpr std::string_view kEnableBracketedPaste = "\x1b[?2004h";
constexpr std::string_view kDisableBracketedPaste = "\x1b[?2004l";
constexpr std::string_view kPasteEnd = "\x1b[201~";

fs::path find_history_file() {
  const auto read_path_variable = [](const char* variable) {
    const char* value = std::getenv(variable);
    return fs::path(value != nullptr ? value : "");
  };
  if (!read_path_variable("XDG_STATE_HOME").empty())
    return read_path_variable("XDG_STATE_HOME") / "rote/history";
  return read_path_variable("HOME").empty()
             ? ""
             : read_path_variable("HOME") / ".local/state/rote/history";
}

bool is_dumb_terminal() {
  const char* name = std::getenv("TERM");
  return name == nullptr || std::string_view(name) == "dumb";
}

// The compiler reads UTF-8, whatever the locale.
void set_utf8_locale() {
  std::setlocale(LC_CTYPE, "");
  if (std::string_view(nl_langinfo(CODESET)) != "UTF-8") std::setlocale(LC_CTYPE, "C.UTF-8");
}

History* new_history(const fs::path& file) {
  History* entries = history_init();
  HistEvent event;
  history(entries, &event, H_SETSIZE, kHistorySize);
  history(entries, &event, H_SETUNIQUE, 1);
  history(entries, &event, H_LOAD, file.c_str());
  return entries;
}

}  // namespace

Editor::Editor(Completer completer)
    : completer_(std::move(completer)),
      output_(isatty(STDOUT_FILENO) != 0 ? stdout : stderr),
      history_file_(find_history_file()),
      history_(nullptr, history_end),
      line_(nullptr, el_end) {
  set_utf8_locale();
  history_.reset(new_history(history_file_));
  line_.reset(el_init("rote-shell", stdin, output_, stderr));
  EditLine* line = line_.get();
  el_set(line, EL_CLIENTDATA, this);
  el_set(line, EL_EDITOR, "emacs");
  el_set(line, EL_SIGNAL, 1);
  el_set(line, EL_HIST, history, history_.get());
  el_set(line, EL_PROMPT, +[](EditLine* self) { return get_editor(self).prompt_.data(); });
  el_set(
      line, EL_GETCFN,
      +[](EditLine* self, wchar_t* c) { return get_editor(self).read_character(*c); });
  el_set(
      line, EL_ADDFN, "complete", "Complete a name",
      +[](EditLine* self, int) { return get_editor(self).complete(); });
  el_set(
      line, EL_ADDFN, "paste", "Insert pasted text",
      +[](EditLine* self, int) { return get_editor(self).paste(); });
  for (const auto& [keys, action] : {std::pair{"^I", "complete"},
                                     {"\\e[200~", "paste"},
                                     {"^R", "em-inc-search-prev"},
                                     {"^W", "ed-delete-prev-word"},
                                     {"\\e[3~", "ed-delete-next-char"},
                                     {"\\e[1~", "ed-move-to-beg"},
                                     {"\\e[4~", "ed-move-to-end"},
                                     {"\\e[1;5C", "em-next-word"},
                                     {"\\e[1;5D", "ed-prev-word"}}) {
    el_set(line, EL_BIND, keys, action, nullptr);
  }
  el_source(line, nullptr);
}

Editor& Editor::get_editor(EditLine* line) {
  void* editor = nullptr;
  el_get(line, EL_CLIENTDATA, &editor);
  return *static_cast<Editor*>(editor);
}

std::optional<std::string> Editor::read_input() {
  // A row of spaces wraps, and so starts a new line, only if the last output left one unfinished.
  if (!is_dumb_terminal())
    write(std::string(get_terminal_size(fileno(output_)).columns, ' ') + "\r\x1b[K");
  std::string input;
  do {
    const std::optional<std::string> line = read_line(input.empty() ? "rote> " : "  ... ");
    if (line) {
      input += *line;
    } else {
      write(was_ctrl_c_pressed() ? "^C\n" : "\n");
      if (!was_ctrl_c_pressed() && input.empty()) return std::nullopt;
      reset_ctrl_c();
      return "";
    }
  } while (is_unfinished(input) || has_buffered_continuation());
  add_to_history(std::string(trim_whitespace(input)));
  return input;
}

std::optional<std::string> Editor::read_line(const char* prompt) {
  prompt_ = prompt;
  el_resize(line_.get());
  // libedit would disable echo only after the prompt, so early keystrokes would appear twice.
  el_set(line_.get(), EL_PREP_TERM, 1);
  if (!is_dumb_terminal()) write(kEnableBracketedPaste);
  int size = 0;
  const char* line = el_gets(line_.get(), &size);
  if (!is_dumb_terminal()) write(kDisableBracketedPaste);
  if (was_ctrl_c_pressed()) input_buffer_.clear();
  if (line == nullptr || was_ctrl_c_pressed()) return std::nullopt;
  return line;
}

// For terminals without bracketed paste.
bool Editor::has_buffered_continuation() {
  fill_input_buffer(false);
  const std::size_t end = input_buffer_.find_first_of("\r\n");
  return end != std::string::npos &&
         continues_statement(std::string_view(input_buffer_).substr(0, end));
}

void Editor::add_to_history(const std::string& input) {
  if (input.empty()) return;
  HistEvent event;
  history(history_.get(), &event, H_ENTER, input.c_str());
  if (history_file_.empty()) return;
  // Reload the file, to keep entries from other shells. File errors are ignored.
  const decltype(history_) saved(new_history(history_file_), history_end);
  history(saved.get(), &event, H_ENTER, input.c_str());
  std::error_code ignored;
  fs::create_directories(history_file_.parent_path(), ignored);
  history(saved.get(), &event, H_SAVE, history_file_.c_str());
}

void Editor::write(std::string_view text) const {
  std::fwrite(text.data(), 1, text.size(), output_);
  std::fflush(output_);
}

bool Editor::fill_input_buffer(bool is_blocking) {
  pollfd stdin_poll = {.fd = STDIN_FILENO, .events = POLLIN, .revents = 0};
  int ready = -1;
  do {
    if (was_ctrl_c_pressed()) return false;
    ready = poll(&stdin_poll, 1, is_blocking ? -1 : 0);
  } while (ready < 0 && errno == EINTR);
  std::array<char, 4096> buffer;
  const ssize_t size = ready > 0 ? read(STDIN_FILENO, buffer.data(), buffer.size()) : 0;
  if (size > 0) input_buffer_.append(buffer.data(), size);
  return size > 0;
}

int Editor::read_character(wchar_t& character) {
  constexpr auto kInvalid = static_cast<std::size_t>(-1);
  constexpr auto kPartial = static_cast<std::size_t>(-2);
  while (true) {
    std::mbstate_t state = {};
    const std::size_t size = input_buffer_.empty() ? kPartial
                                                   : std::mbrtowc(&character, input_buffer_.data(),
                                                                  input_buffer_.size(), &state);
    if (size == kPartial) {
      if (!fill_input_buffer(true)) return 0;
    } else {
      input_buffer_.erase(0, size == kInvalid || size == 0 ? 1 : size);
      if (size != kInvalid) return 1;
    }
  }
}

unsigned char Editor::paste() {
  while (!input_buffer_.contains(kPasteEnd)) {
    if (!fill_input_buffer(true)) return CC_EOF;
  }
  const std::size_t end = input_buffer_.find(kPasteEnd);
  std::string text;
  for (std::size_t i = 0; i < end; ++i) {
    if (input_buffer_.compare(i, 2, "\r\n") != 0)
      text += input_buffer_[i] == '\r' ? '\n' : input_buffer_[i];
  }
  input_buffer_.erase(0, end + kPasteEnd.size());
  el_insertstr(line_.get(), text.c_str());
  return CC_REFRESH;
}

unsigned char Editor::complete() {
  const LineInfo* state = el_line(line_.get());
  const std::string before(state->buffer, state->cursor);
  if (trim_whitespace(before.substr(before.rfind('\n') + 1)).empty()) {
    el_insertstr(line_.get(), "  ");
    return CC_REFRESH;
  }
  Completions completions;
  try {
    completions = completer_(before);
  } catch (const std::exception&) {  // Exceptions must not unwind through libedit.
    return CC_ERROR;
  }
  const auto& [prefix, choices] = completions;
  if (choices.empty()) return CC_ERROR;
  const std::string& first = choices.front();
  const std::string common_prefix(first.begin(), std::ranges::mismatch(first, choices.back()).in1);
  if (common_prefix.size() > prefix.size() || choices.size() == 1) {
    el_insertstr(line_.get(), common_prefix.c_str() + prefix.size());
    return CC_REFRESH;
  }
  print_choices(choices);
  return CC_REDISPLAY;
}

void Editor::print_choices(const std::vector<std::string>& choices) const {
  const std::size_t count = std::min(choices.size(), kMaxListed);
  std::size_t width = 0;
  for (std::size_t i = 0; i < count; ++i) width = std::max(width, choices[i].size() + 2);
  const std::size_t per_row =
      std::max<std::size_t>((get_terminal_size(fileno(output_)).columns - 1) / width, 1);
  std::string text;
  for (std::size_t i = 0; i < count; ++i)
    text += fmt::format("{}{:{}}", i % per_row == 0 ? "\n" : "", choices[i], width);
  if (count < choices.size()) text += fmt::format("\nand {} more", choices.size() - count);
  write(text + '\n');
}

}  // namespace rote_shell

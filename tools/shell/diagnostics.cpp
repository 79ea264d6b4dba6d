#include "tools/shell/diagnostics.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <regex>
#include <sstream>
#include <utility>

#include "tools/shell/compiler.h"
#include "tools/shell/scopes.h"

namespace rote_shell {
namespace {

constexpr std::size_t kMaxNotes = 3;
constexpr std::size_t kMaxMessageLength = 240;

std::string shorten_message(const std::string& message) {
  static const std::regex kNoise(R"( \(aka '[^']{0,500}'\)| \[-W[\w=,+-]{1,80}\]$|\brote::)");
  std::string text = std::regex_replace(Scopes::strip_scope_names(message), kNoise, "");
  if (text.size() > kMaxMessageLength) text.replace(kMaxMessageLength, std::string::npos, "...");
  return text;
}

// Counts a transposition of adjacent characters as one edit.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::ranges::iota(row, 0);
  std::vector<std::size_t> above;
  for (std::size_t i = 1; i <= a.size(); ++i) {
    const std::vector<std::size_t> two_above = std::exchange(above, row);
    row[0] = i;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({above[j] + 1, row[j - 1] + 1, above[j - 1] + (a[i - 1] != b[j - 1])});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        row[j] = std::min(row[j], two_above[j - 2] + 1);
    }
  }
  return row.back();
}

std::string find_first_quoted(const std::string& text) {
  const std::size_t start = text.find('\'') + 1;
  return text.substr(start, text.find('\'', start) - start);
}

}  // namespace

std::string format_location(std::string_view file, int line) {
  return file == kPromptFile ? "" : fmt::format("{}:{}: ", file, line);
}

std::string format_suggestion(std::string_view unknown_name,
                              const std::vector<std::string>& names) {
  const auto distance = [&](const std::string& name) { return edit_distance(unknown_name, name); };
  const auto nearest = std::ranges::min_element(names, {}, distance);
  if (nearest == names.end() || *nearest == unknown_name ||
      distance(*nearest) > unknown_name.size() / 4)
    return "";
  return fmt::format("; did you mean '{}'?", *nearest);
}

bool Diagnostics::Entry::is_in_user_code() const {
  return file != kGeneratedFile && !file.starts_with("input_line_") && !is_library_header(file);
}

Diagnostics::Diagnostics(const std::string& compiler_output) {
  static const std::regex kHeading(R"(:(\d{1,9}):\d{1,9}: (?:fatal )?(error|warning|note): )");
  // Cling uses colour if it was started in a terminal, whatever its flags say.
  static const std::regex kColour("\x1b\\[[0-9;]*m");
  std::istringstream lines(std::regex_replace(compiler_output, kColour, ""));
  for (std::string line; std::getline(lines, line);) {
    std::smatch match;
    if (std::regex_search(line, match, kHeading)) {
      entries_.push_back({match.prefix(), std::stoi(match[1]), match[2], match.suffix()});
    } else if (line.starts_with("[runStaticInitializersOnce]")) {
      has_link_error_ = true;
    } else if (!entries_.empty() && !line.starts_with("In file included from") &&
               !line.starts_with("In module '") &&
               std::ranges::count(entries_.back().excerpt, '\n') < 2) {
      entries_.back().excerpt += "  " + line + '\n';
    }
  }
}

std::vector<Diagnostics::Entry>::const_iterator Diagnostics::first_error() const {
  return std::ranges::find(entries_, "error", &Entry::level);
}

bool Diagnostics::error_mentions(std::initializer_list<std::string_view> phrases) const {
  return has_error() && std::ranges::any_of(phrases, [&](std::string_view phrase) {
           return first_error()->message.contains(phrase);
         });
}

std::string Diagnostics::error(const std::vector<std::string>& names) const {
  const auto error = first_error();
  if (error == entries_.end()) return "";
  const auto end =
      std::find_if(error + 1, entries_.end(), [](const Entry& e) { return e.level != "note"; });
  // An error inside a template is shown at the user's line that led to it.
  const auto shown = std::find_if(error, end, [](const Entry& e) {
    return e.is_in_user_code() && (e.level == "error" || e.message.ends_with("requested here"));
  });

  std::string text = shown == end ? "" : format_location(shown->file, shown->line);
  text += "error: " + shorten_message(error->message);
  if (error_mentions({"undeclared identifier", "no member named", "unknown type name"}))
    text += format_suggestion(find_first_quoted(error->message), names);
  text += '\n';
  if (shown != end) text += shown->excerpt;

  // Omit the notes, which would list every non-viable operator overload.
  if (error_mentions({"invalid operands"})) return text;
  std::vector<std::string> notes;
  for (auto note = error + 1; note != end; ++note) {
    if (!note->message.starts_with("candidate") && !note->message.starts_with("because")) continue;
    std::string message = shorten_message(note->message);
    if (!std::ranges::contains(notes, message)) notes.push_back(std::move(message));
  }
  for (std::size_t i = 0; i < std::min(notes.size(), kMaxNotes); ++i)
    text += "note: " + notes[i] + '\n';
  if (notes.size() > kMaxNotes) text += fmt::format("and {} more\n", notes.size() - kMaxNotes);
  return text;
}

std::string Diagnostics::warnings() const {
  std::string text;
  for (const Entry& entry : entries_) {
    if (entry.level != "warning" || !entry.is_in_user_code()) continue;
    text += fmt::format("{}warning: {}\n{}", format_location(entry.file, entry.line),
                        shorten_message(entry.message), entry.excerpt);
  }
  return text;
}

}  // namespace rote_shell

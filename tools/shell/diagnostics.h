// Reduces the compiler's output to the diagnostics that are useful at a prompt.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace rote_shell {

/// The #line file names of code typed at the prompt, and of the shell's generated wrappers.
inline constexpr std::string_view kPromptFile = "<prompt>";
inline constexpr std::string_view kGeneratedFile = "<shell>";

/// Returns "FILE:LINE: ", or an empty string for code typed at the prompt.
std::string format_location(std::string_view file, int line);

class Diagnostics {
 public:
  explicit Diagnostics(const std::string& compiler_output);

  bool has_error() const { return first_error() != entries_.end(); }
  /// Whether the first error's message contains any of `phrases`.
  bool error_mentions(std::initializer_list<std::string_view> phrases) const;
  /// The first error, with the user's line and a few notes, or an empty string. For an unknown
  /// name it suggests the nearest of `names`.
  std::string error(const std::vector<std::string>& names) const;
  /// The warnings in the user's code.
  std::string warnings() const;
  bool has_link_error() const { return has_link_error_; }

 private:
  struct Entry {
    std::string file;
    int line;
    std::string level;
    std::string message;
    std::string excerpt = {};

    bool is_in_user_code() const;
  };

  std::vector<Entry>::const_iterator first_error() const;

  std::vector<Entry> entries_;
  bool has_link_error_ = false;
};

/// Returns "; did you mean 'NAME'?" if one of `names` is within a small edit distance of
/// `unknown_name`, and otherwise an empty string.
std::string format_suggestion(std::string_view unknown_name, const std::vector<std::string>& names);

}  // namespace rote_shell

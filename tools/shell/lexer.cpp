#include "tools/shell/lexer.h"

#include <algorithm>
#include <cctype>
#include <string>

namespace rote_shell {
namespace {

using Kind = Token::Kind;
constexpr std::size_t kNotFound = std::string_view::npos;
constexpr std::string_view kSpace = " \t\n\r\f\v";

struct Extent {
  Kind kind;
  std::size_t size;
};

bool is_digit(char c) { return c >= '0' && c <= '9'; }

// Stops at an unterminated comment. Returns true if it skipped a newline.
bool skip_space_and_comments(std::string_view& source) {
  bool skipped_newline = false;
  while (!source.empty()) {
    std::size_t size = 0;
    if (kSpace.find(source[0]) != kNotFound) size = 1;
    else if (source.starts_with("\\\n")) size = 2;
    else if (source.starts_with("//")) size = std::min(source.find('\n'), source.size());
    else if (source.starts_with("/*") && source.find("*/", 2) != kNotFound)
      size = source.find("*/", 2) + 2;
    else break;
    skipped_newline |= source[0] == '\n';
    source.remove_prefix(size);
  }
  return skipped_newline;
}

Extent scan_quoted(std::string_view source) {
  std::size_t i = 1;
  for (; i < source.size() && source[i] != '\n'; ++i) {
    if (source[i] == source[0]) return {Kind::Text, i + 1};
    if (source[i] == '\\') ++i;
  }
  return {Kind::UnclosedText, std::min(i, source.size())};
}

Extent scan_raw_string(std::string_view source, std::size_t quote) {
  const std::size_t open = source.find_first_of("(\n", quote);
  if (open == kNotFound || source[open] != '(')
    return {Kind::UnclosedText, std::min(open, source.size())};
  const std::string closer = ')' + std::string(source.substr(quote + 1, open - quote - 1)) + '"';
  const std::size_t close = source.find(closer, open);
  if (close == kNotFound) return {Kind::UnclosedBlock, source.size()};
  return {Kind::Text, close + closer.size()};
}

Extent scan_number(std::string_view source) {
  std::size_t size = 1;
  while (size < source.size() &&
         (is_word_character(source[size]) || source[size] == '.' || source[size] == '\'')) {
    ++size;
  }
  return {Kind::Number, size};
}

Extent scan_word(std::string_view source) {
  const std::size_t size = std::ranges::find_if_not(source, is_word_character) - source.begin();
  const bool is_raw = Token{.text = source.substr(0, size)}.is_any({"R", "LR", "uR", "UR", "u8R"});
  if (is_raw && source.substr(size).starts_with('"')) return scan_raw_string(source, size);
  return {Kind::Word, size};
}

Extent scan_token(std::string_view source) {
  if (source.empty()) return {Kind::End, 0};
  if (source.starts_with("/*")) return {Kind::UnclosedBlock, source.size()};
  if (source[0] == '"' || source[0] == '\'') return scan_quoted(source);
  if (is_digit(source[0]) || (source[0] == '.' && source.size() > 1 && is_digit(source[1])))
    return scan_number(source);
  if (is_word_character(source[0])) return scan_word(source);
  // ">>" stays two tokens, since it may close two lists of template arguments.
  const bool is_pair = Token{.text = source.substr(0, 2)}.is_any(
      {"::", "->", "++", "--", "<<", "<=", "==", "!=", "&&", "||"});
  return {Kind::Symbol, is_pair ? 2U : 1U};
}

}  // namespace

bool Token::is_any(std::initializer_list<std::string_view> others) const {
  return std::ranges::contains(others, text);
}

bool is_word_character(char c) {
  const auto byte = static_cast<unsigned char>(c);
  return byte >= 0x80 || c == '_' || std::isalnum(byte) != 0;
}

std::string_view trim_whitespace(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

Token take_token(std::string_view& source) {
  const bool starts_line = skip_space_and_comments(source);
  const auto [kind, size] = scan_token(source);
  const Token token = {kind, source.substr(0, size), starts_line};
  source.remove_prefix(size);
  return token;
}

Tokens tokenize(std::string_view source) {
  Tokens tokens;
  for (Token token; (token = take_token(source)).kind != Kind::End;) tokens.push_back(token);
  return tokens;
}

}  // namespace rote_shell

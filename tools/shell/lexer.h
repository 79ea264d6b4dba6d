// A minimal C++ lexer: enough to find a statement's end and the names that it declares.
#pragma once

#include <initializer_list>
#include <string_view>
#include <vector>

namespace rote_shell {

struct Token {
  enum class Kind { End, Word, Number, Text, Symbol, UnclosedText, UnclosedBlock };

  Kind kind = Kind::End;
  std::string_view text;  ///< A view into the source, so it is also the position.
  bool starts_line = false;

  bool is(std::string_view other) const { return text == other; }
  bool is_any(std::initializer_list<std::string_view> others) const;
  bool is_word() const { return kind == Kind::Word; }
  bool opens() const { return is_any({"(", "[", "{"}); }
  bool closes() const { return is_any({")", "]", "}"}); }
  const char* begin() const { return text.data(); }
  const char* end() const { return text.data() + text.size(); }
};

using Tokens = std::vector<Token>;

bool is_word_character(char c);
std::string_view trim_whitespace(std::string_view text);

/// Removes the first token from `source`, with the space and comments before it.
Token take_token(std::string_view& source);
inline Token peek_token(std::string_view source) { return take_token(source); }
Tokens tokenize(std::string_view source);

}  // namespace rote_shell

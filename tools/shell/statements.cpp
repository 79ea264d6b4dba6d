#include "tools/shell/statements.h"

#include <algorithm>
#include <string>

#include "tools/shell/declarations.h"
#include "tools/shell/lexer.h"

namespace rote_shell {
namespace {

using Kind = Statement::Kind;

std::string_view take_line(std::string_view& source) {
  const std::string_view line = source.substr(0, source.find('\n'));
  source.remove_prefix(line.size());
  return line;
}

bool starts_command(std::string_view source) {
  return source.starts_with(':') && !source.starts_with("::") && !source.starts_with(": ");
}

Kind take_directive(std::string_view& source) {
  int depth = 0;
  while (true) {
    std::string_view line = take_line(source);
    const bool is_continued = line.ends_with('\\');
    if (take_token(line).is("#")) {
      const Token name = take_token(line);
      depth += name.is_any({"if", "ifdef", "ifndef"}) ? 1 : name.is("endif") ? -1 : 0;
    }
    if (depth <= 0 && !is_continued) return Kind::Directive;
    if (source.empty()) return Kind::Unfinished;
    source.remove_prefix(1);
  }
}

// Scans one C++ statement. Recovers from a missing bracket or quote, so that the compiler reports
// the error instead of the prompt waiting for more input.
class CodeScanner {
 public:
  Kind take(std::string_view& source) {
    while (true) {
      const Token token = take_token(source);
      if (token.kind == Token::Kind::End || token.kind == Token::Kind::UnclosedBlock)
        return Kind::Unfinished;
      if (token.closes() && bracket_stack_.empty()) {
        take_line(source);
        return Kind::Unmatched;
      }
      add(token);
      if (bracket_stack_.empty() && ends_before(source)) return Kind::Code;
    }
  }

 private:
  // In `bracket_stack_`, represents the parenthesis after `for`, `if` and the like.
  static constexpr char kControlParenthesis = 'h';

  void add(const Token& token) {
    closed_control_ = false;
    if (token.opens()) {
      const bool is_control =
          token.is("(") && !tokens_.empty() &&
          tokens_.back().is_any({"if", "constexpr", "for", "while", "switch", "catch"});
      bracket_stack_ += is_control ? kControlParenthesis : token.text[0];
    } else if (token.is("}")) {
      const std::size_t brace = bracket_stack_.rfind('{');
      bracket_stack_.resize(brace == std::string::npos ? 0 : brace);
      has_body_ |= bracket_stack_.empty();
    } else if (token.closes() && !bracket_stack_.ends_with('{')) {
      closed_control_ = bracket_stack_.ends_with(kControlParenthesis);
      bracket_stack_.pop_back();
    } else if (token.is(";") || token.kind == Token::Kind::UnclosedText) {
      while (bracket_stack_.ends_with('(') || bracket_stack_.ends_with('['))
        bracket_stack_.pop_back();
    } else if (bracket_stack_.empty()) {
      if (token.is_any({"do", "try"})) ++pending_clauses_;
      if (token.is_any({"while", "catch"}) && pending_clauses_ > 0) {
        --pending_clauses_;
        is_do_loop_ = token.is("while");
      }
    }
    tokens_.push_back(token);
  }

  bool ends_before(std::string_view rest) const {
    const Token& last = tokens_.back();
    const Token next = peek_token(rest);
    if (pending_clauses_ > 0 || (next.is_any({"else", "catch"}) && last.is_any({";", "}"})))
      return false;
    if (last.is(";")) return true;
    if (next.starts_line || next.kind == Token::Kind::End)
      return !needs_more() && !continues_statement(rest);
    return last.is("}") && next.is_word() && !starts_type();
  }

  bool starts_type() const {
    return tokens_[0].is_any({"struct", "class", "union", "enum", "typedef"});
  }

  bool needs_more() const {
    const Token& last = tokens_.back();
    if (last.kind == Token::Kind::Symbol && !last.closes() && !last.is_any({"++", "--", ">"}))
      return true;
    if (last.is("else") || (closed_control_ && !is_do_loop_)) return true;
    if (has_body_) return false;
    if (starts_type() || tokens_[0].is_any({"template", "namespace"})) return true;
    const Declaration::Kind kind =
        find_declaration(tokens_, [](std::string_view) { return false; }).kind;
    return kind == Declaration::Kind::Function || kind == Declaration::Kind::Extension;
  }

  Tokens tokens_;
  std::string bracket_stack_;
  int pending_clauses_ = 0;  // The `while` of a `do`, or the `catch` of a `try`.
  bool closed_control_ = false;
  bool is_do_loop_ = false;
  bool has_body_ = false;
};

Kind take_statement(std::string_view& source) {
  if (source.starts_with('#')) return take_directive(source);
  if (!starts_command(source)) return CodeScanner().take(source);
  std::string_view rest = source;
  if (trim_whitespace(take_line(rest)).ends_with('{'))
    return CodeScanner().take(source) == Kind::Unfinished ? Kind::Unfinished : Kind::Command;
  source = rest;
  return Kind::Command;
}

}  // namespace

std::vector<Statement> split_statements(std::string_view source) {
  std::vector<Statement> statements;
  int line = 1;
  const char* counted = source.data();
  for (Token first; (first = peek_token(source)).kind != Token::Kind::End;) {
    source.remove_prefix(first.begin() - source.data());
    line += std::count(counted, first.begin(), '\n');
    counted = first.begin();
    const std::string_view start = source;
    const Kind kind = take_statement(source);
    statements.push_back({kind, start.substr(0, start.size() - source.size()), line});
  }
  return statements;
}

bool is_unfinished(std::string_view source) {
  const std::vector<Statement> statements = split_statements(source);
  return !statements.empty() && statements.back().kind == Kind::Unfinished;
}

bool continues_statement(std::string_view line) {
  const Token first = take_token(line);
  // With no space after them these start something new: `-x`, `*pointer`, `:help`.
  if (first.is_any({"+", "-", "*", "&", ":"})) return line.starts_with(' ');
  return first.is_any({".", "->", "?", ",", ";", "=", "==", "!=", "<", ">", "<=", "<<", "&&", "||",
                       "|", "/", "%", "else", "catch"});
}

}  // namespace rote_shell

#include "tools/shell/declarations.h"

#include <algorithm>

namespace rote_shell {
namespace {

using Kind = Declaration::Kind;

bool is_integer_type(const Token& token) {
  return token.is_any({"bool", "char", "short", "int", "long", "signed", "unsigned", "size_t",
                       "int32_t", "int64_t", "uint32_t", "uint64_t"});
}

bool is_type_keyword(const Token& token) {
  return token.is_any({"auto", "void", "float", "double"}) ||
         (is_integer_type(token) && !token.text.ends_with("_t"));
}

bool is_specifier(const Token& token) {
  return token.is_any({"const", "volatile", "static", "inline", "constexpr", "consteval",
                       "constinit", "extern", "thread_local", "typename"});
}

bool is_name(const Token& token) {
  return token.is_word() && !is_type_keyword(token) && !is_specifier(token) &&
         !token.is_any({"and", "or", "xor", "not", "new", "delete", "throw", "return", "sizeof",
                        "if", "else", "for", "while", "do", "switch", "try", "goto", "operator"});
}

class Parser {
 public:
  Parser(const Tokens& tokens, const IsVariable& is_variable)
      : tokens_(tokens), is_variable_(is_variable) {}

  Declaration parse() {
    bool is_template = false;
    while (consume("template")) {
      is_template = true;
      if (peek().is("<") && peek(1).is(">")) return parse_specialization();
      skip_template_arguments();
      if (consume("requires")) skip_constraint();
    }
    while (peek().is("[") && peek(1).is("[")) skip_brackets();
    if (peek().is("inline") && peek(1).is("namespace")) ++next_;
    if (consume("namespace")) return parse_name(peek(1).is("=") ? Kind::Type : Kind::Extension);
    if (peek().is_any({"struct", "class", "union", "enum", "concept"})) {
      next_ += peek(1).is_any({"class", "struct"}) ? 2 : 1;
      return parse_name(peek(1).is_any({"::", "<"}) ? Kind::Extension : Kind::Type);
    }
    if (consume("using"))
      return peek(1).is("=") ? parse_name(Kind::Type) : Declaration{Kind::Other};
    if (peek().is_any({"typedef", "static_assert"})) return {Kind::Other};
    if (peek().is("extern") && peek(1).kind == Token::Kind::Text) return {Kind::Other};
    Declaration declaration = parse_typed_declaration();
    if (is_template && declaration.kind == Kind::None) declaration.kind = Kind::Other;
    if (is_template && declaration.kind == Kind::Variables) declaration.kind = Kind::Constants;
    return declaration;
  }

 private:
  const Token& peek(std::size_t ahead = 0) const {
    static const Token kEnd;
    return next_ + ahead < tokens_.size() ? tokens_[next_ + ahead] : kEnd;
  }
  bool is_done() const { return next_ >= tokens_.size(); }
  bool consume(std::string_view text) {
    const bool matches = peek().is(text);
    next_ += matches ? 1 : 0;
    return matches;
  }
  bool mentions(std::initializer_list<std::string_view> texts) const {
    return std::ranges::any_of(tokens_, [&](const Token& token) { return token.is_any(texts); });
  }
  Declaration parse_name(Kind kind) const {
    return is_name(peek()) ? Declaration{kind, {std::string(peek().text)}}
                           : Declaration{Kind::Other};
  }

  // Skips one token, or the entire bracketed group if the token opens one.
  void skip_brackets() {
    int depth = 0;
    do {
      depth += peek().opens() ? 1 : peek().closes() ? -1 : 0;
      ++next_;
    } while (depth > 0 && !is_done());
  }

  // Consumes nothing unless the argument list is complete.
  void skip_template_arguments() {
    if (!peek().is("<")) return;
    const std::size_t start = next_;
    int depth = 0;
    do {
      depth += peek().is("<") ? 1 : peek().is(">") ? -1 : 0;
      skip_brackets();
    } while (depth > 0 && !is_done());
    if (depth > 0) next_ = start;
  }

  bool skip_qualified_name() {
    consume("::");
    while (is_name(peek())) {
      const bool is_decltype = peek().is("decltype");
      ++next_;
      if (is_decltype) skip_brackets();
      else skip_template_arguments();
      if (!consume("::")) return true;
    }
    return false;
  }

  void skip_constraint() {
    do {
      if (peek().is("(")) skip_brackets();
      else skip_qualified_name();
    } while (consume("&&") || consume("||"));
  }

  bool skip_pointers() {
    const std::size_t start = next_;
    while (peek().is_any({"*", "&", "&&", "const"})) ++next_;
    return next_ > start;
  }

  Declaration parse_specialization() {
    next_ += 2;
    if (consume("struct") || consume("class")) return parse_name(Kind::Extension);
    Declaration declaration = parse_typed_declaration();
    declaration.kind = declaration.names.empty() ? Kind::Other : Kind::Extension;
    return declaration;
  }

  // At a parenthesis after a declared name: parameters, or a constructor's arguments?
  bool has_parameters() const {
    Parser after = *this;
    after.skip_brackets();
    if (peek(1).is(")") || after.peek().is_any({"{", "->", "const", "noexcept", "requires"}))
      return true;
    Parser first = *this;
    ++first.next_;
    if (is_specifier(first.peek())) return true;
    if (is_type_keyword(first.peek())) return !first.peek(1).is_any({"(", "{"});
    if (!first.skip_qualified_name()) return false;
    if (first.peek().is_any({"&", "&&"}) && !is_variable_(peek(1).text)) return true;
    return is_name(first.peek());
  }

  Declaration parse_typed_declaration() {
    if (is_variable_(peek().text) && !peek(1).is("::")) return {};
    const std::size_t start = next_;
    while (is_specifier(peek())) ++next_;
    const std::size_t type = next_;
    const bool is_builtin = is_type_keyword(peek());
    if (is_builtin) {
      while (is_type_keyword(peek()) || is_specifier(peek())) ++next_;
    } else if (!skip_qualified_name() || peek().is("(")) {
      return parse_constructor(type);
    }
    const bool is_integer = is_integer_type(tokens_[next_ - 1]);
    const bool may_be_multiplication = skip_pointers() && !is_builtin && type == start;

    if (peek().is("operator")) return {Kind::Other};
    if (peek().is("[") && peek(1).is_word() && mentions({"auto"}) && is_builtin)
      return parse_bindings();
    if (is_builtin && peek().is("(") && peek(1).is("*") && is_name(peek(2)) && peek(4).is("("))
      return {Kind::Variables, {std::string(peek(2).text)}};
    if (!is_name(peek())) return {};

    const Token name = peek();
    ++next_;
    skip_template_arguments();
    if (peek().is("::") && (!may_be_multiplication || tokens_.back().is("}")))
      return {Kind::Extension, {std::string(name.text)}};
    if (peek().is("(") && has_parameters() &&
        (!may_be_multiplication || tokens_.back().is_any({"}", ";"})))
      return {Kind::Function, {std::string(name.text)}};
    if (may_be_multiplication && !peek().is_any({"=", "{", ";"})) return {};

    const auto has = [&](std::initializer_list<std::string_view> specifiers) {
      return std::any_of(&tokens_[start], &tokens_[type],
                         [&](const Token& token) { return token.is_any(specifiers); });
    };
    const bool is_constant = has({"constexpr", "constinit", "extern"}) ||
                             (has({"const"}) && is_integer && !mentions({"(", "[", ".", "*", "/"}));
    return {is_constant ? Kind::Constants : Kind::Variables, parse_declarators(name)};
  }

  // Outside its class, a constructor or a destructor has no type before it.
  Declaration parse_constructor(std::size_t start) {
    next_ = start;
    const bool is_constructor = peek(1).is("::") && (peek(2).is(peek().text) || peek(2).is("~"));
    return is_constructor ? parse_name(Kind::Extension) : Declaration{};
  }

  Declaration parse_bindings() {
    Declaration declaration = {Kind::Variables};
    for (; !is_done() && !peek().is("]"); ++next_) {
      if (peek().is_word()) declaration.names.emplace_back(peek().text);
    }
    return declaration;
  }

  std::vector<std::string> parse_declarators(const Token& first) {
    std::vector<std::string> names = {std::string(first.text)};
    while (!is_done()) {
      if (consume(",")) {
        skip_pointers();
        if (is_name(peek())) names.emplace_back(peek().text);
      } else if (is_name(peek()) && peek(1).is("<") && !is_variable_(peek().text)) {
        ++next_;
        skip_template_arguments();
      } else {
        skip_brackets();
      }
    }
    return names;
  }

  const Tokens& tokens_;
  const IsVariable& is_variable_;
  std::size_t next_ = 0;
};

}  // namespace

Declaration find_declaration(const Tokens& tokens, const IsVariable& is_variable) {
  return Parser(tokens, is_variable).parse();
}

}  // namespace rote_shell

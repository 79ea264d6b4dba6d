#include "tools/shell/header_index.h"

#include <fmt/format.h>

#include <fstream>
#include <sstream>
#include <utility>

#include "tools/shell/compiler.h"
#include "tools/shell/lexer.h"

namespace rote_shell {
namespace {

void add_names(const Tokens& tokens, HeaderIndex& index) {
  // For each open brace, the namespace that it opens, or "?" for a class or a function.
  std::vector<std::string> scopes = {""};
  std::string opening = "?";
  for (std::size_t i = 1; i + 1 < tokens.size(); ++i) {
    const Token& before = tokens[i - 1];
    const Token& token = tokens[i];
    const std::string word(token.text);
    if (token.is("{")) {
      scopes.push_back(std::exchange(opening, "?"));
    } else if (token.is("}") && scopes.size() > 1) {
      scopes.pop_back();
    } else if (token.is(";")) {
      opening = "?";
    } else if (!token.is_word()) {
      continue;
    } else if (before.is("namespace") || (before.is("::") && opening != "?")) {
      const std::string outer = before.is("::") ? opening : scopes.back();
      index.types[outer].insert(word);
      opening = outer.empty() ? word : fmt::format("{}::{}", outer, word);
    } else if (before.is_any({"class", "struct", "using", "concept"})) {
      const bool is_template_parameter = i > 1 && tokens[i - 2].is_any({"<", ","});
      if (!is_template_parameter && !tokens[i + 1].is("::") && !token.is("namespace"))
        index.types[scopes.back()].insert(word);
    } else if (tokens[i + 1].is("(")) {
      index.called_names.insert(word);
    }
  }
}

}  // namespace

const HeaderIndex& get_header_index() {
  static const HeaderIndex kIndex = [] {
    HeaderIndex index;
    const std::ifstream file(get_module_directory() / "expanded_headers.txt");
    const std::string text = (std::ostringstream() << file.rdbuf()).str();
    add_names(tokenize(text), index);
    return index;
  }();
  return kIndex;
}

}  // namespace rote_shell

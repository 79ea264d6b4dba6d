// Splits source into statements. One that ends its line needs no semicolon.
#pragma once

#include <string_view>
#include <vector>

namespace rote_shell {

struct Statement {
  enum class Kind {
    Code,
    Directive,   ///< A preprocessor line, or everything from an #if to its #endif.
    Command,     ///< A line that starts with a colon.
    Unfinished,  ///< The source ends before the statement does.
    Unmatched,   ///< Has a closing bracket without an opening one.
  };

  Kind kind;
  std::string_view text;
  int line;
};

std::vector<Statement> split_statements(std::string_view source);

bool is_unfinished(std::string_view source);

/// Whether `line` can only continue the previous line, as `.relu()` or `else` do.
bool continues_statement(std::string_view line);

}  // namespace rote_shell

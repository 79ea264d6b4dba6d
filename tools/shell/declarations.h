// Determines from a statement's tokens what it declares, and thus the scope to compile it in.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tools/shell/lexer.h"

namespace rote_shell {

struct Declaration {
  enum class Kind {
    None,       ///< An expression, a loop or a block.
    Variables,  ///< Their initializers run, and may fail.
    Constants,  ///< Variables that must be usable in constant expressions.
    Function,
    Type,
    Extension,  ///< Adds to the class, template or namespace that it names.
    Other,      ///< An operator, a using-directive, an assertion.
  };

  Kind kind = Kind::None;
  std::vector<std::string> names = {};
};

/// `a * b` and `a < b, c > d` declare nothing if `a` is a variable.
using IsVariable = std::function<bool(std::string_view)>;

Declaration find_declaration(const Tokens& tokens, const IsVariable& is_variable);

}  // namespace rote_shell

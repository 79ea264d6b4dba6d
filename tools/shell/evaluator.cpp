#include "tools/shell/evaluator.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <rote/interrupt.h>

#include <algorithm>
#include <iostream>

#include "tools/shell/compiler.h"
#include "tools/shell/diagnostics.h"
#include "tools/shell/help.h"
#include "tools/shell/prelude.h"
#include "tools/shell/signals.h"

namespace rote_shell {
namespace {

using Kind = Declaration::Kind;

// Puts `code` on separate lines, so that diagnostics quote it as it was written.
std::string add_line_directives(const Code& code) {
  return fmt::format("\n#line {} {}\n{}\n#line 1 \"{}\"\n", code.line,
                     make_string_literal(code.file), code.text, kGeneratedFile);
}

bool is_expression(const Tokens& tokens) {
  return !tokens.back().is(";") &&
         !tokens[0].is_any({"{", "if", "else", "for", "while", "do", "switch", "try", "throw"});
}

// Optimization is slow, so only definitions with loops get it. A loop typed as a statement does
// not, since Ctrl-C could jump out of it while the user's variables are in registers.
std::string_view get_optimization_pragma(const Code& definition) {
  const bool has_loop = std::ranges::any_of(
      tokenize(definition.text), [](const Token& token) { return token.is_any({"for", "while"}); });
  return has_loop ? "\n#pragma cling optimize(2)\n" : "";
}

std::string strip_storage_class(std::string_view text, const Tokens& tokens) {
  std::string result(text);
  for (const Token& token : tokens) {
    if (!token.is_word()) break;
    if (token.is_any({"static", "inline", "thread_local"}))
      result.replace(token.begin() - text.data(), token.text.size(), token.text.size(), ' ');
  }
  return result;
}

}  // namespace

Evaluator::Evaluator() { declare(Scopes::start()); }

void Evaluator::evaluate(const Code& code) {
  const Tokens tokens = tokenize(code.text);
  if (tokens[0].is("return")) throw std::runtime_error("there is no function to return from");
  const Declaration declaration =
      find_declaration(tokens, [&](std::string_view name) { return scopes_.is_variable(name); });
  switch (declaration.kind) {
    case Kind::None:
      // The comma operator accepts void, and keeps temporaries alive until the value is printed.
      if (is_expression(tokens)) run("(", code, "), rote_shell::Show();");
      else run("", code, ";");
      return;
    case Kind::Variables: define_variables(declaration, code, tokens); break;
    default:
      if (declaration.kind == Kind::Function && declaration.names[0] == "main")
        run_main(code, tokens);
      else define(declaration, code);
  }
  if (!tokens.back().is(";") && !tokens[0].is("template")) show_variables(declaration, code);
}

void Evaluator::run(std::string_view before, const Code& code, std::string_view after) {
  const std::string name = fmt::format("shell_run_{}", ++function_count_);
  const std::string source = scopes_.enclose(fmt::format(
      "extern \"C\" void {}() {{ {}{}{} }}", name, before, add_line_directives(code), after));
  declare_and_call(source, try_compiling(source), name);
}

void Evaluator::preprocess(const Code& directive) {
  const std::string source = add_line_directives(directive);
  check_and_declare(source, try_compiling(source));
}

void Evaluator::define(const Declaration& declaration, const Code& code) {
  const std::string text =
      fmt::format("{}{};", get_optimization_pragma(code), add_line_directives(code));
  bool is_nested = scopes_.conflicts_with(declaration);
  std::string source = scopes_.wrap_in_scope(declaration, text, is_nested, true);
  ChildResult dry_run = try_compiling(source);
  if (Diagnostics(dry_run.output)
          .error_mentions({"redefinition", "conflicts with", "cannot be overloaded", "redeclar",
                           "different kind of", "does not match previous", "in previous decl"})) {
    const std::string nested = scopes_.wrap_in_scope(declaration, text, true);
    ChildResult second = try_compiling(nested);
    // A member cannot be defined apart from its class, and the first error says so better.
    if (!Diagnostics(second.output).error_mentions({"does not enclose"})) {
      is_nested = true;
      source = nested;
      dry_run = std::move(second);
    }
  }
  check_and_declare(source, dry_run);
  scopes_.record(declaration, is_nested);
}

// The variables are function-local statics, so that their initializers run outside cling, where
// they can be interrupted. Their names are bound as references only after that succeeds.
void Evaluator::define_variables(const Declaration& declaration, const Code& code,
                                 const Tokens& tokens) {
  const int number = ++function_count_;
  std::string members;
  std::string references;
  for (const std::string& name : declaration.names) {
    members += fmt::format("decltype(({0})) shell_{0}_; ", name);
    references += fmt::format("auto& {0} = shell_make_{1}().shell_{0}_;\n", name, number);
  }
  const std::string text = strip_storage_class(code.text, tokens);
  const std::string source = scopes_.enclose(
      fmt::format("{4}auto shell_make_{0}() {{ static {1}; struct {{ {2} }} "
                  "shell_made{{{3}}}; return shell_made; "
                  "}}\nextern \"C\" void shell_run_{0}() {{ shell_make_{0}(); }}",
                  number, add_line_directives({text, code.file, code.line}), members,
                  fmt::join(declaration.names, ", "), get_optimization_pragma(code)));
  const ChildResult dry_run = try_compiling(source);
  // Only the compiler can tell `Tensor f(Tensor);` from `Tensor y(x);`.
  if (Diagnostics(dry_run.output).error_mentions({"function declared in block scope"}))
    return define({Kind::Function, {declaration.names[0]}}, code);
  declare_and_call(source, dry_run, fmt::format("shell_run_{}", number));

  bool is_nested = scopes_.conflicts_with(declaration);
  // The scope may contain names that `scopes_` does not track, such as enumerators.
  if (!is_nested)
    is_nested = !try_compiling(scopes_.wrap_in_scope(declaration, references, false)).succeeded;
  declare(scopes_.wrap_in_scope(declaration, references, is_nested));
  scopes_.record(declaration, is_nested);
}

void Evaluator::show_variables(const Declaration& declaration, const Code& code) {
  std::string print_statements;
  for (const std::string& name : declaration.names) {
    if (scopes_.is_variable(name)) print_statements += fmt::format("{}, rote_shell::Show();", name);
  }
  if (!print_statements.empty()) run(print_statements, {"", code.file, code.line}, "");
}

void Evaluator::run_main(const Code& code, const Tokens& tokens) {
  const auto name = std::ranges::find(tokens, "main", &Token::text);
  const auto body = std::ranges::find(tokens, "{", &Token::text);
  if (body == tokens.end() || !(name[2].is(")") || name[2].is("void")))
    throw std::runtime_error("main needs a body, and takes no parameters here");
  const int line = code.line + std::count(tokens.front().begin(), body->begin(), '\n');
  run("rote_shell::check_exit_status([]() -> int {",
      {{body->begin(), tokens.back().end()}, code.file, line}, "return 0; }());");
}

void Evaluator::check_and_declare(const std::string& source, const ChildResult& dry_run) const {
  if (was_ctrl_c_pressed()) throw rote::Interrupted("interrupted");
  const Diagnostics diagnostics(dry_run.output);
  if (diagnostics.has_error()) {
    std::vector<std::string> names = scopes_.names();
    std::ranges::move(get_documented_names(), std::back_inserter(names));
    throw CompileError(diagnostics.error(names));
  }
  // A definition may call what is defined only later.
  if (!dry_run.succeeded && !diagnostics.has_link_error())
    throw std::runtime_error("the compiler crashed on this statement");
  std::cerr << diagnostics.warnings();
  declare(source, !dry_run.output.empty());
}

void Evaluator::declare_and_call(const std::string& source, const ChildResult& dry_run,
                                 const std::string& function) const {
  if (Diagnostics(dry_run.output).has_link_error()) {
    const std::string name = demangled(find_undefined_symbol(source, function).c_str());
    throw std::runtime_error(
        fmt::format("{} is declared but not defined",
                    name.empty() ? "something" : Scopes::strip_scope_names(name)));
  }
  check_and_declare(source, dry_run);
  run_interruptibly(find_function(function));
}

}  // namespace rote_shell

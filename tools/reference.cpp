// Generates docs/reference.md from the function lists and the op registry. With a path argument,
// only checks that this file is up to date.
#include <rote/extend.h>
#include <rote/extend/function.h>

#include <algorithm>
#include <fstream>
#include <iostream>
#include <regex>
#include <sstream>

using namespace rote;

namespace {

std::string shorten_parameters(const std::string& parameters) {
  static const std::regex kNoise(R"(const |&|std::| (?=,)|_t\b)");
  return std::regex_replace(parameters, kNoise, "");
}

std::string escape_table_cell(const std::string& text) {
  static const std::regex kMarkup(R"([|*<])");
  return std::regex_replace(text, kMarkup, R"(\$&)");
}

void list_functions(std::ostream& out) {
  std::string section;
  for (const FunctionSchema& function : all_functions()) {
    if (std::exchange(section, function.section) != section)
      out << "\n## " << section << "\n\n| function | forms | result |\n|---|---|---|\n";
    out << "| `" << function.name << shorten_parameters(function.declaration) << "` | "
        << (function.is_method ? "m" : "") << (function.has_in_place ? "i" : "")
        << (function.has_out ? "o" : "") << " | " << escape_table_cell(function.description)
        << " |\n";
  }
}

// Omits backward ops, and element-wise ops that `list_functions` has already listed.
void list_ops(std::ostream& out) {
  out << "\n## Primitive ops\n\nThe functions above decompose into these, and into an op for each "
         "element-wise function. Cache\nstatistics name them; `find_op(name).help()` lists their "
         "arguments.\n\n"
         "| op | attributes | result |\n|---|---|---|\n";
  const std::vector<FunctionSchema> functions = all_functions();
  for (const Op* op : all_ops()) {
    const auto matches_op = [&](const FunctionSchema& function) {
      return function.description == op->description() && function.section == functions[0].section;
    };
    if (op->is_composite() || op->name().contains("_backward") ||
        std::ranges::any_of(functions, matches_op))
      continue;
    out << "| `" << op->name() << "` |";
    for (const Attribute& attribute : op->schema().attributes())
      out << " `" << attribute.name << '`';
    out << " | " << escape_table_cell(op->description()) << " |\n";
  }
}

}  // namespace

int main(int argc, char** argv) try {
  std::ostringstream text;
  text << "# Reference\n\n<!-- Written by `./dev reference`. -->\n\n"
          "Each is a free function in namespace `rote`. Its other forms are **m**, the method "
          "`self.f(...)`;\n"
          "**i**, in place as `self.f_(...)`; and **o**, `f_out(out, ...)`. An `Operand` is a "
          "tensor or a\nnumber. The other members of `Tensor`, such as `to`, `item` and "
          "`backward`, and the classes of `nn`,\n`optim`, `data` and `cuda` are in [Classes and "
          "other declarations](api.md).\n";
  list_functions(text);
  list_ops(text);
  if (argc < 2) return !(std::cout << text.str());
  if ((std::ostringstream() << std::ifstream(argv[1]).rdbuf()).str() == text.str()) return 0;
  std::cerr << argv[1] << " is out of date; run ./dev reference\n";
  return 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

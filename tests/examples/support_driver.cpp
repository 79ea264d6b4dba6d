// Runs the examples' downloader and tokenizer for support_test.py.
#include <iostream>
#include <vector>

#include "examples/hub.h"
#include "examples/tokenizer.h"

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.at(0) == "fetch") {
    std::cout << get_model_file(arguments.at(1), arguments.at(2));
    return 0;
  }
  const Tokenizer tokenizer(read_text(arguments.at(1)));
  for (const auto token : tokenizer.encode(read_text(arguments.at(2)))) std::cout << token << ' ';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

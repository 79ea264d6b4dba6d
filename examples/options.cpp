#include "options.h"

#include <CLI/CLI.hpp>
#include <iostream>

int run_example(int argc, char** argv, const std::string& description,
                const std::vector<Option>& options, const std::function<int()>& body) try {
  CLI::App app(description);
  app.option_defaults()->always_capture_default();
  for (const Option& option : options) {
    std::visit(
        [&]<class T>(T* value) {
          if constexpr (std::same_as<T, bool>) app.add_flag(option.name, *value, option.help);
          else if constexpr (std::is_arithmetic_v<T>)
            app.add_option(option.name, *value, option.help)->check(CLI::NonNegativeNumber);
          else
            app.add_option(option.name, *value, option.help)
                ->required(!option.name.starts_with('-'));
        },
        option.value);
  }
  CLI11_PARSE(app, argc, argv);
  return body();
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}

// The command line of an example.
#pragma once

#include <functional>
#include <string>
#include <variant>
#include <vector>

struct Option {
  std::string name;  ///< Without dashes, it is positional and required.
  std::variant<int*, double*, std::string*, bool*> value;
  std::string help = {};
};

/// Parses `options`, runs `body` and returns the exit status. Numeric options must be non-negative.
int run_example(int argc, char** argv, const std::string& description,
                const std::vector<Option>& options, const std::function<int()>& body);

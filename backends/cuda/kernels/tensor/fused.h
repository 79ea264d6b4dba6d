#pragma once

#include <map>
#include <string>

namespace rote::cuda {

/// Maps an op name to its formula in device source, or for a reduction to its combining formula.
/// Filled at load time. No other text of a fused program reaches a kernel's source.
std::map<std::string, std::string>& get_formula_names();

}  // namespace rote::cuda

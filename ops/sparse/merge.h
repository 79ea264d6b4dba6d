#pragma once

#include <optional>

#include "ops/sparse/components.h"

namespace rote::sparse {

struct Union {
  PatternPtr pattern;
  PatternPtr members;  ///< For each entry, the indices of its addends in the concatenated terms.
};

/// The union of `patterns`. Returns nullopt unless they are CSR patterns on the CPU.
std::optional<Union> merge_on_host(ArrayRef<PatternPtr> patterns);

}  // namespace rote::sparse

// Arithmetic on lists of sizes.
#pragma once

#include <string_view>

#include "base/fail.h"
#include "rote/tensor_spec.h"

namespace rote {

inline std::int64_t product(IntArrayRef sizes) {
  std::int64_t result = 1;
  for (const std::int64_t size : sizes) result *= size;
  return result;
}

inline Dims concat_sizes(IntArrayRef first, IntArrayRef second, IntArrayRef third = {}) {
  Dims sizes(first);
  sizes.append(second);
  sizes.append(third);
  return sizes;
}

/// Expands `values`, which has 1 or `count` elements, to one value per axis.
inline Dims expand_per_axis(std::string_view name, std::string_view parameter, IntArrayRef values,
                            std::size_t count) {
  if (values.size() != 1 && values.size() != count)
    fail("{}: {} must have 1 or {} values, got {}", name, parameter, count, values.size());
  return values.size() == 1 ? Dims(count, values[0]) : Dims(values);
}

}  // namespace rote

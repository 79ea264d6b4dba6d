// The element types of the file formats, and their conversion to Rote's dtypes.
#pragma once

#include "base/file.h"

namespace rote::io {

/// An element type and its name in each format. An empty name means that the format lacks it.
struct ElementType {
  Dtype stored;  ///< A dtype with the size of one component.
  std::string_view safetensors;
  std::string_view numpy;
  std::string_view torch;  ///< The storage class, or the dtype if it has no storage class.
  /// Converts `stored` values exactly to the dtype that `load` returns. Null if that is `stored`.
  Tensor (*convert)(const Tensor&) = nullptr;
  bool is_complex = false;

  std::size_t get_size() const { return element_size(stored) * (is_complex ? 2 : 1); }
};

const ElementType& get_element_type(std::string_view ElementType::* format, std::string_view name);
const ElementType& get_element_type(Dtype dtype);

/// Reads `count` elements into a new 1-D tensor, which has two values for each complex element.
Tensor read_elements(InputStream& stream, const ElementType& type, int64_t count,
                     bool is_big_endian = false);

/// Views a result of `read_elements`. Complex elements get a last dimension of size 2.
Tensor view_elements(const Tensor& values, const ElementType& type, Dims sizes, Dims strides,
                     int64_t offset = 0);

}  // namespace rote::io

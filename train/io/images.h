#pragma once

#include <string_view>

#include "rote/tensor.h"

namespace rote::io {

/// Decodes a file's bytes to uint8 [height, width, 3].
using ImageDecoder = Tensor (*)(std::string_view bytes);

/// `prefix` is at least the first 4 bytes of a file. Throws if no decoder reads its format.
ImageDecoder get_image_decoder(std::string_view prefix);

}  // namespace rote::io

// The JSON of safetensors headers and shard indexes.
#pragma once

#include <nlohmann/json.hpp>

#include "base/file.h"

namespace rote::io {

using Json = nlohmann::json;

/// Throws if `size` exceeds the limit that both readers and writers apply.
void check_json_size(std::uint64_t size);

/// Parses the next `size` bytes of `stream`, which must be a JSON object.
Json read_json_object(InputStream& stream, std::uint64_t size);

}  // namespace rote::io

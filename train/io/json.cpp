#include "train/io/json.h"

namespace rote::io {

void check_json_size(std::uint64_t size) {
  constexpr std::size_t kMaxBytes = 100'000'000;
  if (size > kMaxBytes) fail("the header has {} bytes, and the limit is {}", size, kMaxBytes);
}

Json read_json_object(InputStream& stream, std::uint64_t size) {
  constexpr int kMaxDepth = 16;
  check_json_size(size);
  const std::string text = stream.read_string(size);
  // A callback would make parsing quadratic in the number of tensors.
  int depth = 0;
  bool is_quoted = false;
  for (std::size_t i = 0; i < text.size(); i += is_quoted && text[i] == '\\' ? 2 : 1) {
    is_quoted ^= text[i] == '"';
    if (!is_quoted)
      depth +=
          (text[i] == '[' || text[i] == '{' ? 1 : 0) - (text[i] == ']' || text[i] == '}' ? 1 : 0);
    if (depth > kMaxDepth) fail("the header is nested more than {} deep", kMaxDepth);
  }
  Json json = Json::parse(text);
  if (!json.is_object()) fail("the header is not a JSON object");
  return json;
}

}  // namespace rote::io

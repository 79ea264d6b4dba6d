// Compiles device source to a loadable binary with NVRTC, through the disk cache.
#pragma once

#include <span>
#include <string>

namespace rote::cuda {

struct EmbeddedHeader {
  const char* name;
  const char* text;
};

/// The headers that device source may include. embed.py generates this function.
std::span<const EmbeddedHeader> embedded_headers();

/// Returns a cubin for `architecture`, such as 90, or PTX if NVRTC does not support that
/// architecture.
std::string compile(const std::string& source, int architecture);

}  // namespace rote::cuda

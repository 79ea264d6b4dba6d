#pragma once

#include <string_view>

#pragma GCC visibility push(default)  // For the CUDA library.
namespace rote::logging {

/// Debug reports misses and kernel choices; Info, tuning and finalization; Warn, sparse fallbacks.
enum class Level : unsigned char { Debug, Info, Warn };

/// Whether ROTE_LOG enables `level`. Check this before formatting a message.
bool enabled(Level level);
void write(Level level, std::string_view message);

}  // namespace rote::logging
#pragma GCC visibility pop

// The on-disk cache of compiled kernels. An I/O error only causes a recompilation.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace rote::cuda {

/// Returns nullopt if the file is missing or corrupt. `cache_key` contains everything that the
/// binary depends on.
std::optional<std::string> read_cached_kernel(std::string_view cache_key);

/// Writes the file atomically, and evicts the least recently used files if the cache exceeds its
/// limit.
void write_cached_kernel(std::string_view cache_key, std::string_view binary);

/// A 128-bit hash, in hexadecimal.
std::string compute_digest(std::string_view bytes);

}  // namespace rote::cuda

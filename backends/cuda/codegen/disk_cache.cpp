#include "backends/cuda/codegen/disk_cache.h"

#define XXH_INLINE_ALL
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>
#include <vector>

#include "base/fail.h"
#include "base/log.h"

namespace rote::cuda {
namespace {

namespace fs = std::filesystem;

// Only files with this extension are ever deleted from the cache directory.
constexpr const char* kExtension = ".rote-kernel";

std::string_view get_environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::uintmax_t get_max_bytes() {
  const std::string_view text = get_environment_variable("ROTE_KERNEL_CACHE_MB");
  double megabytes = 256;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), megabytes);
  const bool is_in_range = megabytes >= 0 && megabytes < 1e9;
  if (!text.empty() && (error != std::errc() || end != text.end() || !is_in_range))
    fail("ROTE_KERNEL_CACHE_MB is '{}', but must be a number of megabytes", text);
  return static_cast<std::uintmax_t>(megabytes * 1e6);
}

// Returns an empty path if the cache is disabled.
fs::path get_cache_directory() {
  if (get_max_bytes() == 0) return {};
  if (const auto configured = get_environment_variable("ROTE_KERNEL_CACHE"); !configured.empty())
    return configured;
  if (const auto base = get_environment_variable("XDG_CACHE_HOME"); !base.empty())
    return fs::path(base) / "rote/kernels";
  const std::string_view home = get_environment_variable("HOME");
  return home.empty() ? fs::path() : fs::path(home) / ".cache/rote/kernels";
}

// A cache file is this checksum followed by the binary. The checksum covers the key, so a file
// stored under the wrong name also counts as corrupt.
std::string compute_checksum(std::string_view cache_key, std::string_view binary) {
  return compute_digest(compute_digest(cache_key) + compute_digest(binary));
}

void prune_cache(const fs::path& directory) {
  std::vector<std::tuple<fs::file_time_type, std::uintmax_t, fs::path>> files;
  std::uintmax_t total = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(directory)) {
    std::error_code stat_error;  // Another process may be pruning too.
    const std::uintmax_t bytes =
        entry.path().extension() == kExtension ? entry.file_size(stat_error) : 0;
    if (bytes == 0 || stat_error) continue;
    files.emplace_back(entry.last_write_time(stat_error), bytes, entry.path());
    total += bytes;
  }
  std::ranges::sort(files);
  for (const std::uintmax_t limit = get_max_bytes(); const auto& [used, bytes, path] : files) {
    if (total <= limit) break;
    fs::remove(path);
    total -= bytes;
  }
}

}  // namespace

std::string compute_digest(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return formatted("{:016x}{:016x}", hash.high64, hash.low64);
}

std::optional<std::string> read_cached_kernel(std::string_view cache_key) {
  const fs::path directory = get_cache_directory();
  if (directory.empty()) return std::nullopt;
  const std::string name = compute_digest(cache_key);
  const fs::path path = directory / (name + kExtension);
  std::ostringstream content;
  content << std::ifstream(path, std::ios::binary).rdbuf();
  if (content.view().size() <= name.size()) return std::nullopt;
  std::string binary(content.view().substr(name.size()));
  if (!content.view().starts_with(compute_checksum(cache_key, binary))) return std::nullopt;
  std::error_code read_only;
  fs::last_write_time(path, fs::file_time_type::clock::now(), read_only);
  return binary;
}

void write_cached_kernel(std::string_view cache_key, std::string_view binary) {
  const fs::path directory = get_cache_directory();
  if (directory.empty()) return;
  const std::string name = compute_digest(cache_key);
  // The temporary file has the extension too, so one that a killed process leaves is eventually
  // pruned.
  const fs::path temporary_path =
      directory / formatted("{}.{}-{}{}", name, getpid(), std::random_device()(), kExtension);
  try {
    if (fs::create_directories(directory)) fs::permissions(directory, fs::perms::owner_all);
    std::ofstream file;
    file.exceptions(std::ios::failbit | std::ios::badbit);
    file.open(temporary_path, std::ios::binary);
    file << compute_checksum(cache_key, binary) << binary;
    file.close();
    fs::rename(temporary_path, directory / (name + kExtension));
    prune_cache(directory);
  } catch (const std::system_error& error) {
    logging::write(logging::Level::Info,
                   formatted("cannot cache a kernel in {}: {}", directory.string(), error.what()));
    std::error_code ignored;
    fs::remove(temporary_path, ignored);
  }
}

}  // namespace rote::cuda

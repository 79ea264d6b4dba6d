// Allocator size classes: multiples of 64 bytes up to 512, then four classes per power of two,
// which limits internal fragmentation to 20%.
#pragma once

#include <bit>
#include <cstddef>

namespace rote::detail {

inline constexpr std::size_t kBlockAlignment = 64;

constexpr std::size_t size_class(std::size_t bytes) {
  if (bytes <= 512) return bytes == 0 ? 0 : (bytes - 1) / 64;
  const auto step_bits = static_cast<std::size_t>(std::bit_width(bytes - 1)) - 3;
  return 4 * (step_bits - 6) + ((bytes - 1) >> step_bits);
}

constexpr std::size_t class_bytes(std::size_t index) {
  return index < 8 ? (index + 1) * 64 : (index % 4 + 5) << (index / 4 + 5);
}

inline constexpr std::size_t kMaxThreadBlockBytes = std::size_t{64} << 10;
inline constexpr std::size_t kThreadClassCount = size_class(kMaxThreadBlockBytes) + 1;
inline constexpr std::size_t kMaxBlockBytes = std::size_t{1} << 46;
inline constexpr std::size_t kClassCount = size_class(kMaxBlockBytes) + 1;

static_assert(class_bytes(size_class(513)) == 640 && class_bytes(size_class(4096)) == 4096);

}  // namespace rote::detail

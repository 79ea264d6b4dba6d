#include "backends/cpu/simd/targets.h"
#define HWY_TARGET_INCLUDE "backends/cpu/runtime/streaming.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/runtime/streaming.h"
#include "backends/cpu/simd/pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rote::cpu::HWY_NAMESPACE {
namespace {

// Non-temporal stores are used only for full cache lines.
HWY_INLINE void stream_bytes(std::uint8_t* to, const std::uint8_t* from, Index bytes) {
  constexpr Index kCacheLineBytes = 64;
  const Index head =
      std::min(bytes, static_cast<Index>(-reinterpret_cast<std::uintptr_t>(to) % kCacheLineBytes));
  const Index tail = head + (bytes - head) / kCacheLineBytes * kCacheLineBytes;
  if (head > 0) std::memcpy(to, from, head);
  for (Index at = head; at < tail; at += kLanes<std::uint8_t>)
    hn::Stream(Pack<std::uint8_t>::load(from + at).raw, hn::ScalableTag<std::uint8_t>(), to + at);
  if (tail < bytes) std::memcpy(to + tail, from + tail, bytes - tail);
}

template <class T>
void stream(const Tile& to, const Tile& from, Index rows, Index cols) {
  if (to.row_stride == cols && from.row_stride == cols) cols *= std::exchange(rows, 1);
  for (Index row = 0; row < rows; ++row) {
    stream_bytes(reinterpret_cast<std::uint8_t*>(&to.as<T>()(row, 0)),
                 reinterpret_cast<const std::uint8_t*>(&from.as<T>()(row, 0)), cols * sizeof(T));
  }
}

Convert find_streamer(Dtype dtype) {
  return visit_width(dtype, []<class T>(T) -> Convert { return stream<T>; });
}

}  // namespace
}  // namespace rote::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rote::cpu {

Convert find_streaming_copy(const TensorSpec& result) {
  // A fixed threshold: the C library reports the cache size of a whole socket, of which one core
  // can use only a part.
  constexpr std::size_t kCachedBytes = std::size_t{32} << 20;
  if (result.numel() * element_size(result.dtype()) <= kCachedBytes) return nullptr;
  return ROTE_BEST_TARGET(find_streamer)(result.dtype());
}

}  // namespace rote::cpu
#endif

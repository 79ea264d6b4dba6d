#include "backends/cuda/runtime/pool.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>

#include "backends/cuda/runtime/pinned_memory.h"
#include "base/fail.h"

namespace rote::cuda {
namespace {

constexpr std::size_t kMiB = std::size_t{1} << 20;
constexpr std::size_t kBlockGranularity = 512;
constexpr std::size_t kMaxSmallSize = kMiB;
constexpr std::size_t kSegmentGranularity = 2 * kMiB;  // The driver's page size.
constexpr std::size_t kMinLargeSegment = 20 * kMiB;

std::size_t round_up(std::size_t bytes, std::size_t step) {
  return (bytes + step - 1) / step * step;
}

std::string format_mib(std::size_t bytes) {
  return formatted("{:.1f} MiB", static_cast<double>(bytes) / kMiB);
}

// With caching off, each tensor is a separate allocation, so a memory checker sees its bounds.
bool is_caching_enabled() {
  const char* setting = std::getenv("ROTE_CUDA_POOL");
  const std::string_view name = setting == nullptr ? "" : setting;
  if (!name.empty() && name != "on" && name != "off")
    fail("ROTE_CUDA_POOL is '{}', but must be on or off", name);
  return name != "off";
}

}  // namespace

Pool::Pool(Device device) : device_(device), is_caching_(is_caching_enabled()) {}

Pool& Pool::of(Device device) {
  static const auto kPools = [] {
    std::array<Pool*, Device::kMaxPerType + 1> pools = {new Pool(kCPU)};
    for (int index = 0; index < Device::kMaxPerType; ++index)
      pools[index + 1] = new Pool({kCUDA, index});
    return pools;
  }();
  return *kPools[device.is_cpu() ? 0 : device.index() + 1];
}

Pool::FreeKey Pool::get_free_key(Blocks::iterator block) {
  return {block->second.stream_state, block->second.is_small, block->second.bytes, block->first};
}

StreamPositions Pool::get_cross_stream_uses(const Block& block) {
  StreamPositions foreign;
  for (const StreamPositions* uses : {&block.written, &block.read}) {
    for (const StreamPosition& use : *uses) {
      if (use.stream_state != block.stream_state) foreign.push_back(use);
    }
  }
  return foreign;
}

void* Pool::allocate(std::size_t bytes, StreamState* stream_state) {
  const std::scoped_lock lock(mutex_);
  if (is_caching_) bytes = round_up(bytes, kBlockGranularity);
  else release_segments();
  auto found = is_caching_ ? take_best_fit(bytes, stream_state) : blocks_.end();
  if (found == blocks_.end() && !in_flight_.empty() && is_caching_) {
    reclaim(false);
    found = take_best_fit(bytes, stream_state);
  }
  if (found == blocks_.end()) found = add_segment(bytes, stream_state);

  Block& block = found->second;
  const std::size_t remaining_bytes = block.bytes - bytes;
  if (remaining_bytes >= (block.is_small ? kBlockGranularity : kMaxSmallSize)) {
    free_.insert(get_free_key(
        blocks_.emplace_hint(std::next(found), found->first + bytes,
                             Block{remaining_bytes, stream_state, block.is_small, false, true})));
    block.bytes = bytes;
  }
  block.is_free = false;
  block.read.clear();
  block.written.clear();
  // Work of the block's previous owner may still be pending on this stream.
  if (stream_state != nullptr) block.written.push_back(stream_state->get_current_position());
  stats_.live_bytes += block.bytes;
  stats_.pooled_bytes -= block.bytes;
  return found->first;
}

Pool::Blocks::iterator Pool::take_best_fit(std::size_t bytes, StreamState* stream_state) {
  const bool is_small = bytes <= kMaxSmallSize;
  const auto fit = free_.lower_bound({stream_state, is_small, bytes, nullptr});
  if (fit == free_.end() || std::get<0>(*fit) != stream_state || std::get<1>(*fit) != is_small)
    return blocks_.end();
  return blocks_.find(std::get<3>(free_.extract(fit).value()));
}

Pool::Blocks::iterator Pool::add_segment(std::size_t bytes, StreamState* stream_state) {
  const bool is_small = bytes <= kMaxSmallSize;
  const std::size_t min_size = is_caching_ ? round_up(bytes, kSegmentGranularity) : bytes;
  std::size_t size =
      is_caching_ && !is_small && 2 * bytes < kMinLargeSegment ? kMinLargeSegment : min_size;
  void* address = allocate_from_driver(size);
  if (address == nullptr) {
    reclaim(true);
    if (const auto found = take_best_fit(bytes, stream_state); found != blocks_.end()) return found;
    release_segments();
    address = allocate_from_driver(size = min_size);
  }
  if (address == nullptr) fail_out_of_memory(bytes);
  ++stats_.system_allocations;
  stats_.pooled_bytes += size;
  stats_.peak_bytes = std::max(stats_.peak_bytes, stats_.live_bytes + stats_.pooled_bytes);
  return blocks_
      .emplace(static_cast<std::byte*>(address), Block{size, stream_state, is_small, true})
      .first;
}

void* Pool::allocate_from_driver(std::size_t bytes) {
  if (device_.is_cpu()) return allocate_pinned_segment(bytes);
  const ContextScope context(device_);
  CUdeviceptr pointer = 0;
  const CUresult result = cuMemAlloc(&pointer, bytes);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) return nullptr;
  check(result, "allocating memory");
  return std::bit_cast<void*>(pointer);
}

void Pool::free_segment(void* address) const {
  if (device_.is_cpu()) return free_pinned_segment(address);
  const ContextScope context(device_);
  check(cuMemFree(device_pointer(address)), "freeing memory");
}

void Pool::fail_out_of_memory(std::size_t bytes) const {
  const std::string sizes =
      formatted("tried to allocate {}, with {} allocated and {} reserved but unallocated",
                format_mib(bytes), format_mib(stats_.live_bytes), format_mib(stats_.pooled_bytes));
  if (device_.is_cpu()) fail<OutOfMemoryError>("out of pinned memory: {}", sizes);
  const ContextScope context(device_);
  std::size_t free = 0;
  std::size_t total = 0;
  check(cuMemGetInfo(&free, &total), "querying free memory");
  fail<OutOfMemoryError>("{} is out of memory: {}; {} of {} are free", device_, sizes,
                         format_mib(free), format_mib(total));
}

// NOLINTNEXTLINE(bugprone-exception-escape): throws only if a small host allocation fails.
void Pool::deallocate(void* address) noexcept {
  const std::scoped_lock lock(mutex_);
  const auto block = blocks_.find(static_cast<std::byte*>(address));
  stats_.live_bytes -= block->second.bytes;
  stats_.pooled_bytes += block->second.bytes;
  if (get_cross_stream_uses(block->second).empty()) add_to_free_list(block);
  else in_flight_.push_back(block);
}

void Pool::add_to_free_list(Blocks::iterator block) {
  const auto next = std::next(block);
  if (next != blocks_.end() && next->second.is_free && !next->second.starts_segment) {
    free_.erase(get_free_key(next));
    block->second.bytes += next->second.bytes;
    blocks_.erase(next);
  }
  if (!block->second.starts_segment && std::prev(block)->second.is_free) {
    const auto previous = std::prev(block);
    free_.erase(get_free_key(previous));
    previous->second.bytes += block->second.bytes;
    blocks_.erase(std::exchange(block, previous));
  }
  block->second.is_free = true;
  free_.insert(get_free_key(block));
}

void Pool::reclaim(bool should_wait) {
  const auto has_completed = [&](const StreamPosition& use) {
    if (should_wait && !use.stream_state->has_finished(use.sequence_number))
      use.stream_state->synchronize();
    return use.stream_state->has_finished(use.sequence_number);
  };
  for (std::size_t i = 0; i < in_flight_.size();) {
    if (std::ranges::all_of(get_cross_stream_uses(in_flight_[i]->second), has_completed)) {
      add_to_free_list(std::exchange(in_flight_[i], in_flight_.back()));
      in_flight_.pop_back();
    } else {
      ++i;
    }
  }
}

void Pool::release_segments() {
  reclaim(true);
  for (auto fit = free_.begin(); fit != free_.end();) {
    const auto block = blocks_.find(std::get<3>(*fit));
    const auto next = std::next(block);
    if (!block->second.starts_segment || (next != blocks_.end() && !next->second.starts_segment)) {
      ++fit;
      continue;
    }
    if (block->second.stream_state != nullptr) block->second.stream_state->synchronize();
    free_segment(block->first);
    stats_.pooled_bytes -= block->second.bytes;
    blocks_.erase(block);
    fit = free_.erase(fit);
  }
}

void Pool::trim() {
  const std::scoped_lock lock(mutex_);
  release_segments();
}

MemoryStats Pool::stats() {
  const std::scoped_lock lock(mutex_);
  return stats_;
}

Pool::Block* Pool::find_block(const void* address) {
  auto after = blocks_.upper_bound(static_cast<const std::byte*>(address));
  if (after == blocks_.begin()) return nullptr;
  auto& [start, block] = *--after;
  return address < start + block.bytes ? &block : nullptr;
}

bool Pool::contains(const void* address) {
  const std::scoped_lock lock(mutex_);
  return find_block(address) != nullptr;
}

StreamPositions Pool::get_conflicts(const void* address, bool writes) {
  const std::scoped_lock lock(mutex_);
  const Block* block = find_block(address);
  if (block == nullptr) return {};
  StreamPositions positions = block->written;
  if (writes) positions.append(block->read);
  return positions;
}

void Pool::record_use(const void* address, StreamPosition position, bool writes) {
  const std::scoped_lock lock(mutex_);
  Block* block = find_block(address);
  if (block == nullptr) return;
  if (writes) {
    block->written = {position};
    block->read.clear();
    return;
  }
  StreamPosition* earlier =
      std::ranges::find(block->read, position.stream_state, &StreamPosition::stream_state);
  if (earlier == block->read.end()) block->read.push_back(position);
  else earlier->sequence_number = std::max(earlier->sequence_number, position.sequence_number);
}

void Pool::assume_all_written() {
  const std::scoped_lock lock(mutex_);
  for (auto& [address, block] : blocks_)
    block.written = {block.stream_state->get_current_position()};
}

void StreamAccessGuard::add_access(Device device, const void* address, bool writes) {
  if (device.is_cpu()) lock_deferred_segments();
  Pool& pool = Pool::of(device);
  for (const StreamPosition& earlier : pool.get_conflicts(address, writes))
    stream_state_.wait_for(earlier);
  accesses_.push_back({&pool, address, writes});
}

// NOLINTNEXTLINE(bugprone-exception-escape): an unrecorded use would corrupt results.
StreamAccessGuard::~StreamAccessGuard() {
  const StreamPosition end = stream_state_.advance();
  for (const auto& [pool, address, writes] : accesses_) pool->record_use(address, end, writes);
}

}  // namespace rote::cuda

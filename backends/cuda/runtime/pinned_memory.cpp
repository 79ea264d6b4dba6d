#include "backends/cuda/runtime/pinned_memory.h"

#include <sys/mman.h>

#include <atomic>
#include <map>
#include <mutex>

#include "backends/cuda/runtime/driver.h"

namespace rote::cuda {
namespace {

struct MappedSegment {
  std::size_t bytes;
  bool is_locked = false;
};

// The segments that come from mmap instead of the driver.
struct MappedSegments {
  std::mutex mutex;
  std::map<void*, MappedSegment> by_address;
  std::atomic<bool> has_unlocked = false;
};

MappedSegments& get_mapped_segments() {
  static auto* const segments = new MappedSegments;
  return *segments;
}

void* map_segment(std::size_t bytes) {
  void* address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (address == MAP_FAILED) return nullptr;
  MappedSegments& segments = get_mapped_segments();
  const std::scoped_lock lock(segments.mutex);
  segments.by_address[address] = {bytes};
  segments.has_unlocked = true;
  return address;
}

}  // namespace

// The allocation is portable, so any context can be used.
void* allocate_pinned_segment(std::size_t bytes) {
  const std::optional<Device> initialized_device = find_initialized_device();
  if (!initialized_device && count_devices() > 1) return map_segment(bytes);
  const ContextScope context(initialized_device.value_or(kCUDA));
  void* address = nullptr;
  const CUresult result = cuMemHostAlloc(&address, bytes, CU_MEMHOSTALLOC_PORTABLE);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) return nullptr;
  check(result, "allocating pinned memory");
  return address;
}

void free_pinned_segment(void* address) {
  std::optional<ContextScope> context;
  if (const std::optional<Device> initialized_device = find_initialized_device())
    context.emplace(*initialized_device);
  MappedSegments& segments = get_mapped_segments();
  const std::scoped_lock lock(segments.mutex);
  const auto mapped = segments.by_address.find(address);
  if (mapped == segments.by_address.end())
    return check(cuMemFreeHost(address), "freeing pinned memory");
  if (mapped->second.is_locked) check(cuMemHostUnregister(address), "freeing pinned memory");
  munmap(address, mapped->second.bytes);
  segments.by_address.erase(mapped);
}

void lock_deferred_segments() {
  MappedSegments& segments = get_mapped_segments();
  if (!segments.has_unlocked) return;
  const std::scoped_lock lock(segments.mutex);
  for (auto& [address, segment] : segments.by_address) {
    if (segment.is_locked) continue;
    check(cuMemHostRegister(address, segment.bytes, CU_MEMHOSTREGISTER_PORTABLE), "pinning memory");
    segment.is_locked = true;
  }
  segments.has_unlocked = false;
}

}  // namespace rote::cuda

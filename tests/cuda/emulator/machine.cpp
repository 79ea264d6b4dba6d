#include "machine.h"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

namespace cuda_emulator {
namespace {

// Uninitialized memory reads as NaN or -1.
constexpr int kPoison = 0xff;

void* map_anonymous(std::size_t bytes, int protection) {
  void* address =
      mmap(nullptr, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(address != MAP_FAILED, "the emulator is out of address space");
  return address;
}

std::size_t get_shadow_bytes(std::size_t bytes) {
  return (bytes / Allocation::kGranuleBytes + 1) * sizeof(Allocation::Granule);
}

}  // namespace

bool Clock::covers(const Clock& other) const {
  for (std::uint32_t stream = 0; stream < other.times_.size(); ++stream) {
    if (!covers(Epoch{stream, other.times_[stream]})) return false;
  }
  return true;
}

void Clock::join(Epoch epoch) {
  if (epoch.stream >= times_.size()) times_.resize(epoch.stream + 1);
  times_[epoch.stream] = std::max(times_[epoch.stream], epoch.time);
}

void Clock::join(const Clock& other) {
  for (std::uint32_t stream = 0; stream < other.times_.size(); ++stream)
    join(Epoch{stream, other.times_[stream]});
}

Machine& machine() {
  static auto* const instance = [] {
    auto* created = new Machine;
    const char* setting = std::getenv("EMULATOR_DEVICES");
    const int count = setting != nullptr ? std::stoi(setting) : 1;
    for (int device = 0; device < count; ++device) {
      created->contexts.push_back({device});
      created->used_bytes.push_back(0);
      created->add_stream(device);
    }
    return created;
  }();
  return *instance;
}

CUcontext& current_context() {
  static thread_local CUcontext context = nullptr;
  return context;
}

int current_device() {
  require(current_context() != nullptr, "no context is current");
  return current_context()->device;
}

CUstream_st& Machine::add_stream(int device) {
  return *streams.emplace_back(
      new CUstream_st{device, {static_cast<std::uint32_t>(streams.size()), 0}});
}

CUstream_st& Machine::stream(CUstream handle) {
  CUstream_st& found = handle != nullptr ? *handle : *streams[current_device()];
  require(!found.is_destroyed, "a destroyed stream is used");
  return found;
}

void* Machine::allocate(int device, std::size_t bytes) {
  require(bytes > 0, "an allocation of 0 bytes");
  if (bytes > memory_limit - (device == kHost ? 0 : std::min(memory_limit, used_bytes[device])))
    return nullptr;
  auto* start = static_cast<std::byte*>(
      map_anonymous(bytes, device == kHost ? PROT_READ | PROT_WRITE : PROT_NONE));
  allocations[start] = {start, bytes, device,
                        static_cast<Allocation::Granule*>(
                            map_anonymous(get_shadow_bytes(bytes), PROT_READ | PROT_WRITE))};
  if (device != kHost) {
    used_bytes[device] += bytes;
    device_bytes += bytes;
  }
  return start;
}

// The addresses stay reserved, so that a use after free is detected.
void Machine::free(const void* address) {
  Allocation* allocation = find_allocation(address);
  require(allocation != nullptr && allocation->start == address && !allocation->is_freed,
          "a freed pointer is not the start of a live allocation");
  require(host.covers(allocation->uses), "memory is freed while work on it may still be running");
  allocation->is_freed = true;
  mprotect(allocation->start, allocation->bytes, PROT_NONE);
  madvise(allocation->start, allocation->bytes, MADV_DONTNEED);
  munmap(allocation->granules, get_shadow_bytes(allocation->bytes));
  if (allocation->device == kHost) return;
  used_bytes[allocation->device] -= allocation->bytes;
  device_bytes -= allocation->bytes;
}

void Machine::register_host_memory(void* address, std::size_t bytes) {
  require(find_allocation(address) == nullptr, "memory is registered twice");
  auto* start = static_cast<std::byte*>(address);
  allocations[start] = {start, bytes, kHost,
                        static_cast<Allocation::Granule*>(
                            map_anonymous(get_shadow_bytes(bytes), PROT_READ | PROT_WRITE))};
}

void Machine::unregister_host_memory(const void* address) {
  const auto found = allocations.find(static_cast<const std::byte*>(address));
  require(found != allocations.end(), "an unregistered pointer was never registered");
  require(host.covers(found->second.uses), "memory is unregistered while a copy may be using it");
  munmap(found->second.granules, get_shadow_bytes(found->second.bytes));
  allocations.erase(found);
}

Allocation* Machine::find_allocation(const void* address) {
  auto after = allocations.upper_bound(static_cast<const std::byte*>(address));
  if (after == allocations.begin()) return nullptr;
  Allocation& allocation = (--after)->second;
  return address < allocation.start + allocation.bytes ? &allocation : nullptr;
}

void Machine::wait_for(const Clock& clock) {
  ++host_waits;
  host.join(clock);
  std::erase_if(pending_copies, [&](const PendingCopy& copy) {
    if (!host.covers(copy.epoch)) return false;
    if (std::memcmp(copy.host, copy.content.data(), copy.content.size()) != 0)
      violations.emplace_back(
          "the host wrote to pinned memory while a copy may have been using it");
    return true;
  });
}

Work::Work(std::string name, CUstream handle)
    : name_(std::move(name)), stream_(machine().stream(handle)) {
  require(stream_.device == current_device(), "the stream does not belong to the current context");
  require(stream_.capture_graph == nullptr, "this operation is not allowed during stream capture");
  ++stream_.latest.time;
  stream_.clock.join(machine().host);
  stream_.clock.join(stream_.latest);
  ++machine().launches;
  if (machine().logs_launches) machine().launch_log.emplace_back(name_, handle);
}

Work::~Work() {
  for (Allocation* allocation : opened_) {
    allocation->is_open = false;
    if (allocation->device != kHost) mprotect(allocation->start, allocation->bytes, PROT_NONE);
  }
}

const char* Work::open(const std::byte* address) noexcept {
  Allocation* allocation = machine().find_allocation(address);
  if (allocation == nullptr) return "an access outside every allocation";
  if (allocation->is_freed) return "a use after free";
  if (allocation->device != stream_.device && allocation->device != kHost && !allows_peer_access)
    return "an access to another device's memory";
  if (!std::exchange(allocation->is_open, true)) {
    mprotect(allocation->start, allocation->bytes, PROT_READ | PROT_WRITE);
    allocation->uses.join(epoch());
    opened_.push_back(allocation);
  }
  latest_ = allocation;
  return nullptr;
}

const char* Work::try_access(const void* address, std::size_t bytes, bool writes) noexcept {
  const auto* first = static_cast<const std::byte*>(address);
  if (latest_ == nullptr || first < latest_->start || first >= latest_->start + latest_->bytes) {
    if (const char* violation = open(first)) return violation;
  }
  const std::size_t offset = first - latest_->start;
  if (offset + bytes > latest_->bytes) return "an access past the end of an allocation";
  constexpr std::size_t kStep = Allocation::kGranuleBytes;
  for (std::size_t g = offset / kStep; g * kStep < offset + bytes; ++g) {
    Allocation::Granule& granule = latest_->granules[g];
    if (!std::exchange(granule.is_touched, true) && latest_->device != kHost)
      std::memset(latest_->start + g * kStep, kPoison, std::min(kStep, latest_->bytes - g * kStep));
    const auto is_done = [&](Epoch earlier) { return stream_.clock.covers(earlier); };
    // Kernels write host memory only to report a device assert, and streams may race for that.
    const bool may_race = latest_->bytes < kStep && latest_->device == kHost;
    if (!may_race &&
        (!is_done(granule.written) || (writes && !std::ranges::all_of(granule.read, is_done))))
      return "a missing stream dependency";
    if (writes) granule = {epoch(), {}, true};
    else *std::find_if(granule.read, std::end(granule.read) - 1, is_done) = epoch();
  }
  return nullptr;
}

void Work::access(const void* address, std::size_t bytes, bool writes) {
  if (const char* violation = try_access(address, bytes, writes))
    throw Violation{name_ + ": " + violation};
}

}  // namespace cuda_emulator

cuda_emulator::Control* emulator_control() { return &cuda_emulator::machine(); }

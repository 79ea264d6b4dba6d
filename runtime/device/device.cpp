#include "runtime/device/device.h"

#include <array>
#include <charconv>
#include <ostream>

#include "base/fail.h"
#include "base/log.h"
#include "base/pool.h"
#include "cache/cache_state.h"
#include "runtime/device/cuda_loader.h"
#include "runtime/dispatch/trace_hooks.h"

namespace rote {
namespace {

constexpr std::array<std::string_view, kDeviceTypeCount> kTypeNames = {"cpu", "cuda",
                                                                       "privateuseone"};

// Never destroyed, so that no static destructor calls a vendor library.
constinit std::array<std::atomic<Backend*>, kDeviceTypeCount> backends{};

constinit std::atomic<std::uint64_t> finalize_count{0};

std::atomic<Backend*>& backend_slot(DeviceType type) {
  return backends.at(static_cast<std::size_t>(type));
}

Device parse_device(std::string_view name) {
  const std::string_view type = name.substr(0, name.find(':'));
  const std::string_view digits = type.size() < name.size() ? name.substr(type.size() + 1) : "0";
  int index = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), index);
  for (std::size_t i = 0; i < kDeviceTypeCount; ++i) {
    if (type == kTypeNames[i] && error == std::errc() && end == digits.end())
      return {static_cast<DeviceType>(i), index};
  }
  fail("'{}' is not a device: write cpu, cuda or cuda:INDEX", name);
}

void trim(const detail::StopTheWorldGuard& world_guard, Backend& backend, Device device) {
  backend.trim(device);
  if (device.is_cpu()) detail::trim_pool(world_guard);
}

}  // namespace

Device::Device(DeviceType type, int index) : type_(type), index_(static_cast<std::uint8_t>(index)) {
  const int count = type == kCPU ? 1 : kMaxPerType;
  if (index < 0 || index >= count)
    fail("device index {} is not between 0 and {}", index, count - 1);
}

Device::Device(std::string_view name) : Device(parse_device(name)) {}

std::string to_string(Device device) {
  return device.is_cpu()
             ? "cpu"
             : formatted("{}:{}", kTypeNames.at(static_cast<std::size_t>(device.type())),
                         device.index());
}

std::ostream& operator<<(std::ostream& out, Device device) { return out << to_string(device); }

void register_backend(DeviceType type, std::unique_ptr<Backend> backend) {
  const detail::StopTheWorldGuard world_guard("register_backend");
  if (type == kCUDA || backend_slot(type) != nullptr)
    fail("{} already has a backend", Device(type));
  backend_slot(type) = backend.release();
}

Backend& detail::get_backend(Device device) {
  Backend* backend = device.is_cuda() ? cuda_library().backend : backend_slot(device.type()).load();
  if (backend == nullptr)
    fail("{} is not available: {}", device,
         device.is_cuda() ? cuda_library().error_message : "no backend is registered for it");
  if (device.index() >= backend->device_count())
    fail("{} is not available: the device count is {}", device, backend->device_count());
  return *backend;
}

std::uint64_t detail::get_finalize_count() { return finalize_count; }

void finalize(Device device) {
  Backend& backend = detail::get_backend(device);
  const detail::NoDeferralGuard no_deferral;
  const detail::StopTheWorldGuard world_guard("finalize");
  ++finalize_count;
  backend.synchronize(device);
  detail::invalidate_caches(
      world_guard,
      [&](const CacheDependencies& dependencies) {
        return (dependencies.devices & device.bit()) != 0;
      },
      detail::RemovalReason::Finalized);
  trim(world_guard, backend, device);
  backend.release(device);
  logging::write(logging::Level::Info, formatted("finalized {}", device));
}

MemoryStats memory_stats(Device device) {
  Backend& backend = detail::get_backend(device);
  const detail::InlineCallScope call_scope;
  return backend.memory_stats(device);
}

void trim_memory(Device device) {
  Backend& backend = detail::get_backend(device);
  trim(detail::StopTheWorldGuard("trim_memory"), backend, device);
}

}  // namespace rote

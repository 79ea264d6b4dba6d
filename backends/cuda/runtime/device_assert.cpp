#include "backends/cuda/runtime/device_assert.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <vector>

#include "backends/cuda/runtime/driver.h"
#include "base/fail.h"

namespace rote::cuda {
namespace {

constexpr int kCodeBits = gpu::DeviceAssertBuffer::kCodeBits;

struct AssertSite {
  std::string op;
  std::string message;
  DeviceAssertKind kind;

  friend bool operator==(const AssertSite&, const AssertSite&) = default;
};

struct DeviceAsserts {
  std::mutex mutex;
  std::array<std::atomic<gpu::DeviceAssertRecord*>, Device::kMaxPerType> records = {};
  std::vector<AssertSite> sites;  // Indexed by code - 1.
};

DeviceAsserts& get_device_asserts() {
  static auto* const instance = new DeviceAsserts;
  return *instance;
}

}  // namespace

gpu::DeviceAssertBuffer get_assert_buffer(Device device, std::string_view op,
                                          std::string_view message, DeviceAssertKind kind) {
  auto& [mutex, records, sites] = get_device_asserts();
  const std::scoped_lock lock(mutex);
  if (records[device.index()] == nullptr) {
    // With unified addressing, mapped memory has the same address on the host and the device.
    const ContextScope context(device);
    void* memory = nullptr;
    check(cuMemHostAlloc(&memory, sizeof(gpu::DeviceAssertRecord), CU_MEMHOSTALLOC_DEVICEMAP),
          "allocating the device assert buffer");
    records[device.index()] = new (memory) gpu::DeviceAssertRecord{};
  }
  const AssertSite site = {std::string(op), std::string(message), kind};
  const auto code = static_cast<unsigned long>(std::ranges::find(sites, site) - sites.begin() + 1);
  if (code >= 1U << kCodeBits)
    fail("CUDA kernels support at most {} distinct device-side assertions", code - 1);
  if (code > sites.size()) sites.push_back(site);
  return {records[device.index()], code};
}

void check_device_asserts(Device device) {
  gpu::DeviceAssertRecord* record = get_device_asserts().records[device.index()];
  const unsigned long word =
      record != nullptr ? std::atomic_ref(record->size_and_code).exchange(0) : 0;
  if (word == 0) return;
  const std::scoped_lock lock(get_device_asserts().mutex);
  const AssertSite& site = get_device_asserts().sites.at(word % (1U << kCodeBits) - 1);
  const auto with_context = [&](auto error) {
    error.add_op_context(
        site.op, formatted("detected on {} at the first synchronization after the call", device));
    return error;
  };
  if (site.kind == DeviceAssertKind::Value) throw with_context(Error(site.message));
  const long index = record->index;
  const unsigned long size = word >> kCodeBits;
  throw with_context(IndexError(format_erased(site.message, fmt::make_format_args(index, size))));
}

}  // namespace rote::cuda

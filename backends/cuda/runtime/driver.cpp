#include "backends/cuda/runtime/driver.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>

#include "base/fail.h"

namespace rote::cuda {
namespace {

constinit std::array<std::atomic<CUcontext>, Device::kMaxPerType> contexts = {};
constinit std::mutex retain_mutex;
constinit std::atomic<bool> forked{false};

}  // namespace

void throw_driver_error(CUresult result, const char* action) {
  const char* text = "unknown error";
  cuGetErrorString(result, &text);
  const std::string message =
      formatted("CUDA failed while {}: {}", action, text != nullptr ? text : "unknown error");
  if (result == CUDA_ERROR_OUT_OF_MEMORY) throw OutOfMemoryError(message);
  throw Error(message);
}

int initialize_driver() {
  check(cuInit(0), "initializing the driver");
  int version = 0;
  check(cuDriverGetVersion(&version), "querying the driver version");
  if (version / 1000 < CUDA_VERSION / 1000)
    fail("the driver is for CUDA {}, but Rote was built for CUDA {}", version / 1000,
         CUDA_VERSION / 1000);
  const int count = count_devices();
  if (count == 0) fail("there is no GPU");
  pthread_atfork(nullptr, nullptr, [] { forked = true; });
  return count;
}

int count_devices() {
  int count = 0;
  check(cuDeviceGetCount(&count), "counting GPUs");
  return std::min(count, Device::kMaxPerType);
}

CUdevice get_device_handle(Device device) {
  CUdevice handle = 0;
  check(cuDeviceGet(&handle, device.index()), "getting a device handle");
  return handle;
}

CUcontext get_context(Device device) {
  if (forked.load(std::memory_order_relaxed)) [[unlikely]]
    fail("CUDA cannot be used in a process that was forked after its parent used it");
  std::atomic<CUcontext>& slot = contexts[device.index()];
  if (CUcontext context = slot.load(std::memory_order_acquire)) return context;
  const std::scoped_lock lock(retain_mutex);
  if (slot == nullptr) {
    CUcontext context = nullptr;
    check(cuDevicePrimaryCtxRetain(&context, get_device_handle(device)),
          "retaining the primary context");
    slot = context;
  }
  return slot;
}

bool has_context(Device device) { return contexts[device.index()] != nullptr; }

std::optional<Device> find_initialized_device() {
  CUcontext current = nullptr;
  check(cuCtxGetCurrent(&current), "getting the current context");
  auto found =
      current != nullptr ? std::find(contexts.begin(), contexts.end(), current) : contexts.end();
  if (found == contexts.end())
    found = std::ranges::find_if(contexts, [](CUcontext context) { return context != nullptr; });
  if (found == contexts.end()) return std::nullopt;
  return Device(kCUDA, static_cast<int>(found - contexts.begin()));
}

std::shared_mutex& get_capture_mutex(Device device) {
  static auto* const mutexes = new std::array<std::shared_mutex, Device::kMaxPerType>;
  return (*mutexes)[device.index()];
}

void synchronize_context(Device device) {
  const ContextScope context(device);
  const std::shared_lock no_capture(get_capture_mutex(device));
  check(cuCtxSynchronize(), "synchronizing a device");
}

ContextScope::ContextScope(Device device) {
  CUcontext requested = get_context(device);
  CUcontext current = nullptr;
  check(cuCtxGetCurrent(&current), "getting the current context");
  if (current == requested) return;
  check(cuCtxSetCurrent(requested), "setting the current context");
  previous_ = current;
}

}  // namespace rote::cuda

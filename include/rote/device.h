#pragma once

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <string>
#include <string_view>

#pragma GCC visibility push(default)
namespace rote {

/// `PrivateUse1` is reserved for an out-of-tree backend.
enum class DeviceType : std::uint8_t { CPU, CUDA, PrivateUse1 };
inline constexpr std::size_t kDeviceTypeCount = 3;
inline constexpr DeviceType kCPU = DeviceType::CPU;
inline constexpr DeviceType kCUDA = DeviceType::CUDA;
inline constexpr DeviceType kPrivateUse1 = DeviceType::PrivateUse1;

class Device {
 public:
  static constexpr int kMaxPerType = 16;

  constexpr Device(DeviceType type = kCPU) : type_(type) {}
  Device(DeviceType type, int index);
  /// "cpu", "cuda" or "cuda:1".
  explicit Device(std::string_view name);

  constexpr DeviceType type() const { return type_; }
  constexpr int index() const { return index_; }
  constexpr bool is_cpu() const { return type_ == kCPU; }
  constexpr bool is_cuda() const { return type_ == kCUDA; }
  /// This device's bit in a set of devices.
  constexpr std::uint64_t bit() const {
    return std::uint64_t{1} << (static_cast<int>(type_) * kMaxPerType + index_);
  }
  friend constexpr bool operator==(Device, Device) = default;

 private:
  DeviceType type_;
  std::uint8_t index_ = 0;
};

std::string to_string(Device device);
std::ostream& operator<<(std::ostream& out, Device device);

/// Synchronizes the device, removes its entries from every cache of every thread, and releases its
/// pooled memory and handles. Tensors keep their data, and the next call reinitializes the device.
void finalize(Device device);

struct MemoryStats {
  std::size_t live_bytes = 0;            ///< In use, rounded up to the pool's size classes.
  std::size_t pooled_bytes = 0;          ///< Free and kept for reuse.
  std::size_t peak_bytes = 0;            ///< Maximum of live plus pooled bytes.
  std::uint64_t system_allocations = 0;  ///< Allocations requested from the system.
};
MemoryStats memory_stats(Device device = kCPU);

/// Returns pooled memory to the system.
void trim_memory(Device device = kCPU);

/// Sets the maximum thread count of one CPU op. Does not affect the application's own TBB limits.
void set_num_threads(int count);
int get_num_threads();

/// While enabled, calling an op that is registered as nondeterministic throws.
void use_deterministic_algorithms(bool on);
bool are_deterministic_algorithms_enabled();

}  // namespace rote
#pragma GCC visibility pop

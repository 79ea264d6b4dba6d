// Device-side assertions on indices and values. A kernel skips the invalid index and writes a
// record, which the host throws as an error at the next synchronization. A trap would leave the
// context permanently unusable.
#pragma once

#include <string_view>

#include "backends/cuda/device/arguments.h"
#include "rote/device.h"

namespace rote::cuda {

inline constexpr std::string_view kIndexErrorFormat = "index {} is out of range for a size of {}";

enum class DeviceAssertKind : std::uint8_t {
  Index,  ///< The message has two format fields: the index and the size.
  Value,  ///< The message is plain text.
};

gpu::DeviceAssertBuffer get_assert_buffer(Device device, std::string_view op,
                                          std::string_view message,
                                          DeviceAssertKind kind = DeviceAssertKind::Index);

/// Throws if a kernel on `device` has reported a failed assertion, and clears the record.
void check_device_asserts(Device device);

}  // namespace rote::cuda

#pragma once

#include "rote/extend/backend.h"

namespace rote::detail {

/// Throws if the device does not exist. The first use of CUDA must be outside a call scope.
Backend& get_backend(Device device);

/// The number of `finalize` calls so far, over all devices.
std::uint64_t get_finalize_count();

}  // namespace rote::detail

// Per-device handles that live from first use until `finalize`. Plans may hold pointers to them.
#pragma once

#include <functional>
#include <memory>
#include <typeindex>

#include "rote/device.h"

namespace rote::cuda {

void* find_resource(Device device, std::type_index type,
                    const std::function<std::shared_ptr<void>()>& make);
void release_resources(Device device);

/// The per-device singleton T. It is constructed from `device` and destroyed with the device's
/// context current.
template <class T>
T& resource(Device device) {
  return *static_cast<T*>(
      find_resource(device, typeid(T), [=] { return std::make_shared<T>(device); }));
}

}  // namespace rote::cuda

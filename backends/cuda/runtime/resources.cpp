#include "backends/cuda/runtime/resources.h"

#include <array>
#include <map>
#include <mutex>

#include "backends/cuda/runtime/driver.h"

namespace rote::cuda {
namespace {

struct Resources {
  std::mutex mutex;
  std::map<std::type_index, std::shared_ptr<void>> by_type;
};

Resources& get_resources(Device device) {
  static auto* const all = new std::array<Resources, Device::kMaxPerType>;
  return (*all)[device.index()];
}

}  // namespace

void* find_resource(Device device, std::type_index type,
                    const std::function<std::shared_ptr<void>()>& make) {
  Resources& resources = get_resources(device);
  const std::scoped_lock lock(resources.mutex);
  std::shared_ptr<void>& found = resources.by_type[type];
  if (!found) {
    const ContextScope context(device);
    found = make();
  }
  return found.get();
}

void release_resources(Device device) {
  const ContextScope context(device);
  get_resources(device).by_type.clear();
}

}  // namespace rote::cuda

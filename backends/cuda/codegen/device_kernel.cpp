#include "backends/cuda/codegen/device_kernel.h"

#include <cctype>
#include <map>
#include <mutex>

#include "backends/cuda/codegen/compiler.h"
#include "backends/cuda/runtime/resources.h"
#include "backends/cuda/runtime/stream_state.h"
#include "base/fail.h"

namespace rote::cuda {

struct LoadedKernel::Module {
  CUmodule handle = nullptr;
  CUfunction function = nullptr;
};

namespace {

using Module = LoadedKernel::Module;

// The module cache. Only this class unloads a module, since its last launch may outlive every plan
// that references it.
class ModuleCache {
 public:
  explicit ModuleCache(Device device) : device_(device) {
    const auto attribute = [&](CUdevice_attribute which) {
      int value = 0;
      check(cuDeviceGetAttribute(&value, which, get_device_handle(device)),
            "querying a device attribute");
      return value;
    };
    architecture_ = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                    attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  }
  ~ModuleCache() {
    for (const auto& [source, module] : by_source_) cuModuleUnload(module->handle);
  }
  ModuleCache(const ModuleCache&) = delete;
  ModuleCache& operator=(const ModuleCache&) = delete;

  std::shared_ptr<const Module> get(const std::string& source, const std::string& entry) {
    std::unique_lock lock(mutex_);
    if (const auto found = by_source_.find(source); found != by_source_.end()) return found->second;
    lock.unlock();
    const std::string binary = compile(source, architecture_);
    lock.lock();
    if (const auto found = by_source_.find(source); found != by_source_.end()) return found->second;
    if (by_source_.size() >= unload_at_) unload_unused();
    Module module;
    check(cuModuleLoadData(&module.handle, binary.data()), "loading a kernel");
    const CUresult found = cuModuleGetFunction(&module.function, module.handle, entry.c_str());
    if (found != CUDA_SUCCESS) cuModuleUnload(module.handle);
    check(found, "loading a kernel");
    return by_source_[source] = std::make_shared<const Module>(module);
  }

 private:
  static constexpr std::size_t kMaxUnused = 2048;

  // Deferred during a stream capture, whose thread may be this one or may be waiting for `mutex_`.
  void unload_unused() {
    if (StreamState::capture_stream != nullptr) return;
    const std::shared_lock no_capture(get_capture_mutex(device_), std::try_to_lock);
    if (!no_capture) return;
    check(cuCtxSynchronize(), "synchronizing a device");
    std::erase_if(by_source_, [](const auto& entry) {
      return entry.second.use_count() == 1 && cuModuleUnload(entry.second->handle) == CUDA_SUCCESS;
    });
    unload_at_ = by_source_.size() + kMaxUnused;
  }

  Device device_;
  int architecture_;
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<const Module>> by_source_;
  std::size_t unload_at_ = kMaxUnused;
};

// The kernel name that profilers show, such as "rote_Map_add_formula_float_...".
std::string make_entry_name(std::string_view type) {
  constexpr std::size_t kMaxLength = 300;
  std::string name = "rote_";
  for (const char c : type.substr(0, kMaxLength)) {
    if (std::isalnum(static_cast<unsigned char>(c)) != 0) name += c;
    else if (name.back() != '_') name += '_';
  }
  return name;
}

}  // namespace

LoadedKernel::LoadedKernel(Device device, const KernelSource& source, std::size_t shape_bytes,
                           std::size_t args_bytes)
    : device_(device) {
  std::string text;
  for (const std::string_view header : source.headers)
    text += formatted("#include \"backends/cuda/device/{}\"\n", header);
  const std::string entry = make_entry_name(source.type);
  text += formatted(R"(namespace rote::gpu {{
using Entry = {};
static_assert(sizeof(Entry::Shape) <= {} && sizeof(Entry::Args) == {});
extern "C" __global__ void __launch_bounds__(kThreads, kMinResidentBlocks<Entry>) {}(
    const Entry::Shape __grid_constant__ shape, const Entry::Args __grid_constant__ args) {{
  Entry::run(shape, args);
}}
}}
)",
                    source.type, shape_bytes, args_bytes, entry);
  module_ = resource<ModuleCache>(device).get(text, entry);
}

void LoadedKernel::launch(Index blocks, const void* shape, const void* args) const {
  if (blocks == 0) return;
  if (blocks > INT32_MAX) fail("a grid of {} blocks exceeds CUDA's limit of {}", blocks, INT32_MAX);
  const void* parameters[] = {shape, args};
  check(cuLaunchKernel(module_->function, blocks, 1, 1, gpu::kThreads, 1, 1, 0,
                       StreamState::current(device_).handle(), const_cast<void**>(parameters),
                       nullptr),
        "launching a kernel");
}

Index LoadedKernel::count_resident_blocks() const {
  int multiprocessor_count = 0;
  int blocks_per_multiprocessor = 0;
  check(cuDeviceGetAttribute(&multiprocessor_count, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
                             get_device_handle(device_)),
        "counting multiprocessors");
  check(cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks_per_multiprocessor, module_->function,
                                                    gpu::kThreads, 0),
        "querying a kernel's occupancy");
  return Index{multiprocessor_count} * blocks_per_multiprocessor;
}

void LoadedKernel::launch_cooperative(Index blocks, const void* shape, const void* args) const {
  const void* parameters[] = {shape, args};
  check(cuLaunchCooperativeKernel(module_->function, blocks, 1, 1, gpu::kThreads, 1, 1, 0,
                                  StreamState::current(device_).handle(),
                                  const_cast<void**>(parameters)),
        "launching a cooperative kernel");
}

}  // namespace rote::cuda

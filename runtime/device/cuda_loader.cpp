#include "runtime/device/cuda_loader.h"

#include <dlfcn.h>

#include <filesystem>

#include "base/fail.h"
#include "base/log.h"
#include "base/threads.h"

namespace rote::detail {
namespace {

constinit std::atomic<const CudaLibrary*> loaded{nullptr};

// librote_cuda.so is in this library's directory. The path is resolved at load time, because it may
// be relative and the program may change its working directory.
const std::filesystem::path& kCudaLibraryPath = *[] {
  Dl_info library_info{};
  dladdr(&loaded, &library_info);
  std::error_code ignored;
  return new std::filesystem::path(std::filesystem::absolute(library_info.dli_fname, ignored)
                                       .replace_filename("librote_cuda.so"));
}();

CudaLibrary load() {
  if (!std::filesystem::exists(kCudaLibraryPath))
    return {.error_message = "this build of Rote has no CUDA backend"};
  void* library = dlopen(kCudaLibraryPath.c_str(), RTLD_NOW | RTLD_NODELETE);
  void* entry = library != nullptr ? dlsym(library, "rote_start_cuda") : nullptr;
  if (entry == nullptr)
    return {.error_message = formatted("NVIDIA's driver or one of its libraries is missing ({})",
                                       std::string_view(dlerror()))};
  try {
    return {.backend = reinterpret_cast<decltype(&rote_start_cuda)>(entry)()};
  } catch (const Error& error) {
    return {.error_message = error.what()};
  }
}

}  // namespace

const CudaLibrary& cuda_library() {
  if (const CudaLibrary* library = loaded.load(std::memory_order_acquire)) return *library;
  // One guard covers all registrations, so that no thread sees only some of the kernels.
  const StopTheWorldGuard world_guard("the first use of CUDA");
  if (loaded == nullptr) {
    const auto* library = new CudaLibrary(load());
    if (library->backend == nullptr)
      logging::write(logging::Level::Info, "no CUDA: " + library->error_message);
    loaded = library;
  }
  return *loaded;
}

cuda::StreamBackend* loaded_cuda_backend() {
  const CudaLibrary* library = loaded.load(std::memory_order_acquire);
  return library != nullptr ? library->backend : nullptr;
}

}  // namespace rote::detail

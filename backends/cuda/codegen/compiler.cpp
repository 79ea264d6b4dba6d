#include "backends/cuda/codegen/compiler.h"

#include <nvrtc.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "backends/cuda/codegen/disk_cache.h"
#include "base/fail.h"
#include "base/log.h"

namespace rote::cuda {
namespace {

void check(nvrtcResult result) {
  if (result != NVRTC_SUCCESS) fail("NVRTC failed: {}", nvrtcGetErrorString(result));
}

// The newest architecture that NVRTC supports and the GPU can run.
int find_nearest_architecture(int requested) {
  int count = 0;
  check(nvrtcGetNumSupportedArchs(&count));
  std::vector<int> supported(count);
  check(nvrtcGetSupportedArchs(supported.data()));
  const auto newer = std::ranges::upper_bound(supported, requested);
  if (newer == supported.begin())
    fail("this GPU is sm_{}, but CUDA needs sm_{} or later", requested, supported.at(0));
  return newer[-1];
}

// The NVRTC version and a hash of the embedded headers, for the cache key.
const std::string& describe_toolchain() {
  static const auto* const description = [] {
    int major = 0;
    int minor = 0;
    check(nvrtcVersion(&major, &minor));
    std::string headers;
    for (const auto& [name, text] : embedded_headers()) headers.append(name).append(text);
    return new std::string(formatted("NVRTC {}.{} {}", major, minor, compute_digest(headers)));
  }();
  return *description;
}

template <class Size, class Read>
std::string read_program_output(nvrtcProgram program, Size get_size, Read read) {
  std::size_t size = 0;
  check(get_size(program, &size));
  std::string bytes(size, '\0');
  check(read(program, bytes.data()));
  return bytes;
}

std::string run_nvrtc(const std::string& source, std::span<const char* const> options,
                      bool is_ptx) {
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const auto& [name, text] : embedded_headers()) {
    names.push_back(name);
    texts.push_back(text);
  }
  nvrtcProgram program = nullptr;
  check(nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", static_cast<int>(names.size()),
                           texts.data(), names.data()));
  const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owner(&program,
                                                                            nvrtcDestroyProgram);
  if (nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data()) !=
      NVRTC_SUCCESS)
    fail("NVRTC failed to compile a kernel:\n{}\n{}", source,
         read_program_output(program, nvrtcGetProgramLogSize, nvrtcGetProgramLog).c_str());
  return is_ptx ? read_program_output(program, nvrtcGetPTXSize, nvrtcGetPTX)
                : read_program_output(program, nvrtcGetCUBINSize, nvrtcGetCUBIN);
}

}  // namespace

std::string compile(const std::string& source, int architecture) {
  const int nearest = find_nearest_architecture(architecture);
  const bool is_ptx = nearest != architecture;
  const std::string target =
      formatted("--gpu-architecture={}_{}", is_ptx ? "compute" : "sm", nearest);
  // As on the CPU, only explicit fma calls are fused. NVRTC's own cache would duplicate the disk
  // cache.
  const char* const options[] = {target.c_str(), "--std=c++20",
                                 "--fmad=false", "--device-int128",
                                 "--no-cache",   "--device-as-default-execution-space"};
  const std::string cache_key =
      formatted("{}\n{}\n{}", describe_toolchain(), joined(options, std::identity()), source);
  if (std::optional<std::string> cached = read_cached_kernel(cache_key)) return *std::move(cached);
  if (logging::enabled(logging::Level::Debug))
    logging::write(logging::Level::Debug, "compiling\n" + source);
  std::string binary = run_nvrtc(source, options, is_ptx);
  write_cached_kernel(cache_key, binary);
  return binary;
}

}  // namespace rote::cuda

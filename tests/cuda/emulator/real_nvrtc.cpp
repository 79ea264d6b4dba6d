#include "real_nvrtc.h"

#include <dlfcn.h>
#include <nvrtc.h>

namespace cuda_emulator {
namespace {

#define REAL(function) \
  reinterpret_cast<decltype(&(function))>(dlsym(dlopen("libnvrtc.so.13", RTLD_NOW), #function))

template <class GetSize, class GetText>
std::string read_text(nvrtcProgram program, GetSize get_size, GetText get_text) {
  std::size_t size = 0;
  if (get_size(program, &size) != NVRTC_SUCCESS || size == 0) return {};
  std::string text(size, '\0');
  get_text(program, text.data());
  text.pop_back();  // The terminator.
  return text;
}

}  // namespace

Compilation compile_for_gpu(const KernelProgram& program) {
  std::vector<const char*> options;
  options.reserve(program.options.size());
  for (const std::string& option : program.options) options.push_back(option.c_str());
  nvrtcProgram handle = nullptr;
  REAL(nvrtcCreateProgram)(&handle, program.source.c_str(), "kernel.cu",
                           static_cast<int>(program.header_names.size()),
                           program.header_texts.data(), program.header_names.data());
  const nvrtcResult result =
      REAL(nvrtcCompileProgram)(handle, static_cast<int>(options.size()), options.data());
  std::size_t cubin_bytes = 0;
  REAL(nvrtcGetCUBINSize)(handle, &cubin_bytes);
  Compilation compilation = {
      result == NVRTC_SUCCESS && cubin_bytes > 0,
      read_text(handle, REAL(nvrtcGetProgramLogSize), REAL(nvrtcGetProgramLog)),
      read_text(handle, REAL(nvrtcGetPTXSize), REAL(nvrtcGetPTX))};
  REAL(nvrtcDestroyProgram)(&handle);
  return compilation;
}

}  // namespace cuda_emulator

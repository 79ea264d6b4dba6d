// Access to NVIDIA's NVRTC, whose symbols the emulator interposes.
#pragma once

#include <string>
#include <vector>

namespace cuda_emulator {

/// The inputs of one compilation. The headers' names and texts have static storage.
struct KernelProgram {
  std::string source;
  std::vector<const char*> header_names;
  std::vector<const char*> header_texts;
  std::vector<std::string> options = {};  ///< The first selects the architecture.
};

/// The subdirectory for sources that were compiled with the headers of `program`.
inline std::string get_source_subdirectory(const KernelProgram& program) {
  std::string headers;
  for (const char* text : program.header_texts) headers += text;
  return std::to_string(std::hash<std::string>()(headers));
}

struct Compilation {
  bool has_cubin = false;
  std::string log;
  std::string ptx;
};

Compilation compile_for_gpu(const KernelProgram& program);

}  // namespace cuda_emulator

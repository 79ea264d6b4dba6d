// The image that the emulator's NVRTC returns instead of a cubin: this header, then a shared
// object.
#pragma once

#include <cstddef>

namespace cuda_emulator {

struct ImageHeader {
  std::size_t bytes;
  int architecture;
};

/// Each shared object has one of these, as `emulator_module`.
struct ModuleInfo {
  std::size_t parameter_bytes[2];
  const char*
      begin;  ///< Start of the module's mapping, which holds its constants and shared memory.
  const char* end;
};

}  // namespace cuda_emulator

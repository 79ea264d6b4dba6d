#pragma once

#include <string>

#include "runtime/device/cuda_backend.h"

namespace rote::detail {

struct CudaLibrary {
  cuda::StreamBackend* backend = nullptr;
  std::string error_message = {};  ///< Why there is no backend.
};

/// Loads the CUDA library on first use, which must be outside a call scope.
const CudaLibrary& cuda_library();

/// Returns null if the CUDA backend is not loaded. Never loads it.
cuda::StreamBackend* loaded_cuda_backend();

}  // namespace rote::detail

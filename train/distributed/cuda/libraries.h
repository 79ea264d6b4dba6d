// NCCL and the CUDA driver, which load on first use so that a CPU program needs neither.
#pragma once

#include <cuda.h>
#include <dlfcn.h>
#include <nccl.h>

#include "base/fail.h"

namespace rote::distributed {

inline void* load_function(const char* file, const char* name) {
  void* library = dlopen(file, RTLD_NOW | RTLD_NODELETE);
  void* function = library != nullptr ? dlsym(library, name) : nullptr;
  if (function == nullptr) fail("CUDA tensors need NCCL: {}", std::string_view(dlerror()));
  return function;
}

struct Libraries {
  static constexpr const char* kNccl = "libnccl.so.2";
  static constexpr const char* kDriver = "libcuda.so.1";

// NOLINTBEGIN(bugprone-macro-parentheses): `name` is being declared.
#define ROTE_LOAD(file, name) \
  decltype(&::name) name = reinterpret_cast<decltype(&::name)>(load_function(file, #name))
  ROTE_LOAD(kNccl, ncclGetUniqueId);
  ROTE_LOAD(kNccl, ncclCommInitRank);
  ROTE_LOAD(kNccl, ncclCommGetAsyncError);
  ROTE_LOAD(kNccl, ncclCommAbort);
  ROTE_LOAD(kNccl, ncclAllReduce);
  ROTE_LOAD(kNccl, ncclBroadcast);
  ROTE_LOAD(kNccl, ncclAllGather);
  ROTE_LOAD(kNccl, ncclGetErrorString);
  ROTE_LOAD(kNccl, ncclGetLastError);
  ROTE_LOAD(kDriver, cuCtxGetCurrent);
  ROTE_LOAD(kDriver, cuCtxSetCurrent);
  ROTE_LOAD(kDriver, cuEventCreate);
  ROTE_LOAD(kDriver, cuEventRecord);
  ROTE_LOAD(kDriver, cuEventQuery);
#undef ROTE_LOAD
  // NOLINTEND(bugprone-macro-parentheses)

  std::string describe_error(ncclResult_t result, ncclComm_t communicator) const {
    return formatted("NCCL failed: {}: {}", ncclGetErrorString(result),
                     ncclGetLastError(communicator));
  }
};

}  // namespace rote::distributed

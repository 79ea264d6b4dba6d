// A native kernel: a struct in device/ with `Shape`, `Args` and `run`, compiled on first use.
#pragma once

#include <algorithm>
#include <bit>
#include <memory>
#include <string_view>

#include "backends/cuda/device/arguments.h"
#include "backends/cuda/runtime/driver.h"
#include "backends/cuda/runtime/kernels.h"
#include "base/fail.h"

namespace rote::cuda {

/// `type` is the struct with its template arguments, and `headers` the files in device/ that it
/// needs.
struct KernelSource {
  ArrayRef<std::string_view> headers;
  std::string_view type;
};

class LoadedKernel {
 public:
  LoadedKernel(Device device, const KernelSource& source, std::size_t shape_bytes,
               std::size_t args_bytes);

  /// Launches on the current stream. The device's context must be current.
  void launch(Index blocks, const void* shape, const void* args) const;

  /// For a kernel that calls `enter_phase`. `blocks` is at most `count_resident_blocks()`.
  void launch_cooperative(Index blocks, const void* shape, const void* args) const;
  /// The number of this kernel's blocks that can be resident on the device at once.
  Index count_resident_blocks() const;

  struct Module;

 private:
  Device device_;
  std::shared_ptr<const Module> module_;
};

template <class Shape, class Args>
class DeviceKernel {
 public:
  DeviceKernel(Device device, const KernelSource& source)
      : kernel_(device, source, sizeof(Shape), sizeof(Args)) {}

  void operator()(Index blocks, const Shape& shape, const Args& args) const {
    kernel_.launch(blocks, &shape, &args);
  }
  void launch_cooperative(Index blocks, const Shape& shape, const Args& args) const {
    kernel_.launch_cooperative(blocks, &shape, &args);
  }
  Index count_resident_blocks() const { return kernel_.count_resident_blocks(); }

 private:
  LoadedKernel kernel_;
};

/// The smallest power of two that is at least `count`, capped at `limit`, itself a power of two.
inline int round_up_to_power_of_two(Index count, int limit) {
  return static_cast<int>(
      std::bit_ceil(static_cast<std::uint64_t>(std::clamp<Index>(count, 1, limit))));
}

inline Index get_block_count(Index threads) { return ceil_div(threads, gpu::kThreads); }

}  // namespace rote::cuda

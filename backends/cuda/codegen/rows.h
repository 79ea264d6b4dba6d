// Chooses how the threads of a kernel from device/rows.h share each row.
#pragma once

#include "backends/cuda/codegen/device_kernel.h"
#include "backends/cuda/device/row_arguments.h"

namespace rote::cuda {

/// The number of `dtype` elements in 16 bytes if all floating-point operands are 16-byte aligned,
/// or else 1.
int get_max_vector_width(const KernelSetup& setup, Dtype dtype);

struct RowOptions {
  /// A row with at most this many elements per lane is assigned to a single warp.
  int max_warp_elements = 32;
  /// Whether long rows may use vectors that start at different columns in each row.
  bool allows_ragged = true;
};

class RowLayout {
 public:
  /// Uses the dtype of input 0. Construct it after the kernel has requested its operand layouts.
  RowLayout(const KernelSetup& setup, gpu::Rows rows, RowOptions options = {});

  /// The `Row` of device/rows.h.
  const std::string& get_type() const { return type_; }
  Index count_blocks() const { return get_block_count(rows_.count * threads_); }

 private:
  gpu::Rows rows_;
  int threads_;
  std::string type_;
};

}  // namespace rote::cuda

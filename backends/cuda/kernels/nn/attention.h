// Helpers shared by the native and the cuDNN attention kernels.
#pragma once

#include "backends/cuda/codegen/device_kernel.h"
#include "backends/cuda/device/nn/attention_arguments.h"
#include "ops/nn/attention.h"

namespace rote::cuda {

using AttentionKernel = DeviceKernel<gpu::AttentionShape, gpu::AttentionArgs>;

inline gpu::HeadStrides get_head_strides(const TensorSpec& spec) {
  return {spec.stride(0), spec.stride(1), spec.stride(2)};
}

/// Whether the rows of `spec` are contiguous, and start at multiples of `count` elements.
inline bool has_aligned_rows(const TensorSpec& spec, Index count) {
  return spec.stride(3) == 1 && spec.size(3) % count == 0 &&
         std::ranges::all_of(spec.strides().slice(0, 3),
                             [&](Index stride) { return stride % count == 0; });
}

}  // namespace rote::cuda

// Checked access to typed elements in device memory, for the emulated vendor libraries.
#pragma once

#include <library_types.h>

#include <bit>

#include "machine.h"

namespace cuda_emulator {

struct DeviceElements {
  Work& work;
  void* data;
  cudaDataType_t type;

  std::size_t element_bytes() const {
    if (type == CUDA_R_64F || type == CUDA_R_64I) return 8;
    return type == CUDA_R_32F || type == CUDA_R_32I ? 4 : 2;
  }

  double read(std::int64_t i) const {
    work.access(static_cast<char*>(data) + i * element_bytes(), element_bytes(), false);
    if (type == CUDA_R_64I) return static_cast<double>(static_cast<std::int64_t*>(data)[i]);
    if (type == CUDA_R_32I) return static_cast<std::int32_t*>(data)[i];
    if (type == CUDA_R_64F) return static_cast<double*>(data)[i];
    if (type == CUDA_R_32F) return static_cast<float*>(data)[i];
    if (type == CUDA_R_16F) return static_cast<_Float16*>(data)[i];
    return std::bit_cast<float>(std::uint32_t{static_cast<std::uint16_t*>(data)[i]} << 16);
  }

  void write(std::int64_t i, double value) const {
    work.access(static_cast<char*>(data) + i * element_bytes(), element_bytes(), true);
    const auto bits = std::bit_cast<std::uint32_t>(static_cast<float>(value));
    if (type == CUDA_R_64F) static_cast<double*>(data)[i] = value;
    else if (type == CUDA_R_32F) static_cast<float*>(data)[i] = static_cast<float>(value);
    else if (type == CUDA_R_16F) static_cast<_Float16*>(data)[i] = static_cast<_Float16>(value);
    else static_cast<std::uint16_t*>(data)[i] = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
};

/// Truncates to ten mantissa bits, as a tensor core reads a float32.
inline double as_tf32(double value) {
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(static_cast<float>(value)) & ~0x1fffU);
}

inline bool is_aligned(const void* address, std::size_t bytes) {
  return reinterpret_cast<std::uintptr_t>(address) % bytes == 0;
}

}  // namespace cuda_emulator

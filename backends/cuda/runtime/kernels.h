// Registration and dtype helpers shared by the CUDA kernels.
#pragma once

#include <functional>
#include <string_view>

#include "backends/common/kernels.h"

namespace rote::cuda {

void attach(std::string_view op, Kernel kernel);

/// Registers a native (non-vendor) kernel with the general priority.
inline void attach(std::string_view op, const char* name, DtypeSet dtypes,
                   std::function<Launch(KernelSetup&)> prepare) {
  attach(op, {.name = name,
              .dtypes = dtypes,
              .prepare = std::move(prepare),
              .priority = kGeneralPriority});
}

/// The name of `dtype` in device code.
inline std::string_view type_name(Dtype dtype) {
  constexpr std::string_view kNames[kDtypeCount] = {
      "bool", "unsigned char", "signed char", "short", "int",
      "long", "Half",          "BFloat16",    "float", "double"};
  return kNames[static_cast<std::size_t>(dtype)];
}

/// The accumulation dtype for sums and products of `dtype`.
inline Dtype compute_dtype(Dtype dtype) {
  return is_floating_point(dtype) ? get_opmath_dtype(dtype) : kInt64;
}

/// The index type for values up to `max_index`, with headroom for the last block's excess threads.
inline std::string_view index_type(Index max_index) {
  return max_index < (Index{1} << 30) ? "int" : "long";
}

}  // namespace rote::cuda

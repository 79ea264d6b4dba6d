// Helpers shared by layer, RMS, batch and group norm, whose ops have the same operands.
#pragma once

#include "backends/cuda/device/row_arguments.h"
#include "backends/cuda/runtime/kernels.h"
#include "base/fail.h"

namespace rote::cuda {

/// The template arguments that name the dtypes of the activations and of the parameters.
inline std::string get_norm_types(const KernelSetup& setup, bool is_gradient) {
  const Dtype dtype = setup.input(0).dtype();
  Dtype parameter_dtype = is_gradient ? setup.output(1).dtype() : dtype;
  for (std::size_t i = 1; !is_gradient && i < setup.input_count(); ++i) {
    if (setup.has_input(i)) parameter_dtype = setup.input(i).dtype();
  }
  return formatted("{}, {}", type_name(dtype), type_name(parameter_dtype));
}

inline gpu::NormArgs get_forward_operands(const KernelArgs& args, double eps) {
  return {.out = args.out<void>(0),
          .x = args.in<void>(0),
          .weight = args.in<void>(1),
          .mean = args.out<void>(1),
          .inverse_std = args.out<void>(2),
          .bias = args.in<void>(2),
          .running_mean = args.mutated<void>(3),
          .running_variance = args.mutated<void>(4),
          .eps = eps};
}

inline gpu::NormArgs get_backward_operands(const KernelArgs& args) {
  return {.out = args.out<void>(0),
          .x = args.in<void>(1),
          .weight = args.in<void>(4),
          .mean = args.mutated<void>(2),
          .inverse_std = args.mutated<void>(3),
          .grad = args.in<void>(0),
          .parameter_grads = {args.out<void>(1), args.out<void>(2)},
          .accumulates = {args.adds(0), args.adds(1), args.adds(2)}};
}

}  // namespace rote::cuda

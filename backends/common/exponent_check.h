// The check of an integer `pow`, which every backend's kernel makes.
#pragma once

#include "backends/common/kernels.h"
#include "base/fail.h"

namespace rote {

/// Returns `launch`. If it raises integers to a scalar power, it first rejects a negative one.
inline Launch add_exponent_check(std::string_view op, const KernelSetup& setup, Launch launch) {
  if (op != "pow" || is_floating_point(setup.output().dtype()) ||
      !setup.input(1).is_wrapped_scalar() || setup.input(1).dtype() != kInt64)
    return launch;
  return [launch = std::move(launch)](const KernelArgs& args) {
    if (const std::int64_t exponent = *args.in<std::int64_t>(1); exponent < 0)
      fail("an integer cannot be raised to a negative integer power, got exponent {}", exponent);
    launch(args);
  };
}

}  // namespace rote

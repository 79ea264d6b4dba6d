#pragma once

#include "backends/common/dropout.h"

namespace rote::gpu {

inline constexpr int kDropoutWidth = 8;

struct DropoutArgs {
  void* out;
  bool* mask;
  const void* x;
  distributions::Keep draws;
  double scale;
};

}  // namespace rote::gpu

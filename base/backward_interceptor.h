// Lets librote_distributed wrap the backward passes that accumulate into leaves.
#pragma once

#include <functional>

#include "rote/tensor.h"

namespace rote::detail {

struct BackwardPass {
  std::function<void()> run;
  /// Whether `run` can add to the gradient of a leaf. Call it before `run`.
  std::function<bool(const Tensor& leaf)> reaches;
  bool creates_graph;
};

/// Called instead of `pass.run`, on the thread that calls `backward`.
using BackwardInterceptor = void (*)(const BackwardPass& pass);

[[gnu::visibility("default")]] void set_backward_interceptor(BackwardInterceptor interceptor);

}  // namespace rote::detail

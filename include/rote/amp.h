// Mixed precision.
#pragma once

#include <optional>

#include "rote/optim.h"

#pragma GCC visibility push(default)
namespace rote {

/// Within the guard's scope, this thread's matmuls, convolutions and attention run in `dtype`
/// (bfloat16 or float16), and its softmaxes, sums, losses and all norms except batch norm run in
/// float32. An empty `dtype` disables autocast. The cast of an unmodified parameter is cached until
/// the outermost guard is destroyed.
class AutocastGuard {
 public:
  explicit AutocastGuard(std::optional<Dtype> dtype = kBFloat16);
  ~AutocastGuard();
  AutocastGuard(const AutocastGuard&) = delete;
  AutocastGuard& operator=(const AutocastGuard&) = delete;

 private:
  std::uint8_t previous_;
};

std::optional<Dtype> autocast_dtype();

struct GradScalerOptions {
  double init_scale = 65536;
  double growth_factor = 2;
  double backoff_factor = 0.5;
  int64_t growth_interval = 2000;
};

/// Scales the loss so that small float16 gradients do not underflow to zero.
class GradScaler {
 public:
  explicit GradScaler(const GradScalerOptions& options = {});

  Tensor scale(const Tensor& loss) const;
  /// Unscales the gradients, for clipping before `step`. Synchronizes with the GPU.
  void unscale_(optim::Optimizer& optimizer);
  /// Unscales the gradients unless `unscale_` already did, then steps the optimizer unless a
  /// gradient overflowed. Returns true if the optimizer stepped.
  bool step(optim::Optimizer& optimizer);
  /// Updates the scale. Call after `step` has run for every optimizer.
  void update();
  double get_scale() const { return scale_; }

  NamedTensors state_dict() const;
  void load_state_dict(const NamedTensors& saved);

 private:
  GradScalerOptions options_;
  double scale_;
  int64_t good_steps_ = 0;
  std::vector<std::pair<const optim::Optimizer*, bool>> is_finite_;  // Per unscaled optimizer.
};

}  // namespace rote
#pragma GCC visibility pop

#pragma once

#include "rote/tensor.h"
#include "runtime/dispatch/modes.h"

namespace rote::detail {

/// In anomaly mode, checks one gradient rule for NaNs. Only the rule's results are checked, because
/// it may produce a NaN in a branch that it then discards.
class AnomalyCheckScope {
 public:
  static bool is_on() { return modes.load(std::memory_order_relaxed).detects_nan; }

  AnomalyCheckScope(const Tensor* grads, std::size_t count) : is_active_(is_on()) {
    if (is_active_) [[unlikely]]
      begin({grads, count});
  }
  ~AnomalyCheckScope() {
    if (is_active_) [[unlikely]]
      end();
  }
  AnomalyCheckScope(const AnomalyCheckScope&) = delete;
  AnomalyCheckScope& operator=(const AnomalyCheckScope&) = delete;

  /// Call for each gradient that the rule produces.
  static void check(const Tensor& gradient, std::size_t input) {
    if (is_on()) [[unlikely]]
      require_no_new_nan(gradient, input);
  }

 private:
  void begin(TensorList grads);
  void end() const;
  static void require_no_new_nan(const Tensor& gradient, std::size_t input);

  bool is_active_;
  bool outer_inputs_nan_free_ = false;
};

}  // namespace rote::detail

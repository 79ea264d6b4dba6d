#include "runtime/autograd/anomaly.h"

#include <algorithm>

#include "base/fail.h"
#include "rote/functions.h"
#include "runtime/dispatch/autograd_hooks.h"

namespace rote::detail {
namespace {

// Nonzero inside a checked kernel or gradient rule, whose nested ops are not checked individually.
constinit thread_local int depth = 0;
constinit thread_local bool rule_inputs_nan_free = false;

struct DepthGuard {
  DepthGuard() { ++depth; }
  ~DepthGuard() { --depth; }
  DepthGuard(const DepthGuard&) = delete;
  DepthGuard& operator=(const DepthGuard&) = delete;
};

bool has_nan(const Tensor& tensor) {
  const DepthGuard depth_guard;
  return tensor.defined() && tensor.is_floating_point() &&
         tensor.detach().isnan().any().item<bool>();
}

}  // namespace

Launch wrap_with_nan_check(Launch launch) {
  return [launch = std::move(launch)](const KernelArgs& args) {
    bool is_nan_free = depth == 0;
    const DepthGuard depth_guard;
    for (std::size_t i = 0; i < args.input_count(); ++i)
      is_nan_free = is_nan_free && !has_nan(args.input(i));
    for (std::size_t o = 0; o < args.output_count(); ++o)
      is_nan_free = is_nan_free && !(args.adds(o) && has_nan(args.output(o)));
    launch(args);
    for (std::size_t o = 0; is_nan_free && o < args.output_count(); ++o) {
      if (args.request(o) != WriteRequest::Skip && has_nan(args.output(o)))
        fail("produced a NaN in output {} from NaN-free operands", o);
    }
    for (std::size_t i = 0; is_nan_free && args.output_count() == 0 && i < args.input_count();
         ++i) {
      if (has_nan(args.input(i))) fail("produced a NaN in mutated input {}", i);
    }
  };
}

void AnomalyCheckScope::begin(TensorList grads) {
  outer_inputs_nan_free_ =
      std::exchange(rule_inputs_nan_free, std::ranges::none_of(grads, has_nan));
  ++depth;
}

void AnomalyCheckScope::end() const {
  --depth;
  rule_inputs_nan_free = outer_inputs_nan_free_;
}

void AnomalyCheckScope::require_no_new_nan(const Tensor& gradient, std::size_t input) {
  if (rule_inputs_nan_free && has_nan(gradient))
    fail("its gradient for input {} has a NaN, but the output gradients had none", input);
}

}  // namespace rote::detail

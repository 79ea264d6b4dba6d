// The autocast policy of each op, which matches PyTorch's on CUDA. All other ops use normal type
// promotion. Losses accept any dtype, and return float32 under an AutocastGuard.
#include "runtime/registry/registry.h"

namespace rote {
namespace {

[[maybe_unused]] const bool kListed = [] {
  for (const char* op :
       {"matmul", "linear", "conv2d", "conv3d", "recurrence", "attention", "prelu"})
    detail::get_or_declare_op(op).set(kAutocast, Autocast::Narrow);
  for (const char* op :
       {"softmax", "log_softmax", "layer_norm", "rms_norm", "group_norm", "sum",      "prod",
        "cumsum",  "cumprod",     "exp",        "expm1",    "log",        "log1p",    "log2",
        "log10",   "rsqrt",       "reciprocal", "pow",      "square",     "softplus", "acos",
        "asin",    "cosh",        "sinh",       "tan",      "erfinv"})
    detail::get_or_declare_op(op).set(kAutocast, Autocast::Float32);
  return true;
}();

}  // namespace
}  // namespace rote

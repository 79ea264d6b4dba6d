// The dispatcher's interface to sparse storage. Implemented in ops/sparse/.
#pragma once

#include "runtime/dispatch/plan.h"

namespace rote::detail {

/// Runs a call with a sparse operand, with the op's sparse kernel or the dense fallback.
void run_sparse(const Plan& plan, const OpCall& call);

/// Returns a dense copy of `sparse` for the view function `name`, and counts a fallback. The copy
/// is read-only, because writes to it would not reach the sparse tensor.
Tensor densify_for_view(std::string_view name, const Tensor& sparse);

}  // namespace rote::detail

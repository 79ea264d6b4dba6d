// The lists of the ops in ops/optim/multi_tensor.cpp.
#pragma once

#include <cmath>

#include "rote/extend/builtin_attrs.h"

/// Each norm of ops/optim/multi_tensor_rules.h, and the condition on the `norm_type` p that selects
/// it. The first match applies.
#define ROTE_NORMS(X, p)                \
  X(l0_norm, (p) == 0)                  \
  X(l1_norm, (p) == 1)                  \
  X(l2_norm, (p) == 2)                  \
  X(max_norm, std::isinf(p) && (p) > 0) \
  X(min_norm, std::isinf(p) && (p) < 0) \
  X(lp_norm, true)

/// The in-place ops. Each has a `name_rule` in ops/optim/multi_tensor_rules.h.
#define ROTE_IN_PLACE_RULES(X) X(clip_by_norm) X(clip_by_value) X(unscale)

#pragma once

#include "rote/extend/builtin_attrs.h"
#include "rote/extend/op.h"
#include "rote/optim.h"

/// The scalar hyperparameters of a ParamGroup.
#define ROTE_SETTINGS(X) \
  X(lr)                  \
  X(weight_decay)        \
  X(eps)                 \
  X(momentum)            \
  X(dampening)           \
  X(alpha) X(lr_decay) X(initial_accumulator_value) X(nesterov) X(amsgrad) X(centered) X(maximize)

namespace rote::optim {

/// One step of a fused optimizer, for one group.
struct Optimizer::Rule {
  const Op& op;
  std::size_t states;
  StepAttrs attrs;
  double initial_state_value = 0;  ///< The fill value of new state tensors.
};

}  // namespace rote::optim

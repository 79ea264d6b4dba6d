// The list of optimizer ops. Device code includes this file, so it uses no library.
#pragma once

#include "rote/extend/builtin_attrs.h"

/// X(name, number of state tensors per parameter) for each update rule.
#define ROTE_UPDATES(X) \
  X(sgd, 0) X(momentum, 1) X(adagrad, 1) X(adam, 2) X(amsgrad, 3) X(rmsprop, 1) X(full_rmsprop, 3)

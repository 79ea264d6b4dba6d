#pragma once

#include "rote/extend/call.h"

/// Looks up, once, a built-in op that is defined in another file.
#define ROTE_OP(name)                             \
  ([]() -> const Op& {                            \
    static const Op& op = ::rote::find_op(#name); \
    return op;                                    \
  }())

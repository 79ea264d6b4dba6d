// Interrupting a long computation. All functions here are async-signal-safe.
#pragma once

#include "rote/error.h"

#pragma GCC visibility push(default)
namespace rote {

class Interrupted : public Error {
 public:
  using Error::Error;
};

/// Makes this thread's next op call throw `Interrupted` before it has any effect. An op that is
/// already running completes first.
void interrupt();
/// Cancels this thread's pending interrupt. Returns false if none was pending.
bool cancel_interrupt();

/// Whether this thread is inside an op, which a handler must not jump out of.
bool is_inside_call();

}  // namespace rote
#pragma GCC visibility pop

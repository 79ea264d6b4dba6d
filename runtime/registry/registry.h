#pragma once

#include "base/threads.h"
#include "rote/extend/op.h"

namespace rote::detail {

/// Returns the op named `name`, creating it if necessary. Static initialization order is
/// unspecified, so a backend may register a kernel before the op is defined.
Op& get_or_declare_op(std::string_view name);

/// Adds `overload` to the op with its name, which is a composite unless it is defined too.
void attach_overload(Overload& overload);
/// Empty if there is no function named `name`. Valid for the process lifetime.
ArrayRef<Overload*> get_overloads(std::string_view name);

/// Drops the cached results that depend on the registration of `op`.
void invalidate_op_caches(const StopTheWorldGuard& world_guard, const Op& op);

/// Runs `fn`, and prefixes the message of any Error that it throws with `op`.
template <class Fn>
decltype(auto) with_op_context(std::string_view op, const Fn& fn) {
  try {
    return fn();
  } catch (Error& error) {
    error.add_op_context(op, {});
    throw;
  }
}

/// Returns e.g. "a is float32[3, 4], b is float32[5, 6]". Skips the empty entries of `texts`.
std::string describe_inputs(const Op& op, AttrsRef attrs, const std::vector<std::string>& texts);

}  // namespace rote::detail

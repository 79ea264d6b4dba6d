// Support for REPLs and notebooks, where definitions are re-run.
#pragma once

#pragma GCC visibility push(default)
namespace rote {

/// Allows `define_op` to reuse the name of any op that is defined after this call. Existing
/// references to the replaced op remain valid.
void allow_redefining_ops();

}  // namespace rote
#pragma GCC visibility pop

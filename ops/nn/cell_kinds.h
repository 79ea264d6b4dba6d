// The recurrent cells. Host and device code both include this file, so it uses no library.
#pragma once

#include "rote/extend/builtin_attrs.h"

namespace rote {

/// The number of values that one hidden unit saves at each time step for its derivative.
constexpr int get_activation_count(CellKind kind) { return get_gate_count(kind) > 1 ? 5 : 1; }

/// Whether the gradient of the recurrent product differs from that of the input projection.
constexpr bool has_recurrent_gradient(CellKind kind) { return kind == CellKind::GRU; }

}  // namespace rote

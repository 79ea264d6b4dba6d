// The cache of compiled traces, whose key is the recorded graph.
#pragma once

#include "compiler/trace/executor.h"

namespace rote::detail {

/// Runs `recorded`, in its compiled form once it has repeated. `end_reason` says why the trace
/// ended, for profiles.
void run_cached(const Graph& recorded, Frame& frame, std::string_view end_reason);

}  // namespace rote::detail

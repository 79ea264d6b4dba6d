// The passes over a Graph. `attrs` holds the attributes of the recorded nodes.
#pragma once

#include "compiler/ir/graph.h"

namespace rote::detail {

/// Runs all passes. Must be called inside a call scope.
Graph compile(const Graph& recorded, ArrayRef<Attrs> attrs);

/// Removes the nodes whose results are never read.
Graph eliminate_dead_code(const Graph& graph);

/// Replaces groups of element-wise nodes, and a reduction that ends one, with the op `fused`. Two
/// consecutive members of a group are at most `max_distance` nodes apart.
Graph fuse_elementwise(const Graph& graph, ArrayRef<Attrs> attrs, std::uint32_t max_distance);

/// The most bytes that the graph adds at any time, if each buffer is allocated at its first use and
/// freed after its last.
std::size_t compute_peak_bytes(const Graph& graph);

/// The positions of the temporary buffers, and of one workspace, in a single allocation.
struct ArenaLayout {
  std::vector<std::size_t> offsets;  ///< By buffer.
  std::size_t workspace_offset = 0;
  std::size_t bytes = 0;
};
ArenaLayout plan_arena(const Graph& graph);

}  // namespace rote::detail

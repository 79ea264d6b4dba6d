// The lifetimes of buffers.
#include <algorithm>
#include <map>

#include "compiler/passes/passes.h"

namespace rote::detail {
namespace {

constexpr std::size_t kArenaAlignment = 256;

std::size_t align_for_arena(std::size_t bytes) {
  return (bytes + kArenaAlignment - 1) / kArenaAlignment * kArenaAlignment;
}

// Calls `on_first_use(buffer)` before, and `on_last_use(buffer)` after, the node that has that use.
template <class OnFirstUse, class OnLastUse>
void visit_lifetimes(const Graph& graph, const OnFirstUse& on_first_use,
                     const OnLastUse& on_last_use) {
  std::vector<bool> is_in_use(graph.buffers.size());
  for (std::uint32_t n = 0; n < graph.nodes.size(); ++n) {
    const std::span uses = graph.get_uses(graph.nodes[n]);
    for (const Graph::Use& use : uses) {
      if (use.buffer == Graph::kNone || is_in_use[use.buffer]) continue;
      is_in_use[use.buffer] = true;
      on_first_use(use.buffer);
    }
    for (const Graph::Use& use : uses) {
      if (use.buffer == Graph::kNone || !is_in_use[use.buffer] ||
          graph.buffers[use.buffer].last_use != n)
        continue;
      is_in_use[use.buffer] = false;
      on_last_use(use.buffer);
    }
  }
}

}  // namespace

std::size_t compute_peak_bytes(const Graph& graph) {
  std::int64_t bytes = 0;
  std::int64_t peak_bytes = 0;
  visit_lifetimes(
      graph,
      [&](std::uint32_t b) {
        if (!graph.buffers[b].is_allocated)
          bytes += static_cast<std::int64_t>(graph.buffers[b].bytes);
        peak_bytes = std::max(peak_bytes, bytes);
      },
      [&](std::uint32_t b) {
        if (!graph.buffers[b].is_live) bytes -= static_cast<std::int64_t>(graph.buffers[b].bytes);
      });
  return static_cast<std::size_t>(peak_bytes);
}

// Each buffer takes the lowest gap that fits.
ArenaLayout plan_arena(const Graph& graph) {
  ArenaLayout layout = {.offsets = std::vector<std::size_t>(graph.buffers.size())};
  std::map<std::size_t, std::size_t> occupied;  // From the start of a range to its end.
  visit_lifetimes(
      graph,
      [&](std::uint32_t b) {
        if (!graph.buffers[b].is_temporary()) return;
        const std::size_t bytes = align_for_arena(graph.buffers[b].bytes);
        std::size_t offset = 0;
        for (const auto& [start, end] : occupied) {
          if (offset + bytes <= start) break;
          offset = end;
        }
        layout.offsets[b] = offset;
        occupied.emplace(offset, offset + bytes);
        layout.workspace_offset = std::max(layout.workspace_offset, offset + bytes);
      },
      [&](std::uint32_t b) {
        if (graph.buffers[b].is_temporary()) occupied.erase(layout.offsets[b]);
      });
  layout.bytes = layout.workspace_offset;
  for (const Graph::Node& node : graph.nodes)
    layout.bytes =
        std::max(layout.bytes, layout.workspace_offset + node.kernel->plan.workspace_bytes);
  return layout;
}

}  // namespace rote::detail

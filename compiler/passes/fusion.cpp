// Chooses the groups of nodes to fuse.
//
// Nodes are visited in order. A group stays open until a node that it cannot absorb conflicts with
// it. So no node between its members conflicts with an earlier member, and the whole group can run
// at the position of its last member.
#include <algorithm>
#include <ranges>

#include "compiler/passes/fused_region.h"
#include "compiler/passes/passes.h"

namespace rote::detail {
namespace {

using Group = std::vector<std::uint32_t>;  // Ascending node indices.

enum class Relation : std::uint8_t { Independent, SharesInput, Conflicts };

Relation get_relation(const Graph& graph, const Group& group, const Graph::Node& node) {
  Relation relation = Relation::Independent;
  const std::span uses = graph.get_uses(node);
  for (const std::uint32_t m : group) {
    const Graph::Node& member = graph.nodes[m];
    for (const auto [j, member_use] : std::views::enumerate(graph.get_uses(member))) {
      for (std::size_t k = 0; k < uses.size(); ++k) {
        if (uses[k].buffer != member_use.buffer) continue;
        if (node.kernel->is_written[k] || member.kernel->is_written[j]) return Relation::Conflicts;
        if (node.kernel->get_spec(k).numel() > 1) relation = Relation::SharesInput;
      }
    }
  }
  return relation;
}

// Returns each group at the index of its last member. The other entries are empty.
std::vector<Group> find_groups(const Graph& graph, ArrayRef<Attrs> attrs,
                               std::uint32_t max_distance) {
  std::vector<Group> groups(graph.nodes.size());
  std::vector<std::uint32_t> open_groups;  // Most recent last.
  for (std::uint32_t n = 0; n < graph.nodes.size(); ++n) {
    const Graph::Node& node = graph.nodes[n];
    groups[n] = {n};
    for (std::size_t position = open_groups.size(); position-- > 0;) {
      Group& group = groups[open_groups[position]];
      const bool is_too_far = n - group.back() > max_distance;
      const Relation relation = is_too_far ? Relation::Conflicts : get_relation(graph, group, node);
      if (relation == Relation::Independent) continue;
      if (!is_too_far && node.kernel->kind != BoundKernel::Kind::Other) {
        Group merged;
        std::ranges::merge(group, groups[n], std::back_inserter(merged));
        if (FusedRegion::try_build(graph, attrs, merged)) {
          groups[n] = std::move(merged);
          group.clear();
        }
      }
      if (group.empty() || relation == Relation::Conflicts)
        open_groups.erase(open_groups.begin() + static_cast<std::ptrdiff_t>(position));
    }
    if (node.kernel->kind == BoundKernel::Kind::Elementwise) open_groups.push_back(n);
  }
  return groups;
}

}  // namespace

Graph fuse_elementwise(const Graph& graph, ArrayRef<Attrs> attrs, std::uint32_t max_distance) {
  Graph result = graph.copy_buffers();
  for (const Group& group : find_groups(graph, attrs, max_distance)) {
    const std::optional<FusedRegion> region =
        group.size() > 1 ? FusedRegion::try_build(graph, attrs, group) : std::nullopt;
    if (region && region->try_append_to(result)) continue;
    for (const std::uint32_t n : group)
      result.append(graph.nodes[n], graph.get_uses(graph.nodes[n]));
  }
  return result;
}

}  // namespace rote::detail

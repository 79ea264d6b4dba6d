#include "compiler/ir/graph.h"

#include <ranges>

#include "base/fail.h"

namespace rote::detail {
namespace {

std::string format_use(const Graph::Use& use) {
  if (use.buffer == Graph::kNone) return "none";
  return use.offset == 0 ? formatted("%{}", use.buffer)
                         : formatted("%{}{:+}", use.buffer, use.offset);
}

}  // namespace

Graph Graph::copy_buffers() const {
  Graph result = {buffers, {}, {}};
  for (Buffer& buffer : result.buffers) buffer.last_use = kNone;
  return result;
}

void Graph::append(Node node, std::span<const Use> node_uses) {
  node.first_use = static_cast<std::uint32_t>(uses.size());
  uses.append_range(node_uses);
  for (const Use& use : node_uses) {
    if (use.buffer != kNone)
      buffers[use.buffer].last_use = static_cast<std::uint32_t>(nodes.size());
  }
  nodes.push_back(std::move(node));
}

std::string to_string(const Graph& graph) {
  std::string text;
  for (const Graph::Node& node : graph.nodes) {
    const BoundKernel& kernel = *node.kernel;
    const std::span uses = graph.get_uses(node);
    const auto format_output = [&](std::size_t k) {
      if (uses[k].buffer == Graph::kNone) return format_use(uses[k]);
      return formatted("{}: {}{}", format_use(uses[k]), kernel.get_spec(k),
                       graph.buffers[uses[k].buffer].is_live ? " live" : "");
    };
    text +=
        formatted("\n  {} = {}({})",
                  joined(std::views::iota(kernel.get_input_count(), uses.size()), format_output),
                  kernel.plan.op->name(), joined(uses.first(kernel.get_input_count()), format_use));
    if (!node.fused_sources.empty()) text += formatted(" of {} ops", node.fused_sources.size());
  }
  return text;
}

}  // namespace rote::detail

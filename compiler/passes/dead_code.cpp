#include "compiler/passes/passes.h"

namespace rote::detail {

Graph eliminate_dead_code(const Graph& graph) {
  std::vector<bool> is_buffer_needed;
  is_buffer_needed.reserve(graph.buffers.size());
  for (const Graph::Buffer& buffer : graph.buffers) is_buffer_needed.push_back(buffer.is_live);
  std::vector<bool> is_node_needed(graph.nodes.size());
  for (std::size_t n = graph.nodes.size(); n-- > 0;) {
    const BoundKernel& kernel = *graph.nodes[n].kernel;
    const std::span uses = graph.get_uses(graph.nodes[n]);
    bool is_needed = kernel.may_fail;
    for (std::size_t k = 0; k < uses.size(); ++k)
      is_needed |= uses[k].buffer != Graph::kNone && kernel.is_written[k] &&
                   is_buffer_needed[uses[k].buffer];
    if (!is_needed) continue;
    is_node_needed[n] = true;
    for (const Graph::Use& use : uses) {
      if (use.buffer != Graph::kNone) is_buffer_needed[use.buffer] = true;
    }
  }
  Graph result = graph.copy_buffers();
  for (std::size_t n = 0; n < graph.nodes.size(); ++n) {
    if (is_node_needed[n]) result.append(graph.nodes[n], graph.get_uses(graph.nodes[n]));
  }
  return result;
}

}  // namespace rote::detail

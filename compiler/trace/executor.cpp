#include "compiler/trace/executor.h"

namespace rote::detail {

void launch_node(const Graph::Node& node, const Frame& frame) {
  if (node.kernel->plan.workspace_bytes == 0)
    return node.kernel->launch(frame.get_attrs(node), nullptr);
  const Tensor workspace = allocate_workspace(node.kernel->plan);
  node.kernel->launch(frame.get_attrs(node), workspace.impl()->get_data());
}

void run_graph(const Graph& graph, Frame& frame, const Graph* recorded) {
  ThreadState& thread = this_thread();
  const auto allocate_buffer = [&](std::uint32_t buffer) {
    const Binding& binding = frame.bindings[buffer];
    if (binding.storage->state.has(StorageState::kUnallocated))
      allocate_payload(thread, *binding.storage);
    return binding.get_address();
  };
  for (std::uint32_t n = 0; n < graph.nodes.size(); ++n) {
    const Graph::Node& node = graph.nodes[n];
    bind_operands(graph, node, allocate_buffer);
    if (recorded != nullptr && !node.fused_sources.empty())
      launch_and_verify(graph, node, frame, *recorded);
    else launch_node(node, frame);
    for (const Graph::Use& use : graph.get_uses(node)) {
      if (use.buffer != Graph::kNone && graph.buffers[use.buffer].last_use == n)
        frame.bindings[use.buffer].release();
    }
  }
}

}  // namespace rote::detail

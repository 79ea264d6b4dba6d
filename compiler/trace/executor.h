// Runs a Graph on the storages and attributes of one call.
#pragma once

#include "compiler/ir/graph.h"

namespace rote::detail {

/// The storage of a buffer, to which the trace holds a reference.
struct Binding {
  Storage* storage;  ///< Null once released.
  StorageState::Word reference;
  std::int64_t base_offset;  ///< Of the buffer's offset zero, in bytes.
  /// It holds a new result, so it has no earlier values to keep if its kernel does not run.
  bool is_result;

  std::byte* get_address() const { return storage->data + base_offset; }
  void release() noexcept {
    if (storage != nullptr) release_storage(std::exchange(storage, nullptr), reference);
  }
};

/// All that differs between two calls with the same graph.
struct Frame {
  std::vector<Binding> bindings;  ///< By buffer.
  std::vector<Attrs> attrs;       ///< By recorded node.

  AttrsRef get_attrs(const Graph::Node& node) const {
    return node.source != Graph::kNone ? attrs[node.source]
                                       : node.kernel->plan.op->schema().defaults();
  }
};

/// Points the placeholders of the node's kernel at `get_address(buffer)` plus each use's offset.
template <class GetAddress>
void bind_operands(const Graph& graph, const Graph::Node& node, const GetAddress& get_address) {
  BoundKernel& kernel = *node.kernel;
  const std::span uses = graph.get_uses(node);
  for (std::size_t k = 0; k < uses.size(); ++k) {
    if (uses[k].buffer == Graph::kNone) continue;
    TensorImpl& placeholder = *kernel.placeholders[k].impl();
    placeholder.storage->data = get_address(uses[k].buffer) + uses[k].offset;
    placeholder.address = std::bit_cast<std::int64_t>(placeholder.storage->data);
    if (k >= kernel.get_input_count())
      kernel.launch_outputs[k - kernel.get_input_count()].request = uses[k].request;
  }
}

/// Launches a node whose operands are bound, with a workspace from the pool.
void launch_node(const Graph::Node& node, const Frame& frame);

/// Launches the nodes in order. Each buffer is allocated at its first use and released after its
/// last. With `recorded`, the results of each fused node are verified against those of its sources.
void run_graph(const Graph& graph, Frame& frame, const Graph* recorded = nullptr);

/// Launches a fused node whose operands are bound, and throws if its sources give other results.
void launch_and_verify(const Graph& graph, const Graph::Node& node, const Frame& frame,
                       const Graph& recorded);

}  // namespace rote::detail

// The compiler's IR: a sequence of kernels on numbered buffers. It holds no addresses and no
// values, so one graph serves every call with the same sequence.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "compiler/ir/bound_kernel.h"

namespace rote::detail {

struct Graph {
  static constexpr std::uint32_t kNone = UINT32_MAX;

  struct Buffer {
    std::size_t bytes;
    Device device;
    std::uint8_t address_bits;  ///< `keyed_address_bits` of offset zero.
    bool is_allocated;          ///< Before the graph runs.
    bool is_live = false;       ///< The program can read it after the graph has run.
    std::uint32_t last_use = kNone;

    /// Whether its whole lifetime is inside the graph.
    bool is_temporary() const { return !is_allocated && !is_live; }
  };

  /// An operand of a node. A view is an offset and the spec of the kernel's placeholder.
  struct Use {
    std::uint32_t buffer = kNone;  ///< kNone for an absent operand.
    WriteRequest request = WriteRequest::Write;
    /// In bytes. In an allocated buffer it is relative to the first use, so that a slice at
    /// another position is the same graph.
    std::int64_t offset = 0;
  };

  struct Node {
    std::shared_ptr<BoundKernel> kernel;
    std::uint32_t first_use;
    /// The index in the recorded graph, which selects the run-time attributes. kNone if fused.
    std::uint32_t source;
    std::vector<std::uint32_t> fused_sources = {};
  };

  std::span<const Use> get_uses(const Node& node) const {
    return {uses.data() + node.first_use, node.kernel->get_operand_count()};
  }

  /// Returns a graph with the same buffers and no nodes.
  Graph copy_buffers() const;
  /// Sets `node.first_use`, and updates each buffer's `last_use`.
  void append(Node node, std::span<const Use> node_uses);

  std::vector<Buffer> buffers;
  std::vector<Use> uses;
  std::vector<Node> nodes;
};

/// One line per node, such as "%2: float32[8] = add(%0, %1+32)".
std::string to_string(const Graph& graph);

}  // namespace rote::detail

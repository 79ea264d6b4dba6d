// Launches a compiled trace as CUDA graphs.
//
// A CUDA graph fixes the arguments of its kernels. So each node has a signature: its addresses,
// host scalars and attributes. A run of nodes whose signatures have occurred together before is one
// graph launch. A node that keeps getting new signatures, such as the one that reads the batch, is
// launched by itself between the graphs.
#pragma once

#include <map>

#include "compiler/passes/passes.h"
#include "compiler/trace/executor.h"

namespace rote::detail {

class CudaGraphRunner {
 public:
  explicit CudaGraphRunner(const Graph& graph);

  /// Returns false, without launching anything, if the nodes should be launched one by one.
  bool try_run(const Graph& graph, const Frame& frame);

 private:
  struct NodeHistory {
    std::vector<std::vector<std::uint64_t>> signatures;
    bool is_volatile = false;
  };
  struct Segment {
    Launch launch;
    bool has_failed = false;
  };

  void update_signatures(const Graph& graph, const Frame& frame);
  void launch_nodes(const Graph& graph, const Frame& frame, std::size_t begin, std::size_t end);
  void launch_segment(const Graph& graph, const Frame& frame, std::size_t begin, std::size_t end);

  ArenaLayout layout_;
  bool is_enabled_;
  std::shared_ptr<const Tensor> shared_arena_;  // Null for a large layout.
  std::vector<NodeHistory> histories_;
  /// The key is the first node's index, followed by each node's signature index.
  std::map<std::vector<std::uint32_t>, Segment> segments_;
  // Of the current run.
  std::vector<std::uint32_t> signature_indices_;
  std::vector<std::byte*> addresses_;
  std::byte* workspace_ = nullptr;
};

}  // namespace rote::detail

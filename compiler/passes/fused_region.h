// Lowers a group of nodes to one Program, whose element-wise results have the bits of theirs.
#pragma once

#include <optional>

#include "compiler/ir/graph.h"
#include "ops/elementwise/program.h"

namespace rote::detail {

class FusedRegion {
 public:
  /// `members` are ascending node indices. No other node between them may conflict with an earlier
  /// member. Returns nullopt if no program computes the same.
  static std::optional<FusedRegion> try_build(const Graph& graph, ArrayRef<Attrs> attrs,
                                              ArrayRef<std::uint32_t> members);

  /// Appends the fused node to `result`. Returns false if its kernel is not usable.
  bool try_append_to(Graph& result) const;

 private:
  /// The elements of a buffer that an operand covers.
  struct View {
    Graph::Use use;
    TensorSpec spec;
    std::size_t value;  ///< What it holds now. Inputs are numbered from kFirstInput.
    bool is_written = false;
  };
  static constexpr std::size_t kFirstInput = std::size_t{1} << 32;

  explicit FusedRegion(const Graph& graph) : graph_(&graph) {}

  bool add_elementwise(const Graph::Node& node);
  bool add_reduction(const Graph::Node& node, const ReduceAttrs& attrs);
  bool select_compute_dtype(Dtype dtype);
  const Op* select_formula(const BoundKernel& kernel);
  TensorSpec reshape_to_region(const TensorSpec& spec) const;
  bool is_same_view(const View& view, const Graph::Use& use, const TensorSpec& spec) const;
  static bool overlaps(const View& view, const Graph::Use& use, const TensorSpec& spec);
  std::optional<std::size_t> read(const Graph::Use& use, const TensorSpec& spec);
  bool write(const Graph::Use& use, const TensorSpec& spec, std::size_t value);
  bool finish(std::uint32_t last_member);

  const Graph* graph_;
  Dims sizes_;
  std::optional<Dtype> compute_dtype_;
  Program program_;
  ReduceAttrs reduce_attrs_;
  std::vector<View> views_;
  std::vector<View> inputs_;
  std::vector<View> outputs_;
  std::vector<std::uint32_t> sources_;
};

}  // namespace rote::detail

#include "base/fail.h"
#include "base/log.h"
#include "compiler/passes/passes.h"

namespace rote::detail {
namespace {

constexpr std::uint32_t kMaxFusionDistance = 32;

void log_graph(std::string_view stage, const Graph& graph) {
  if (logging::enabled(logging::Level::Debug))
    logging::write(logging::Level::Debug, formatted("trace {}:{}", stage, to_string(graph)));
}

}  // namespace

Graph compile(const Graph& recorded, ArrayRef<Attrs> attrs) {
  log_graph("as recorded", recorded);
  const Graph pruned = eliminate_dead_code(recorded);
  log_graph("after dead code elimination", pruned);
  // A group runs at the position of its last member, which extends the lifetimes of its inputs.
  Graph fused = fuse_elementwise(pruned, attrs, kMaxFusionDistance);
  if (compute_peak_bytes(fused) > compute_peak_bytes(pruned))
    fused = fuse_elementwise(pruned, attrs, 1);
  log_graph("after fusion", fused);
  return fused;
}

}  // namespace rote::detail

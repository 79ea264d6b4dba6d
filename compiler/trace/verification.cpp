// ROTE_CACHE=verify: compares a fused node's results with those of the nodes that it replaces.
#include <algorithm>
#include <cmath>
#include <map>

#include "base/fail.h"
#include "compiler/trace/executor.h"
#include "rote/amp.h"
#include "rote/creation.h"
#include "rote/functions.h"

namespace rote::detail {
namespace {

Tensor copy_storage(const Storage& storage) {
  const TensorSpec spec(kUInt8, storage.device, static_cast<std::int64_t>(storage.bytes));
  if (storage.state.has(StorageState::kUnallocated)) return empty(spec);
  return wrap_memory(storage.data, spec, {}).clone();
}

// A reduction may add in another order.
bool are_results_equal(const Tensor& actual, const Tensor& expected, bool is_reduction) {
  Tensor is_equal = (actual == expected) | ((actual != actual) & (expected != expected));
  if (is_reduction) {
    const double tolerance = std::sqrt(std::ldexp(1.0, -get_traits(actual.dtype()).digits));
    is_equal = is_equal | ((actual - expected).abs() <= (expected.abs().max() + 1) * tolerance);
  }
  return is_equal.all().item<bool>();
}

}  // namespace

void launch_and_verify(const Graph& graph, const Graph::Node& node, const Frame& frame,
                       const Graph& recorded) {
  const AutocastGuard no_autocast(std::nullopt);
  std::map<std::uint32_t, Tensor> copies;
  const auto get_copy_address = [&](std::uint32_t buffer) {
    const Binding& binding = frame.bindings[buffer];
    if (!copies.contains(buffer)) copies[buffer] = copy_storage(*binding.storage);
    return copies[buffer].get().get_data() + binding.base_offset;
  };
  for (const std::uint32_t source : node.fused_sources) {
    bind_operands(recorded, recorded.nodes[source], get_copy_address);
    launch_node(recorded.nodes[source], frame);
  }
  launch_node(node, frame);

  const std::span uses = graph.get_uses(node);
  for (std::size_t k = node.kernel->get_input_count(); k < uses.size(); ++k) {
    const auto is_writer = [&](std::uint32_t source) {
      const Graph::Use& output = recorded.get_uses(recorded.nodes[source]).back();
      return output.buffer == uses[k].buffer && output.offset == uses[k].offset;
    };
    const BoundKernel& writer =
        *recorded.nodes[std::ranges::find_last_if(node.fused_sources, is_writer).front()].kernel;
    const Tensor& actual = node.kernel->placeholders[k];
    const Tensor expected =
        wrap_memory(get_copy_address(uses[k].buffer) + uses[k].offset, actual.spec(), {});
    if (!are_results_equal(actual, expected, writer.kind == BoundKernel::Kind::Reduction))
      fail("capture: the compiled result of {}, a {}, differs from the eager one",
           writer.plan.op->name(), actual.spec());
  }
}

}  // namespace rote::detail
